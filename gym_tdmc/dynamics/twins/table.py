"""Table lookup: FrozenLake, CliffWalking, Taxi and `TabularEnv`."""

import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.any_env.registry import known_env
from gym_tdmc.compiler.fields import Size, Table, Variable
from gym_tdmc.compiler.hints import rarely
from gym_tdmc.compiler.stream import Stream
from gym_tdmc.dynamics.base import Dynamics, NotCompilableError
from gym_tdmc.envs.tabular import TabularEnv
from gym_tdmc.mdp.model import TabularMDP

OUTCOME = np.dtype([("threshold", "f8"), ("reward", "f8"), ("next_state", "u4"), ("terminated", "?")], align=True)
STATE_BITS = 2**31 - 1
"""Masking a state tells the compiler that it is not negative, which saves work on every lookup."""
WIDEST = 4
"""Up to this many outcomes a pair, rows are padded to one width and sampled without branches."""

_tables: weakref.WeakKeyDictionary[TabularMDP, dict[str, Any]] = weakref.WeakKeyDictionary()


def _thresholds(mdp: TabularMDP, counts: NDArray[np.int64]) -> NDArray[np.float64]:
    """Each pair's own running sum of probabilities. Differences of one long sum would round differently."""
    thresholds = np.empty_like(mdp.probabilities)
    for count in np.flatnonzero(np.bincount(counts)):
        rows = mdp.offsets[:-1][counts == count, None] + np.arange(count)
        thresholds[rows] = np.cumsum(mdp.probabilities[rows], axis=1)
    return thresholds


def _sampling_tables(mdp: TabularMDP, fallback_start: int) -> dict[str, Any]:
    counts = np.diff(mdp.offsets)
    width = int(counts.max()) if counts.max() <= WIDEST else 0
    columns: list[NDArray[Any]] = [_thresholds(mdp, counts), mdp.rewards, mdp.next_states, mdp.terminated]
    if width and counts.min() < width:
        # A draw above a pair's last threshold picks its first outcome, so that is what the padding repeats.
        real = np.arange(width) < counts[:, None]
        rows = (mdp.offsets[:-1, None] + np.arange(width) * real).ravel()
        columns = [column[rows] for column in columns]
        columns[0][~real.ravel()] = np.inf
    outcomes = np.empty(len(columns[0]), OUTCOME)
    for name, column in zip(OUTCOME.names or (), columns, strict=True):
        outcomes[name] = column
    possible = np.flatnonzero(mdp.start)
    starts = np.zeros(len(possible) + 1, OUTCOME)
    starts["threshold"] = np.append(np.cumsum(mdp.start)[possible], np.inf)
    starts["next_state"] = np.append(possible, fallback_start)
    n_buckets = 1 << (4 * len(possible) - 1).bit_length()  # a power of two, so that `draw * n_buckets` is exact
    guide = np.searchsorted(starts["threshold"], np.arange(n_buckets) / n_buckets, side="right")
    sizes = {
        "n_outcomes": len(outcomes),
        "n_offsets": len(mdp.offsets),
        "n_starts": len(starts),
        "n_buckets": n_buckets,
    }
    tables = {"outcomes": outcomes, "offsets": mdp.offsets, "starts": starts, "guide": guide.astype(np.uint32)}
    return {"n_actions": mdp.n_actions, "width": width, **sizes, **tables}


class TableDynamics(Dynamics):
    """Each step and each reset draws one number, and takes the first entry whose running probability is above it."""

    n_actions = Size(specialize=True)
    width = Size(specialize=True)
    n_outcomes = Size()
    n_offsets = Size()
    n_starts = Size()
    n_buckets = Size()
    outcomes = Table("n_outcomes", dtype=OUTCOME, shared=True)
    offsets = Table("n_offsets", dtype=np.int64, shared=True)
    starts = Table("n_starts", dtype=OUTCOME, shared=True)
    guide = Table("n_buckets", dtype=np.uint32, shared=True)
    """For each equal slice of [0, 1), the first start that a draw in it can pick."""
    state = Variable(0)
    last_action = Variable(-1)

    def __init__(self, env: Any) -> None:
        try:
            mdp = known_env(type(env)).model(env)
        except ValueError as error:
            raise NotCompilableError(str(error)) from error
        ours = isinstance(env, TabularEnv)
        if mdp not in _tables:
            if not ours and not mdp.available.all():
                raise NotCompilableError("its table P has a state and action with no outcomes")
            _tables[mdp] = _sampling_tables(mdp.filled(), int(np.argmax(mdp.start > 0)) if ours else 0)
        for name, value in _tables[mdp].items():
            setattr(self, name, value)
        state, action = getattr(env, "s", None), getattr(env, "lastaction", None)
        self.state, self.last_action = int(state or 0), -1 if action is None else int(action)
        if not 0 <= self.state < mdp.n_states:
            raise NotCompilableError(f"its state {state} is not in its table")

    @classmethod
    def examples(cls, make: type) -> list[Any]:
        if not issubclass(make, TabularEnv):
            return [make()]
        outcomes = [(0.25, 0, 1.0, False), (0.5, 1, -2.0, False), (0.25, 1, 3.0, True)]
        return [make(TabularMDP.from_P({state: {0: outcomes, 1: outcomes[::-1]} for state in range(2)}))]

    @classmethod
    def place_of(cls, env: Any) -> Any:
        return getattr(env, "s", None)

    def write(self, env: Any) -> None:
        env.s, env.lastaction = self.state, None if self.last_action < 0 else self.last_action

    def start_in(self, state: int) -> int:
        self.state, self.last_action = state, -1
        return state

    def reset(self, rng: Stream) -> int:
        draw = rng.random()
        entry = np.int64(self.guide[int(draw * self.n_buckets)])
        while self.starts[entry]["threshold"] <= draw:
            entry += 1
        return self.start_in(int(self.starts[entry]["next_state"]))

    def step(self, action: int, rng: Stream) -> tuple[int, float, bool]:
        draw = rng.random()
        pair = (self.state & STATE_BITS) * self.n_actions + action
        if self.width:
            entry = first = pair * self.width
            for earlier in range(first, first + self.width - 1):
                entry += self.outcomes[earlier]["threshold"] <= draw
        else:
            entry = first = self.offsets[pair]
            span = self.offsets[pair + 1] - first
            while span > 1:
                half = span >> 1
                entry += half * (self.outcomes[entry + half - 1]["threshold"] <= draw)
                span -= half
        outcome = self.outcomes[entry]
        if self.width != 1 and rarely(outcome["threshold"] <= draw):
            outcome = self.outcomes[first]
        self.state, self.last_action = outcome["next_state"], action
        return self.state, outcome["reward"], outcome["terminated"]
