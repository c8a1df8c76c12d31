"""The random MDP of the devaluation experiment: a noisy chain to one rewarding outcome, with random short cuts."""

from __future__ import annotations

from functools import cache
from importlib.resources import as_file, files

import numpy as np

from gym_tdmc.checks import checked_number
from gym_tdmc.envs.tabular import TabularEnv, entry_point
from gym_tdmc.mdp.columns import check_model_size
from gym_tdmc.mdp.model import TabularMDP

REFERENCE_STATES = 10

# One row per action.
PROBABILITIES = np.array([[0.9, 0.1], [0.8, 0.2]])
OUTCOME_REWARDS = np.array([[1.0], [0.5]])
LARGEST_OTHER_REWARDS = np.array([[0.1], [0.05]])


def random_mdp(n_states: int = REFERENCE_STATES, mdp_seed: int | None = None) -> TabularMDP:
    """The reference instance by default; another size or a seed draws one by the same recipe (seed 0 if none).

    Episodes start in state 0 and end on entering the last state. Action 0 goes to the next state with probability
    0.9, or else to one drawn state; action 1 goes to two drawn states with 0.8 and 0.2. Entering the last state pays
    1 by action 0 and 0.5 by action 1. Other transitions pay a fixed amount, drawn from up to a tenth of that.
    """
    n_states = checked_number("n_states", n_states, int, 2)
    if n_states == REFERENCE_STATES and mdp_seed is None:
        return _reference()
    rng = np.random.default_rng(0 if mdp_seed is None else checked_number("mdp_seed", mdp_seed, int, 0))
    last = n_states - 1
    check_model_size(n_states, 2, 4 * last)
    successors = rng.integers(n_states, size=(last, 2, 2))
    successors[:, 0, 0] = np.arange(1, n_states)
    rewards = np.where(successors == last, OUTCOME_REWARDS, rng.random((last, 2, 2)) * LARGEST_OTHER_REWARDS)
    probabilities = np.tile(PROBABILITIES, (last, 1, 1))
    probabilities[successors[:, :, 0] == successors[:, :, 1]] = (1.0, 0.0)
    kept = probabilities > 0
    states, actions, _ = kept.nonzero()
    return TabularMDP.from_outcomes(
        states, actions, successors[kept], probabilities[kept], rewards[kept], n_states=n_states
    )


@cache
def _reference() -> TabularMDP:
    with as_file(files("gym_tdmc.envs") / "random_mdp.csv") as path:
        # `from_csv` would load pandas, which takes longer than a short run does.
        return TabularMDP.from_outcomes(*np.loadtxt(path, delimiter=",", skiprows=1, unpack=True))


@entry_point()
def make_random_mdp(
    n_states: int = REFERENCE_STATES, mdp_seed: int | None = None, render_mode: str | None = None
) -> TabularEnv:
    return TabularEnv(random_mdp(n_states, mdp_seed), render_mode)
