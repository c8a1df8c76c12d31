"""The models of FrozenLake, CliffWalking and Taxi, which `TableDynamics` samples."""

import dataclasses
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.dynamics.models import NoTableError
from gym_tdmc.envs.gridworld import MOVES
from gym_tdmc.mdp.maps import GridLayout
from gym_tdmc.mdp.model import TabularMDP

_models: weakref.WeakKeyDictionary[Any, tuple[Any, Any, TabularMDP]] = weakref.WeakKeyDictionary()
_taxi_masks: dict[Any, NDArray[np.bool_]] = {}


def _model(env: Any, actions: tuple[str, ...], rows: Sequence[str] = ()) -> TabularMDP:
    """It is the same object until the table changes."""
    known = _models.get(env)
    if known is None or known[0] != env.P or not np.array_equal(known[1], env.initial_state_distrib):
        start = np.array(env.initial_state_distrib)
        mdp = TabularMDP.from_P(env.P, start, int(env.action_space.n))
        grid = GridLayout(len(rows), len(rows[0]), tuple(rows), tuple(map(MOVES.get, actions))) if rows else None
        copy = {s: {a: list(map(tuple, env.P[s][a])) for a in range(mdp.n_actions)} for s in range(mdp.n_states)}
        known = _models[env] = copy, start, dataclasses.replace(mdp, action_names=actions, grid=grid)
    return known[2]


def lake_model(env: Any) -> TabularMDP:
    return _model(env, ("left", "down", "right", "up"), [row.tobytes().decode().replace("F", ".") for row in env.desc])


def cliff_model(env: Any) -> TabularMDP:
    return _model(env, ("up", "right", "down", "left"), [*["." * 12] * 3, "S" + "C" * 10 + "G"])


def taxi_model(env: Any) -> TabularMDP:
    if getattr(env, "fickle_passenger", False):
        raise NoTableError("Taxi with fickle_passenger=True does not follow its table of transitions.")
    return _model(env, ("south", "north", "east", "west", "pick up", "drop off"))


def taxi_masks(env: Any) -> NDArray[np.bool_]:
    key = (env.desc.tobytes(), tuple(env.locs))
    if key not in _taxi_masks:
        _taxi_masks[key] = np.array([env.action_mask(state) for state in range(len(env.P))], bool)
    return _taxi_masks[key]
