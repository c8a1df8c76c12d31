"""The stepped driver for several copies of an environment, which feed one table."""

from __future__ import annotations

import copy
import time
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from tdmc_agents.core.compiled import Pace
from tdmc_agents.core.learner import NEVER, RESET, RESUMED, STEPPED, Learner
from tdmc_agents.core.stepped import SteppedDriver

if TYPE_CHECKING:
    from tdmc_agents.core.agent import Agent

Arrival = tuple[Any, dict[str, Any]]
"""An observation and its info."""
Outcome = tuple[tuple[Any, ...] | None, Arrival | None]
"""What became of one copy: the result of its step, if it took one, and the start of its next episode, if that came."""


def is_vector(env: Any) -> bool:
    return not isinstance(env, gym.Env) and hasattr(env, "num_envs")


def single_spaces(env: Any) -> tuple[gym.Space[Any], gym.Space[Any]]:
    """The observation and action spaces of one copy."""
    if isinstance(env, gym.vector.VectorEnv):
        return env.single_observation_space, env.single_action_space
    return env.observation_space, env.action_space


def only_copy(env: Any) -> Any:
    """The environment inside a plain vector environment of one copy. Anything else is returned as it is."""
    plain = type(env) is gym.vector.SyncVectorEnv or type(env).__module__.endswith("vec_env.dummy_vec_env")
    return env.envs[0] if plain and env.num_envs == 1 else env


def first_copy(env: Any) -> Any:
    """The first environment inside a vector environment that holds them in this process. Anything else as it is."""
    return env if isinstance(env, gym.Env) else getattr(env, "envs", [env])[0]


def _item(batch: Any, copy: int) -> Any:
    if isinstance(batch, dict):
        return {key: _item(value, copy) for key, value in batch.items()}
    return tuple(_item(part, copy) for part in batch) if isinstance(batch, tuple) else batch[copy]


def _info_of(infos: dict[str, Any], copy: int) -> dict[str, Any]:
    present = {key: value for key, value in infos.items() if f"_{key}" in infos and infos[f"_{key}"][copy]}
    return {key: _info_of(value, copy) if isinstance(value, dict) else value[copy] for key, value in present.items()}


def _arrivals(obs: Any, infos: dict[str, Any], n: int) -> list[Arrival]:
    return [(_item(obs, i), _info_of(infos, i)) for i in range(n)]


def _step_sb3(env: Any, actions: Any, waiting: list[bool]) -> list[Outcome]:
    obs, rewards, dones, infos = env.step(actions)
    outcomes: list[Outcome] = []
    for i, (done, info) in enumerate(zip(dones, infos, strict=True)):
        truncated, last = (
            info.get("TimeLimit.truncated", False),
            info["terminal_observation"] if done else _item(obs, i),
        )
        first = (_item(obs, i), env.unwrapped.reset_infos[i]) if done else None
        outcomes.append(((last, rewards[i], done and not truncated, truncated, info), first))
    return outcomes


def _step_gymnasium(env: Any, actions: Any, waiting: list[bool]) -> list[Outcome]:
    mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
    obs, rewards, terminated, truncated, infos = env.step(actions)
    dones = terminated | truncated
    firsts = arrivals = _arrivals(obs, infos, env.num_envs)
    if mode is AutoresetMode.DISABLED and dones.any():
        new_obs, new_infos = env.reset(options={"reset_mask": dones})
        firsts = _arrivals(new_obs, new_infos, env.num_envs)
    outcomes: list[Outcome] = []
    for i, (last, info) in enumerate(arrivals):
        if dones[i] and mode is AutoresetMode.SAME_STEP:
            last, info = infos["final_obs"][i], info.get("final_info", {})
        first = firsts[i] if waiting[i] or (dones[i] and mode is not AutoresetMode.NEXT_STEP) else None
        outcomes.append((None if waiting[i] else (last, rewards[i], terminated[i], truncated[i], info), first))
    return outcomes


def reset_copies(agent: Any, seed: int | None) -> None:
    """Start an episode in every copy, each with its own traces, buffers and pending action."""
    env = agent.env
    if isinstance(env, gym.vector.VectorEnv):
        arrivals = _arrivals(*env.reset(seed=seed), env.num_envs)
    else:
        if seed is not None:
            env.seed(seed)
        obs = env.reset()
        arrivals = [(_item(obs, i), info) for i, info in enumerate(env.unwrapped.reset_infos)]
    agent._copies = []
    for obs, info in arrivals:
        agent._arrive(obs, info)
        episodic = (name for name, field in agent._fields.items() if field.episodic)
        agent._copies.append({name: copy.deepcopy(getattr(agent, name)) for name in episodic})


class VectorDriver(SteppedDriver):
    def __init__(self, agent: Agent, learner: Learner) -> None:
        super().__init__(agent, learner)
        self.step = _step_gymnasium if isinstance(agent.env, gym.vector.VectorEnv) else _step_sb3
        self.current = -1

    def hurry(self) -> None:
        """The copies must finish their step together, and `run` returns often enough by itself."""

    def attend(self, copy: int) -> None:
        """Give the agent the episode of another copy."""
        agent = self.agent
        for name, value in agent._copies[copy].items():
            if self.current >= 0:
                agent._copies[self.current][name] = getattr(agent, name)
            if copy != self.current:
                agent._fields[name].bind(agent, value)
        self.current = copy

    def run(self, steps: int, episodes: int) -> None:
        """All copies step together, so as in SB3 a budget can be overshot by less than the number of copies."""
        learner, last_step = self.learner, self.agent.num_timesteps + steps
        episodes, deadline = min(episodes, learner.capacity - self.agent.n_envs), time.perf_counter() + Pace.SECONDS
        self.step_all()
        while self.agent.num_timesteps < last_step and learner.count < episodes and time.perf_counter() < deadline:
            self.step_all()

    def step_all(self) -> None:
        agent, learner, n = self.agent, self.learner, self.agent.env.num_envs
        learner.allow(NEVER, NEVER)
        actions, waiting = np.zeros(n, np.int64), [False] * n
        for i in range(n):
            self.attend(i)
            waiting[i] = agent.episode.state < 0
            actions[i] = 0 if waiting[i] else self.relay(RESUMED, 0, 0.0, False, False)
        learner.allow(0, 0)
        taken = agent._actions.element(actions)
        outcomes = self.step(agent.env, taken, waiting)
        for i, (result, first) in enumerate(outcomes):
            self.attend(i)
            if result is not None:
                obs, reward, terminated, truncated, info = result
                if "action_mask" in info and not terminated:
                    self.note_mask(obs, info["action_mask"])
                self.tell(STEPPED, obs, reward, terminated, truncated)
            if first is not None:
                if "action_mask" in first[1]:
                    self.note_mask(first[0], first[1]["action_mask"])
                self.tell(RESET, first[0])
        self.attend(0)
        self.last = taken, outcomes

    def transition(self) -> dict[str, Any]:
        taken, outcomes = self.last
        results = [result or (first[0], 0.0, False, False, first[1]) for result, first in outcomes]
        newest = [self.index(first[0] if first else result[0]) for result, first in outcomes]
        return {
            "new_obs": self.agent._observations.element(np.array(newest)),
            "actions": taken,
            "rewards": np.array([result[1] for result in results], np.float32),
            "dones": np.array([result[2] or result[3] for result in results]),
            "infos": [result[4] for result in results],
        }
