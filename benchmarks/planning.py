"""`solve` against the fastest method of each planning library that is installed, at the same true error.

A time covers solving alone: each library is handed the model in its own form beforehand. A peer's method counts only
if its values are within the tolerance. quantecon is given the loosest of several settings that achieves that.
"""

import functools
import importlib.util
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gym_tdmc.mdp.model import TabularMDP
from tdmc_agents.planning import solve

GAMMA = 0.99
TOL = 1e-6
# Past this size, the peers' value iteration and policy iteration take many times as long as their other method.
SMALL = 2_000
# Past this size mdpsolver is far behind quantecon, and would take most of the benchmark's time.
MEDIUM = 10_000

# Does any untimed set-up, and returns the call to time, which returns the values.
Run = Callable[[], Callable[[], Any]]


def regular(next_states: np.ndarray, probabilities: Any, rewards: Any) -> TabularMDP:
    """A model from arrays of shape (states, actions, successors). It never ends, as the peers' models cannot."""
    n_states, n_actions, width = shape = next_states.shape
    return TabularMDP(
        n_states,
        n_actions,
        np.arange(n_states * n_actions + 1) * width,
        next_states.ravel(),
        np.broadcast_to(probabilities, shape).ravel(),
        np.broadcast_to(rewards, shape).ravel(),
        np.zeros(next_states.size, bool),
        np.full(n_states, 1 / n_states),
    )


def random_model(n_states: int, n_actions: int = 4, width: int = 3) -> TabularMDP:
    rng, pairs = np.random.default_rng(0), (n_states, n_actions)
    next_states = rng.integers(n_states, size=(*pairs, width))
    return regular(next_states, rng.dirichlet(np.ones(width), pairs), rng.random((*pairs, 1)))


def grid_model(side: int) -> TabularMDP:
    """Each step costs 1 until an absorbing goal off the centre. A fifth of the moves slip sideways."""
    headings = (np.arange(4)[:, None] + [0, 1, 3]) % 4
    row, column = np.divmod(np.arange(side * side)[:, None, None], side)
    row = np.clip(row + np.array([-1, 0, 1, 0])[headings], 0, side - 1)
    column = np.clip(column + np.array([0, 1, 0, -1])[headings], 0, side - 1)
    next_states, rewards = row * side + column, np.full((side * side, 1, 1), -1.0)
    goal = side // 3 * side + 3 * side // 4
    next_states[goal], rewards[goal] = goal, 0
    return regular(next_states, [0.8, 0.1, 0.1], rewards)


def chain_model(n_states: int) -> TabularMDP:
    """A river: drifting down is certain and pays little at the mouth; swimming up may fail and pays at the source."""
    next_states = np.clip(np.arange(n_states)[:, None, None] + np.array([[-1, 0, 1]] * 2), 0, n_states - 1)
    rewards = np.zeros((n_states, 2, 1))
    rewards[0, 0], rewards[-1, 1] = 0.005, 1
    return regular(next_states, [[1, 0, 0], [0.05, 0.6, 0.35]], rewards)


CASES: dict[str, Callable[[], TabularMDP]] = {
    "random, 10 states": lambda: random_model(10),
    "random, 100,000 states": lambda: random_model(100_000),
    "random, 1,000,000 states": lambda: random_model(1_000_000),
    "random, 5,000 states, 100 actions": lambda: random_model(5_000, 100),
    "random, 20,000 states, 100 successors": lambda: random_model(20_000, 4, 100),
    "grid, 25 states": lambda: grid_model(5),
    "grid, 90,000 states": lambda: grid_model(300),
    "chain, 10 states": lambda: chain_model(10),
    "chain, 100,000 states": lambda: chain_model(100_000),
}


def matrix_form(mdp: TabularMDP) -> tuple[Any, np.ndarray]:
    """A row of probabilities and an expected reward for each pair."""
    pairs = mdp.outcome_pairs()
    moves = csr_array((mdp.probabilities, (pairs, mdp.next_states)), (pairs[-1] + 1, mdp.n_states))
    moves.eliminate_zeros()
    return moves, np.bincount(pairs, mdp.probabilities * mdp.rewards)


