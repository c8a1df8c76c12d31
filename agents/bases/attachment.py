"""`Attached`: the part of an agent's interface that concerns its environment: the spaces, the seed and the masks."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np

from gym_tdmc.any_env.vectors import Arrival, is_vector, normalizers, single_spaces
from gym_tdmc.checks import checked_number
from gym_tdmc.compiler.stream import Stream
from gym_tdmc.making import make_env
from gym_tdmc.spaces import Indexer
from tdmc_agents.core.declaration import Declared
from tdmc_agents.core.settings import option
from tdmc_agents.drivers.position import TRAINING, Position, child_seed


def checked_env(env: Any) -> Any:
    if isinstance(env, str) and env.endswith("Policy"):
        raise TypeError(f"A tabular agent has no network, so leave out {env!r}: the environment comes first")
    return make_env(env)


def indexers(env: Any) -> tuple[Indexer, Indexer]:
    """The numbering of an environment's observations and of its actions."""
    observation_space, action_space = single_spaces(env)
    try:
        if not isinstance(action_space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
            raise ValueError(
                f"Actions must be Discrete or MultiDiscrete, not {action_space}. For continuous actions, write\n"
                "    env = gymnasium.wrappers.DiscretizeAction(env, bins=5)"
            )
        return Indexer(observation_space), Indexer(action_space)
    except ValueError as error:
        if not is_vector(env):
            raise
        how = 'gymnasium.make_vec(env_id, n, "sync", wrappers=[wrap])'
        how = how if isinstance(env, gym.vector.VectorEnv) else "make_vec_env(env_id, n, wrapper_class=wrap)"
        raise ValueError(
            f"{error}\nThat line is for each copy of a vector environment. Put it in a function `wrap(env)` that "
            f"returns `env`, and make the copies with {how}."
        ) from None


class Attached(Declared):
    _position: Position
    _observations: Indexer
    _actions: Indexer

    @option(None)
    def seed(self, seed: Any) -> int | None:
        """Fixes the agent's own random stream and the environment's, the global ones that it draws from included."""
        if seed is not None:
            seed = int(seed) if isinstance(seed, int) and seed > 2**62 else checked_number("seed", seed, int, 0)
        self.rng = Stream().read(np.random.PCG64(child_seed(seed, TRAINING)))
        vars(self).pop("_predict_rng", None)
        self._position.reseed(self, seed)
        return seed

    def set_random_seed(self, seed: int | None = None) -> None:
        self.seed = seed

    @property
    def env(self) -> Any:
        """The environment that the agent learns in. Assigning to it is `set_env`."""
        return self._position.env

    @env.setter
    def env(self, env: Any) -> None:
        if env is None:
            self._position = self._position.without_env(self)
        else:
            self.set_env(env, force_reset=False)

    @property
    def env_recipe(self) -> dict[str, Any] | None:
        """How to make the agent's environment again, for `gym_tdmc.recipes.from_recipe`, if that is known."""
        return self._position.recipe

    @property
    def observation_space(self) -> gym.Space[Any]:
        return self._observations.space

    @property
    def action_space(self) -> gym.Space[Any]:
        return self._actions.space

    @property
    def n_envs(self) -> int:
        return self.env.num_envs if is_vector(self.env) else 1

    def _check_spaces(self, env: Any) -> tuple[Indexer, Indexer]:
        numberings = indexers(env)
        for kind, ours, theirs in zip(
            ("observation", "action"), (self._observations, self._actions), numberings, strict=True
        ):
            if ours.describe() != theirs.describe():
                raise ValueError(f"The agent's {kind} space is {ours.space}, and the environment's is {theirs.space}")
        return numberings

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        """Learn in another environment with the same spaces. A new episode starts, unless `force_reset` is False."""
        env = checked_env(env)
        self._observations, self._actions = self._check_spaces(env)
        self._position.move(self, env, force_reset)

    def get_env(self) -> Any:
        """The environment as an SB3 `VecEnv`, as SB3's tools expect. `agent.env` is the plain one."""
        if self._position.vec_env is None and self.env is not None:
            from tdmc_agents.sb3.bridge import as_vec_env

            self._position.vec_env = as_vec_env(self.env)
        return self._position.vec_env

    def get_vec_normalize_env(self) -> Any:
        """SB3's `VecNormalize` around the environment, if there is one."""
        return next(iter(normalizers(self.env)), None)

    def knowledge(self, env: Any) -> dict[str, Any]:
        """Fields to set before learning, from what can be read off the environment without stepping it."""
        return {}

    def _study_env(self) -> list[str]:
        """Take in `knowledge`, and return the names of the fields that it set."""
        knowledge = self.knowledge(self.env)
        for name, value in knowledge.items():
            if isinstance(current := getattr(self, name), np.ndarray):
                current[...] = value
            else:
                setattr(self, name, value)
        return list(knowledge)

    @property
    def _honours_masks(self) -> bool:
        return False

    def _note_mask(self, state: int, mask: Any) -> None:
        """Take in which actions a state offers."""

    def _arrive(self, arrival: Arrival) -> None:
        state = self._observations.index(arrival.obs)
        if self._honours_masks and (mask := arrival.offered(self._actions)) is not None:
            self._note_mask(state, mask)
        self.episode.start(state)
