"""SB3's DQN, with the few additions that let our scripts treat it as they treat a tabular agent."""

from __future__ import annotations

import inspect
import io
from typing import Any, ClassVar, Self

import gymnasium as gym
import numpy as np
import stable_baselines3 as sb3
import torch
from numpy.typing import NDArray

from gym_tdmc.spaces import Indexer
from gym_tdmc.stack import as_env
from tdmc_agents.core.budget import Budget
from tdmc_agents.core.callback import Callback
from tdmc_agents.core.episodes import Episodes
from tdmc_agents.core.reporting import ProgressBar, TrainingLog
from tdmc_agents.core.settings import suggestion
from tdmc_agents.sb3.bridge import write_hyperparameters


def _needs_digits(space: gym.Space[Any]) -> bool:
    """Whether SB3 cannot one-hot encode a space as it is."""
    return isinstance(space, gym.spaces.Tuple | gym.spaces.Dict) or bool(np.any(getattr(space, "start", 0)))


def _digits(indexer: Indexer, obs: Any) -> NDArray[np.int64]:
    return np.stack(np.unravel_index(indexer.indices(obs), indexer.shape), axis=-1)


class _Digits(gym.ObservationWrapper[Any, Any, Any]):
    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self.indexer = Indexer(env.observation_space)
        self.observation_space = gym.spaces.MultiDiscrete(self.indexer.shape)

    def observation(self, observation: Any) -> Any:
        return _digits(self.indexer, observation)


class _Bookkeeper(Callback):
    """Keeps the episodes and the hyperparameters, and ends a run that is counted in episodes."""

    def on_start(self) -> None:
        write_hyperparameters(self.model.logger, {"algo": "dqn", **self.model.settings})

    def on_due(self) -> bool:
        for info in self.locals["infos"]:
            if "episode" in info:
                ended = not info["TimeLimit.truncated"]
                self.model.episodes.extend([info["episode"]["r"]], [info["episode"]["l"]], [ended])
        return len(self.model.episodes) < self.model.budget.last_episode


class DQN(sb3.DQN):
    """The real DQN with an MLP. It takes the environment first, and adds `total_episodes`, `episodes` and `q_table`.

    Its files are SB3's, which hold pickles: load only your own.
    """

    name = "dqn"
    keywords: ClassVar[dict[str, Any]] = {
        name: each.default
        for name, each in inspect.signature(sb3.DQN).parameters.items()
        if name not in ("policy", "env")
    }
    """The settings, with their defaults."""
    last_backend = "stepped"
    budget = Budget(0)
    plain_env: Any = None
    _indexer: Indexer | None = None

    def __init__(self, env: Any = None, policy: Any = "MlpPolicy", **settings: Any) -> None:
        self.check_keywords(settings)
        self.settings = {k: v for k, v in settings.items() if k not in ("tensorboard_log", "_init_setup_model")}
        self.episodes = Episodes()
        env = as_env(env)
        if isinstance(env, gym.Env):
            self.plain_env, self.plain_space = env, env.observation_space
            self._indexer = Indexer(env.observation_space) if _needs_digits(env.observation_space) else None
        super().__init__(policy, env, **settings)

    @classmethod
    def check_keywords(cls, given: dict[str, Any]) -> None:
        for key in given.keys() - cls.keywords.keys():
            raise TypeError(f"DQN has no setting {key!r}. {suggestion(key, cls.keywords)}")

    @staticmethod
    def _wrap_env(env: Any, verbose: int = 0, monitor_wrapper: bool = True) -> Any:
        needed = isinstance(env, gym.Env) and _needs_digits(env.observation_space)
        return sb3.DQN._wrap_env(_Digits(env) if needed else env, verbose, monitor_wrapper)

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        super().set_env(env, force_reset)
        self.plain_env = env

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "plain_env", "_learning"]

    def __reduce__(self) -> tuple[Any, ...]:
        self.save(file := io.BytesIO())
        return _from_bytes, (file.getvalue(), self.plain_env)

    @classmethod
    def load(cls, path: Any, env: Any = None, *args: Any, **kwargs: Any) -> Self:
        model = super().load(path, as_env(env), *args, **kwargs)
        model.plain_env = model.plain_env or env
        return model

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        if self.budget.episodes:
            num_timesteps, total_timesteps = len(self.episodes), self.budget.episodes
        super()._update_current_progress_remaining(num_timesteps, total_timesteps)

    def learn(  # type: ignore[override]
        self,
        total_timesteps: int | None = None,
        callback: Any = None,
        log_interval: int | None = None,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
        *,
        total_episodes: int | None = None,
    ) -> Self:
        """As a tabular agent's `learn`."""
        done = (0, 0) if reset_num_timesteps else (self.num_timesteps, len(self.episodes))
        self.budget = Budget.of(total_timesteps, total_episodes, *done)
        self.episodes = Episodes() if reset_num_timesteps else self.episodes
        given = callback if isinstance(callback, list) else [callback] * (callback is not None)
        given = [c if hasattr(c, "init_callback") else sb3.common.callbacks.ConvertCallback(c) for c in given]
        callbacks = [_Bookkeeper(), *given, *[TrainingLog()] * (log_interval is None), *[ProgressBar()] * progress_bar]
        try:
            steps = self.budget.steps - done[0]
            super().learn(steps, callbacks, log_interval, tb_log_name or "DQN", reset_num_timesteps)  # type: ignore[arg-type]
        finally:
            if not self._custom_logger and hasattr(self, "_logger"):
                self.logger.close()
        return self

    def resume(self, **learn_arguments: Any) -> Self:
        """Spend what is left of the last budget. After `load` the replay buffer starts empty."""
        return self.learn(**self.budget.left(self.num_timesteps, len(self.episodes)), **learn_arguments)

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> Any:
        if self._indexer is not None and observation is not self._last_obs:
            observation = _digits(self._indexer, observation)
        return super().predict(observation, state, episode_start, deterministic)

    @property
    def num_episodes(self) -> int:
        return len(self.episodes)

    @property
    def q_table(self) -> NDArray[np.float64]:
        """The network's values in every state of a finite space."""
        indexer = Indexer(self.observation_space)
        with torch.no_grad():
            observations = self.policy.obs_to_tensor(indexer.element(np.arange(indexer.size)))[0]
            return self.q_net(observations).cpu().numpy().astype(np.float64)

    @property
    def values(self) -> NDArray[np.float64]:
        return self.q_table.max(axis=1)

    @property
    def greedy_policy(self) -> NDArray[np.int64]:
        return self.q_table.argmax(axis=1)

    def revalue(self, *outcome: Any, **worth: Any) -> Self:
        """DQN has no model of rewards, so news of an outcome's worth changes nothing."""
        return self

    def rest(self, replays: int) -> Self:
        """Train on this many transitions from the replay buffer, with the rewards that they had."""
        if replays >= self.batch_size and self.replay_buffer is not None and self.replay_buffer.size():
            self.train(replays // self.batch_size, self.batch_size)
        return self


def _from_bytes(data: bytes, env: Any) -> DQN:
    return DQN.load(io.BytesIO(data), env)