def true_values(mdp: TabularMDP) -> np.ndarray:
    """Values to a hundredth of the tolerance, which a backup in plain scipy confirms."""
    moves, rewards = matrix_form(mdp)
    values = solve(mdp, GAMMA, tol=TOL / 1000).values
    residual = (rewards + GAMMA * (moves @ values)).reshape(mdp.n_states, -1).max(axis=1) - values
    if np.abs(residual).max() / (1 - GAMMA) > TOL / 100:
        raise AssertionError("The reference values do not satisfy the Bellman equation.")
    return values


def quantecon_methods(mdp: TabularMDP) -> Iterator[tuple[str, list[Run]]]:
    """Each method, with its runs from the loosest setting to the tightest."""
    from quantecon.markov import DiscreteDP

    moves, rewards = matrix_form(mdp)
    forms = {"sparse": DiscreteDP(rewards, moves, GAMMA, *np.divmod(np.arange(len(rewards)), mdp.n_actions))}
    if mdp.n_states <= 100:
        shape = (mdp.n_states, mdp.n_actions)
        forms["dense"] = DiscreteDP(rewards.reshape(shape), moves.toarray().reshape(*shape, -1), GAMMA)

    def run(problem: Any, method: str, epsilon: float) -> Any:
        return lambda: problem.solve(method, epsilon=epsilon, max_iter=100_000).v

    for form, problem in forms.items():
        for method in ("mpi", "pi", "vi") if mdp.n_states <= SMALL else ("mpi",):
            runs = [functools.partial(run, problem, method, looseness * TOL) for looseness in (20, 2)]
            yield f"quantecon {method}, {form}", runs


def mdpsolver_methods(mdp: TabularMDP) -> Iterator[tuple[str, list[Run]]]:
    import mdpsolver

    moves, rewards = matrix_form(mdp)

    def by_state(entries: np.ndarray) -> list[list[Any]]:
        flat, ends = entries.tolist(), moves.indptr.tolist()
        pairs = [flat[first:last] for first, last in itertools.pairwise(ends)]
        return [pairs[first : first + mdp.n_actions] for first in range(0, len(pairs), mdp.n_actions)]

    table, chances, columns = rewards.reshape(mdp.n_states, -1).tolist(), by_state(moves.data), by_state(moves.indices)

    def run() -> Callable[[], Any]:
        # A model that has been solved would start from its answer.
        model = mdpsolver.model()
        model.mdp(discount=GAMMA, rewards=table, tranMatProbs=chances, tranMatColumns=columns)

        def values() -> Any:
            model.solve(algorithm="mpi", tolerance=TOL, parallel=False)
            return model.getValueVector()

        return values

    if mdp.n_states <= MEDIUM:
        yield "mdpsolver mpi", [run]


PEERS = {"quantecon": quantecon_methods, "mdpsolver": mdpsolver_methods}


def seconds(run: Run, truth: np.ndarray) -> float | None:
    """The best time of several runs after a first that warms up, or None if the values are not within tolerance."""
    if np.abs(run()() - truth).max() > TOL:
        return None
    times: list[float] = []
    deadline = time.perf_counter() + 0.7
    while time.perf_counter() < deadline and len(times) < 200:
        call = run()
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return min(times)


def compare(case: str, mdp: TabularMDP) -> dict[str, Any]:
    truth = true_values(mdp)
    ours = seconds(lambda: lambda: solve(mdp, GAMMA, tol=TOL).values, truth)
    if ours is None:
        raise AssertionError(f"solve missed the tolerance on {case}.")
    times = {}
    for package, methods in PEERS.items():
        for name, runs in methods(mdp) if importlib.util.find_spec(package) else ():
            if taken := next(filter(None, (seconds(run, truth) for run in runs)), None):
                times[name] = taken
    peer = min(times, key=times.__getitem__, default=None)
    return {"case": case, "ours": ours, "peer": peer, "peer_seconds": times[peer] if peer else None}


def rows() -> Iterator[dict[str, Any]]:
    """For each case, our seconds, and the name and seconds of the fastest peer, which are None if there is none."""
    for case, build in CASES.items():
        yield compare(case, build())


if __name__ == "__main__":
    for row in rows():
        print(row)
