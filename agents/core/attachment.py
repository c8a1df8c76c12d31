"""`Attached`: an agent's tie to its environment. It knows the spaces, the seed and whether the episode can go on."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np

from gym_tdmc.compiler.fields import checked_number
from gym_tdmc.compiler.stream import Stream
from gym_tdmc.compiler.struct import restore, state_of
from gym_tdmc.dynamics.base import NotCompilableError
from gym_tdmc.dynamics.world import DYNAMICS, World
from gym_tdmc.making import make_env
from gym_tdmc.spaces import Indexer
from gym_tdmc.stack import class_name, layers
from tdmc_agents.core.declaration import Declared
from tdmc_agents.core.settings import option
from tdmc_agents.core.vector import is_vector, only_copy, reset_copies, single_spaces

TRAINING, PREDICTION, LATER_ENVIRONMENT = range(3)


def child_seed(seed: int | None, *purpose: int) -> np.random.SeedSequence:
    """A stream apart from `default_rng(seed)`, which is the environment's."""
    return np.random.SeedSequence(seed, spawn_key=purpose)


def checked_env(env: Any) -> Any:
    if isinstance(env, str) and env.endswith("Policy"):
        raise TypeError(f"A tabular agent has no network, so leave out {env!r}: the environment comes first")
    return make_env(env)


def indexers(env: Any) -> tuple[Indexer, Indexer]:
    """The numbering of an environment's observations and of its actions."""
    observation_space, action_space = single_spaces(env)
    if not isinstance(action_space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
        raise ValueError(
            f"Actions must be Discrete or MultiDiscrete, not {action_space}. For continuous actions, write\n"
            "    env = gymnasium.wrappers.DiscretizeAction(env, bins=5)"
        )
    return Indexer(observation_space), Indexer(action_space)


def _footprint(env: Any) -> Any:
    """Something that changes if anyone steps or resets the environment."""
    if not isinstance(env, gym.Env):
        return [_footprint(copy) for copy in getattr(env.unwrapped, "envs", ())]
    stack = layers(env)
    clocks = [layer._elapsed_steps for layer in stack if isinstance(layer, gym.wrappers.TimeLimit)]
    if dynamics := DYNAMICS.get(class_name(stack[-1])):
        return dynamics.place_of(stack[-1]), clocks
    generator = stack[-1]._np_random
    return generator and repr(generator.bit_generator.state), clocks


def env_identity(env: gym.Env[Any, Any]) -> str:
    return f"{class_name(env.unwrapped)} {getattr(env.unwrapped.spec, 'id', None)}"


class Attached(Declared):
    env: Any = None
    """The environment that the agent learns in."""
    _observations: Indexer
    _actions: Indexer
    _vec_env: Any = None
    _env_seed: int | None = None
    """The seed for the environment's next reset, if that is to have one."""
    _left_env_as: Any = None
    """The environment's footprint when learning last stopped. None while learning."""
    _observing = False
    """Whether the episode in progress came through `observe`, and so is not the environment's."""
    _stored_world: tuple[str, dict[str, Any]] | None = None
    """The environment's identity and state from a file, until learning goes on."""
    _copies: list[dict[str, Any]]

    @option(None)
    def seed(self, seed: Any) -> int | None:
        """Fixes the agent's own random stream and the environment's."""
        if seed is not None:
            seed = int(seed) if isinstance(seed, int) and seed > 2**62 else checked_number("seed", seed, int, 0)
        self.rng = Stream().read(np.random.PCG64(child_seed(seed, TRAINING)))
        self._env_seed, self._stored_world = seed, None
        vars(self).pop("_predict_rng", None)
        self._abandon_episode()
        return seed

    def set_random_seed(self, seed: int | None = None) -> None:
        self.seed = seed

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
        given = checked_env(env)
        env = only_copy(given)
        numberings = self._check_spaces(env)
        same_base = self.env is not None and self.env.unwrapped is env.unwrapped
        if self.env is not None and (force_reset or not same_base):
            self._abandon_episode()
            self._stored_world = None
        if self.seed is not None and self._env_seed is None and not same_base:
            later = child_seed(self.seed, LATER_ENVIRONMENT, self.num_timesteps)
            self._env_seed = int(later.generate_state(1)[0])
        self._observations, self._actions = numberings
        self.env, self._vec_env = env, given if hasattr(given, "env_method") else None

    def get_env(self) -> Any:
        """The environment as an SB3 `VecEnv`, as SB3's tools expect. `agent.env` is the plain one."""
        if self._vec_env is None and self.env is not None:
            from tdmc_agents.sb3.bridge import as_vec_env

            self._vec_env = as_vec_env(self.env)
        return self._vec_env

    def get_vec_normalize_env(self) -> None:
        return None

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

    def _note_mask(self, state: int, mask: Any) -> None:
        """Take in the `info["action_mask"]` of a state."""

    def _arrive(self, obs: Any, info: dict[str, Any]) -> None:
        state = self._observations.index(obs)
        if "action_mask" in info:
            self._note_mask(state, info["action_mask"])
        self.episode.start(state)

    def _abandon_episode(self) -> None:
        self.episode.state, self._copies = -1, []

    def _env_is_as_left(self) -> bool:
        if self._observing:
            return False
        return self._left_env_as is None or self._left_env_as == _footprint(self.env)

    def _leave_env(self) -> None:
        if self._env_is_as_left():
            self._left_env_as = _footprint(self.env)

    def _enter_env(self, new_episode: bool) -> bool:
        """Make the agent and the environment agree on the current state. Returns whether that took a reset."""
        if self._stored_world is not None:
            self._restore_world(*self._stored_world)
        elif not self._env_is_as_left():
            self._abandon_episode()
        self._left_env_as, self._stored_world, self._observing = None, None, False
        if not new_episode and (self._copies if is_vector(self.env) else self.episode.state >= 0):
            return False
        self._reset_env()
        return True

    def _reset_env(self) -> None:
        seed, self._env_seed = self._env_seed, None
        if is_vector(self.env):
            reset_copies(self, seed)
            return
        options = None
        if self._vec_env is not None:  # SB3 keeps a seed and options for the next reset
            seed, options = self._vec_env._seeds[0] if seed is None else seed, self._vec_env._options[0] or None
            self._vec_env._reset_seeds()
            self._vec_env._reset_options()
        self._arrive(*self.env.reset(seed=seed, options=options))

    def _world_state(self) -> tuple[str, dict[str, Any]] | None:
        """The environment's identity and state, if a later run can be put back into it."""
        if self._stored_world is not None or self.env is None:
            return self._stored_world
        if self.episode.state < 0 or not self._env_is_as_left():
            return None
        try:
            return env_identity(self.env), state_of(World(self.env))
        except NotCompilableError:
            return None

    def _restore_world(self, identity: str, state: dict[str, Any]) -> None:
        try:
            if is_vector(self.env) or identity != env_identity(self.env):
                raise NotCompilableError
            world = World(self.env)
        except NotCompilableError:
            self._abandon_episode()
            return
        self.env.reset()  # the wrappers must have seen one
        restore(world, state)
        world.write()
        for tell, recorder in world.recorders:
            tell(recorder, np.zeros(0), np.zeros(0, int), self.episode.total, self.episode.length, 0.0)
        self._env_seed = None
