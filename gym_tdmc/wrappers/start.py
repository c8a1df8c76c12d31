"""`StartIn`: episodes that begin where the experimenter puts the subject."""

from collections.abc import Iterable
from typing import Any

import gymnasium as gym

from gym_tdmc.any_env.layers import state_numbers
from gym_tdmc.envs.tabular import TabularEnv
from gym_tdmc.spaces import Indexer


class StartIn(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Starts the episodes of a `TabularEnv` in the given states (numbers or names), in turn."""

    def __init__(self, env: gym.Env[Any, Any], states: Iterable[Any]) -> None:
        gym.Wrapper.__init__(self, env)
        if not isinstance(env.unwrapped, TabularEnv):
            raise TypeError(
                f"StartIn needs a TabularEnv, not {env}. Make one with TabularEnv(TabularMDP.from_env(env))."
            )
        self.states = tuple(state_numbers(Indexer(env.observation_space), env, states))
        if not self.states or not env.unwrapped.mdp.available[list(self.states)].any(axis=1).all():
            raise ValueError(f"StartIn needs at least one state, and no terminal ones, not {states!r}")
        self.turn = 0
        gym.utils.RecordConstructorArgs.__init__(self, states=list(self.states))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        turn = self.turn if seed is None else 0
        self.turn = (turn + 1) % len(self.states)
        return self.env.reset(seed=seed, options={"state": self.states[turn], **(options or {})})
