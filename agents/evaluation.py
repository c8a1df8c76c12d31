"""`evaluate`: the returns of a policy, measured without touching the agent or its environment."""

from __future__ import annotations

import contextlib
import copy
import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_tdmc.compiler.fields import Size, Table, checked_number
from gym_tdmc.compiler.native import Native
from gym_tdmc.compiler.stream import Stream
from gym_tdmc.dynamics.base import NotCompilableError
from gym_tdmc.dynamics.recorders import RECORDERS
from gym_tdmc.dynamics.world import World
from gym_tdmc.stack import Env, class_name, layers, time_limit
from tdmc_agents.core.agent import Agent
from tdmc_agents.core.attachment import PREDICTION, checked_env, child_seed
from tdmc_agents.core.budget import StepCapWarning
from tdmc_agents.core.compiled import Loop, Pace
from tdmc_agents.core.episodes import Episodes
from tdmc_agents.core.learner import Learner
from tdmc_agents.core.rule import Episode, Rule
from tdmc_agents.core.vector import first_copy, only_copy
from tdmc_agents.schedules import Rate

STEP_CAP = 10_000


class Evaluation(Episodes):
    """The episodes of an evaluation. `cut_off` marks those that were ended by the step cap."""

    cut_off: NDArray[np.bool_]

    def capped(self, cap: int, time_limit: float) -> Evaluation:
        self.cut_off = ~self.terminated & (self.lengths == cap) & (cap < time_limit)
        return self

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        return float(self.returns.std())


class Follower(Rule):
    """Takes a fixed action in each state, and learns nothing."""

    n_actions = Size()
    actions = Table("n_states", dtype=np.int64, shared=True)

    def __init__(self, actions: NDArray[np.int64], n_actions: int) -> None:
        self.allocate(n_states=len(actions), n_actions=n_actions)
        self.actions, self.episode, self.rng, self.alpha_schedule = (
            actions,
            Episode(),
            Stream(),
            Rate("learning_rate", 0),
        )

    def choose(self, state: int) -> int:
        return self.actions[state]

    def visit(self, state: int, action: int) -> None:
        pass

    def update(self, state: int, action: int, reward: float, next_state: int, terminated: bool) -> float:
        return 0.0


def env_of(model: Any) -> Any:
    """The environment that one of our agents or an SB3 model learns in; of several copies, the first."""
    env = getattr(model, "plain_env", None) or model.env
    if env is None:
        raise ValueError("This agent has no environment, so one must be given")
    return first_copy(env)


def copy_of(env: Any, base: Env | None = None) -> Env:
    """An environment that behaves like this one, and whose episodes are not recorded with this one's.

    With `base`, only the wrappers are copied, and they wrap that.
    """
    env = first_copy(env)
    if not isinstance(env, gym.Env):
        raise TypeError(f"{env} cannot be copied. Pass a separate Gymnasium environment to evaluate on.")
    try:
        # A monitor's open file cannot be copied, and a copy must not write to it.
        files = {
            id(layer.results_writer): None
            for layer in layers(env)
            if class_name(layer) in RECORDERS and hasattr(layer, "results_writer")
        }
        return copy.deepcopy(env, files if base is None else {**files, id(env.unwrapped): base})
    except Exception as error:
        raise TypeError(
            f"{env} cannot be copied ({error}). Pass a separate environment, and to evaluate() also copy_env=False."
        ) from error


def _limits(env: Env, max_episode_steps: int | None) -> tuple[float, int]:
    """The environment's own time limit, and the evaluation's step cap."""
    limit = time_limit(env)
    cap = (STEP_CAP if limit == math.inf else limit) if max_episode_steps is None else max_episode_steps
    return limit, checked_number("max_episode_steps", cap, int, 1)


def follow(
    policies: NDArray[np.int64], env: Env, n_episodes: int, seeds: Iterable[int | None], cap: int | None = None
) -> Iterator[Evaluation]:
    """Run each fixed policy with its seed, in compiled code. The environment is only read."""
    world, pace = World(env), Pace(20_000)
    limit, cap = _limits(env, cap)
    world.time_limit = min(world.time_limit, cap)
    follower = Follower(policies[0], int(env.action_space.n))  # type: ignore[attr-defined]
    learner = Learner(follower, min(n_episodes, 2**15))
    kernel = Native(Loop(learner, world), "run", specialize=False)
    for policy, seed in zip(policies, seeds, strict=True):
        world.as_if_seeded().rng.read(np.random.PCG64(seed))
        follower.actions, follower.episode.state, result = policy, -1, Evaluation()
        while len(result) < n_episodes:
            learner.allow(pace.steps, n_episodes - len(result))
            pace.time(kernel, lambda: follower.num_timesteps)
            learner.hand_over(result)
        yield result.capped(world.time_limit, limit)


def play(
    env: Env, act: Callable[[Any], Any], n_episodes: int, seed: int | None, cap: int, watch: Any = None
) -> Evaluation:
    """Run a policy by stepping `env` itself. `watch()` is called in every state that is reached."""
    result = Evaluation()
    for episode in range(n_episodes):
        obs, _ = env.reset(seed=None if episode else seed)
        total, length, terminated, truncated = 0.0, 0, False, False
        while not (terminated or truncated or length == cap):
            if watch:
                watch()
            obs, reward, terminated, truncated, _ = env.step(act(obs))
            total, length = total + float(reward), length + 1
        if watch:
            watch()
        result.extend([total], [length], [terminated])
    return result.capped(cap, time_limit(env))


def actor(model: Any, deterministic: bool, seed: int | None) -> Callable[[Any], Any]:
    """A function from an observation to an action that `env.step` accepts."""
    if isinstance(model, Agent) and not deterministic and type(model).predict is Agent.predict:
        rng = np.random.default_rng(child_seed(seed, PREDICTION))
        return lambda obs: model._actions.element(model._direct.sample(model._states(obs), rng))

    def act(obs: Any) -> Any:
        action = model.predict(obs, deterministic=deterministic)[0]
        return action.item() if isinstance(action, np.ndarray) and action.ndim == 0 else action

    return act


def evaluate(
    model: Any,
    env: Any = None,
    n_episodes: int = 100,
    seed: int | None = 0,
    *,
    deterministic: bool = True,
    max_episode_steps: int | None = None,
    copy_env: bool = True,
    warn: bool = True,
) -> Evaluation:
    """Run the greedy policy of one of our agents, or of an SB3 model, on a copy of `env` (by default its own).

    An episode is cut off after `max_episode_steps`: by default 10,000, or the environment's time limit if it has one.
    """
    n_episodes = checked_number("n_episodes", n_episodes, int, 1)
    env = only_copy(checked_env(env_of(model) if env is None else env))
    env = env if isinstance(env, gym.Env) else copy_of(env)
    _, cap = _limits(env, max_episode_steps)
    result = None
    if isinstance(model, Agent):
        model._check_spaces(env)
        if deterministic and type(model).predict is Agent.predict and model.backend in ("auto", "compiled"):
            with contextlib.suppress(NotCompilableError):
                [result] = follow(model.greedy_policy[None], env, n_episodes, [seed], cap)
    if result is None:
        seed = int(np.random.SeedSequence().generate_state(1)[0]) if seed is None else seed
        result = play(copy_of(env) if copy_env else env, actor(model, deterministic, seed), n_episodes, seed, cap)
    if warn and result.cut_off.any():
        message = (
            f"{result.cut_off.sum()} of {n_episodes} episodes were cut off at {cap:,} steps: the policy may be looping."
        )
        warnings.warn(message, StepCapWarning, stacklevel=2)
    return result
