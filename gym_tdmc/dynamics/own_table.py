"""The model of a hand-written environment that keeps a table `P`.

Nothing makes such an environment follow its table, and its start may be known only to `reset`. So a copy of it is
run for a moment, to find the start and to look for steps that the table rules out.
"""

import dataclasses
import pickle
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_tdmc.any_env.copying import copy_env
from gym_tdmc.any_env.interface import explaining_old_steps, reset
from gym_tdmc.any_env.layers import mask_method
from gym_tdmc.any_env.randomness import GLOBAL_GENERATORS, GlobalStreams, own_generators
from gym_tdmc.mdp.columns import start_distribution
from gym_tdmc.mdp.model import TabularMDP
from gym_tdmc.mdp.toy_text import read_P
from gym_tdmc.spaces import Indexer

RESETS, STEPS = 200, 1000

_followed: weakref.WeakKeyDictionary[Any, bytes] = weakref.WeakKeyDictionary()
"""The table that each environment was last seen to follow."""


def read_own_table(env: Any) -> tuple[TabularMDP, bool]:
    """The model, and whether its start is the environment's. If that is unknown, the model's is only a placeholder."""
    mdp, start = _table(env), _declared_start(env)
    if start is not None:
        mdp = dataclasses.replace(mdp, start=start_distribution(start, mdp.n_states))
    table = pickle.dumps(mdp)
    checked = _followed.get(env) == table
    if type(env).reset is gym.Env.reset or (checked and start is not None):
        return mdp, start is not None

    with _trial_copy(env) as trial:
        shares, drew = _starts(trial)
        if not checked and type(env).step is not gym.Env.step:
            _check_steps(trial, mdp)
    if start is not None:
        # By Hoeffding's inequality, chance alone puts a share this far out less than once in 10^10.
        for state in np.flatnonzero((shares > 0) & (mdp.start == 0) | (np.abs(shares - mdp.start) > 0.25))[:1]:
            raise ValueError(
                f"its start distribution gives state {state} the probability {mdp.start[state]:g}, "
                f"but {shares[state]:.0%} of {RESETS} resets began there"
            )
    _followed[env] = table
    if start is None and not drew and shares.max() == 1:
        return dataclasses.replace(mdp, start=shares), True
    return mdp, start is not None


def _table(env: Any) -> TabularMDP:
    sizes = Indexer(env.observation_space).size, Indexer(env.action_space).size
    spaces: dict[str, Any] = {"state_space": env.observation_space, "action_space": env.action_space}
    if not hasattr(env, "R") or isinstance(env.P, dict) or np.array(env.P, object).ndim != 3:
        return TabularMDP.from_outcomes(**read_P(env.P, sizes[1], sizes[0]), **spaces)
    mdp = TabularMDP.from_arrays(env.P, env.R)
    if (mdp.n_states, mdp.n_actions) != sizes:
        raise ValueError(f"P has {mdp.n_states} states and {mdp.n_actions} actions, and the spaces have {sizes}")
    return dataclasses.replace(mdp, **spaces)


def _declared_start(env: Any) -> Any:
    start = getattr(env, "initial_state_distrib", None)
    return getattr(env, "isd", None) if start is None else start


@contextmanager
def _trial_copy(env: Any) -> Iterator[Any]:
    """A copy that renders nothing and draws the same numbers every time. The global generators are put back after."""
    trial = copy_env(env, way_out="It must be, to see whether it follows P. Use TabularMDP.from_P(env.P, start).")
    trial.render_mode, trial.np_random = None, np.random.default_rng(0)
    with GlobalStreams(np.random.SeedSequence(0)).entered(trial):
        yield trial


def _generator_states(env: Any) -> bytes:
    usual = [each._np_random for each in (env, env.observation_space, env.action_space)]
    return pickle.dumps([*GLOBAL_GENERATORS, *usual, *own_generators(env)])


def _starts(env: Any) -> tuple[NDArray[np.float64], bool]:
    """The share of some resets that began in each state, and whether they drew any random number."""
    states = Indexer(env.observation_space)
    reset(env)  # One that makes its generator here has then done so.
    before = _generator_states(env)
    starts = [states.index(reset(env)[0]) for _ in range(RESETS)]
    return np.bincount(starts, minlength=states.size) / RESETS, _generator_states(env) != before


def _check_steps(env: Any, mdp: TabularMDP) -> None:
    """Take random actions, and raise a ValueError at the first step that is no outcome of the model."""
    states, actions = Indexer(env.observation_space), Indexer(env.action_space)
    rng, masks = np.random.default_rng(0), mask_method(env)
    # Whether an episode is said to end makes no difference on entering a state where nothing more can happen.
    sources = mdp.outcome_pairs() // mdp.n_actions
    eventful = (mdp.probabilities > 0) & ((mdp.next_states != sources) & ~mdp.terminated | (mdp.rewards != 0))
    idle = np.bincount(sources, eventful, mdp.n_states) == 0
    over = True
    for _ in range(STEPS):
        if over:
            observation, info = reset(env)
        state = states.index(observation)
        legal = np.ravel(masks() if masks else info.get("action_mask", True)).astype(bool)
        offered = np.flatnonzero(mdp.available[state] & legal)
        if len(offered) and not idle[state] and len(forbidden := np.flatnonzero(mdp.available[state] & ~legal)):
            raise ValueError(
                f"in state {state}, the action mask forbids action {forbidden[0]}, which a planner would take from P. "
                "Give a forbidden action no outcomes"
            )
        if over := len(offered) == 0:
            continue
        action = int(rng.choice(offered))
        with explaining_old_steps():
            observation, reward, terminated, truncated, info = env.step(actions.element(action))
        outcomes = slice(*mdp.offsets[state * mdp.n_actions + action :][:2])
        successors, ends = mdp.next_states[outcomes], mdp.terminated[outcomes]
        matching = (ends == bool(terminated)) | idle[successors]
        # Where an episode ends makes no difference either, and the observation may then be -1.
        if not (terminated and ends.any()):
            matching &= successors == states.index(observation)
        if not (matching & (mdp.probabilities[outcomes] > 0) & np.isclose(mdp.rewards[outcomes], reward)).any():
            raise ValueError(
                f"in state {state}, action {action} led to {observation} with the reward {reward} and "
                f"terminated={terminated}, which is not among the outcomes that P gives"
            )
        over = terminated or truncated
