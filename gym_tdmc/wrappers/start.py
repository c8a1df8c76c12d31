"""`StartIn`: episodes that begin where the experimenter puts the subject."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete

from gym_tdmc.any_env.layers import state_numbers
from gym_tdmc.any_env.registry import known_env, nearest_declared
from gym_tdmc.mdp.model import TabularMDP
from gym_tdmc.spaces import Indexer


class StartIn(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Starts the episodes of a `TabularEnv` in the given states (observations or names), in turn.

    `numbered` says that they are row-major numbers instead, which is how the spec records them.
    """

    def __init__(self, env: gym.Env[Any, Any], states: Iterable[Any], *, numbered: bool = False) -> None:
        gym.Wrapper.__init__(self, env)
        known = known_env(nearest_declared(type(env.unwrapped)))
        if not known.takes_start:
            raise TypeError(
                f"StartIn needs a TabularEnv, not {env}. Make one with TabularEnv(TabularMDP.from_env(env))."
            )
        indexer = Indexer(env.observation_space)
        self.states = tuple(state_numbers(Indexer(Discrete(indexer.size)) if numbered else indexer, env, states))
        if not self.states or (known.model and known.model(env.unwrapped).terminal[list(self.states)].any()):
            raise ValueError(f"StartIn needs at least one state, and no terminal ones, not {states!r}")
        self.turn = 0
        gym.utils.RecordConstructorArgs.__init__(self, **arguments_of(self))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        turn = self.turn if seed is None else 0
        self.turn = (turn + 1) % len(self.states)
        return self.env.reset(seed=seed, options={"state": self.states[turn], **(options or {})})


def started(wrapper: StartIn, mdp: TabularMDP) -> TabularMDP:
    turns = np.bincount(wrapper.states, minlength=mdp.n_states)
    return dataclasses.replace(mdp, start=turns / turns.sum())


def arguments_of(wrapper: StartIn) -> dict[str, Any]:
    return {"states": list(wrapper.states)} | (
        {} if Indexer(wrapper.observation_space).is_plain else {"numbered": True}
    )
