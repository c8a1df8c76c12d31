"""Callbacks that watch a run. Each is called at set points, so the run stays compiled, and none changes its result."""

from __future__ import annotations

import contextlib
import copy
import math
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gym_tdmc.any_env.randomness import may_draw_globally
from gym_tdmc.any_env.vectors import local_copies, normalizers
from gym_tdmc.checks import checked_number
from gym_tdmc.making import EnvSource, make_env
from tdmc_agents.bases.agent import Agent
from tdmc_agents.bases.prediction import greedy_policy_of
from tdmc_agents.core.callback import Callback
from tdmc_agents.drivers.position import indexers
from tdmc_agents.logs.logger import record_picture
from tdmc_agents.measures import Yardstick
from tdmc_agents.measures.evaluation import Evaluation, checked_episodes, copy_to_evaluate, evaluate, training_env
from tdmc_agents.storage.agent_file import with_suffix
from tdmc_agents.storage.archives import unused

__all__ = ["Callback", "Checkpoints", "ExactRegret", "PeriodicEvaluation", "PolicyPicture", "StopAtReward"]


def _save_beside(model: Any, wanted: Path) -> Path:
    """Save under this name or, if a file has it, under the first free one like it."""
    path = unused(wanted)
    try:
        model.save(path)
    except BaseException:
        path.unlink()
        raise
    return path


def _stamp(path: Path) -> tuple[int, int] | None:
    """Something that changes if another run replaces a file."""
    return (path.stat().st_ino, path.stat().st_mtime_ns) if path.exists() else None


def _warn_of_other_name(wanted: Path, path: Path) -> None:
    warnings.warn(f"{wanted} is from another run, and is kept. This run's file is {path}.", stacklevel=2)


def _share_anything(env: Any, other: Any) -> bool:
    ours, theirs = ({id(each.unwrapped) for each in (one, *local_copies(one))} for one in (env, other))
    return bool(ours & theirs)


class PeriodicEvaluation(Callback):
    """Evaluates the greedy policy, and keeps the best agent so far. By default it does so 20 times a run.

    It works on a copy of the training environment, or on `env` itself if that is given.

    A file that is at `save_path` already is never lost. The agent in it is evaluated too. Until this run beats it,
    this run's best is kept beside it, as `best_2.zip`. Then the two change places.

    Attributes:
        timesteps, mean_returns: When each evaluation was made, and its result.
        best_agent: A copy of the agent at its best.
        saved_path: The file that holds it.
    """

    calls_a_run = 20
    may_change_run = False

    def __init__(
        self,
        every: int | None = None,
        *,
        every_episodes: int | None = None,
        env: EnvSource | None = None,
        env_args: Mapping[str, Any] | None = None,
        n_episodes: int = 20,
        seed: int = 0,
        save_path: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__(every, every_episodes=every_episodes)
        self.env, self.seed = None if env is None else make_env(env, **env_args or {}), seed
        self.save_path = None if save_path is None else with_suffix(save_path)
        self.n_episodes = checked_episodes(n_episodes)
        self.timesteps: list[int] = []
        self.mean_returns: list[float] = []
        self.best_mean_return = -math.inf
        self.best_agent: Any = None
        self.saved_path: Path | None = None
        self._watched: Any = None
        self._stamp: tuple[int, int] | None = None

    def _needs_copy(self) -> bool:
        return self.env is None or _share_anything(self.env, training_env(self.model))

    def _evaluate(self, model: Any) -> Evaluation:
        own = training_env(self.model)
        env = own if self.env is None else self.env
        for learned, given in zip(normalizers(own), normalizers(env), strict=False):
            if learned is not given and learned.norm_obs:
                given.obs_rms = copy.deepcopy(learned.obs_rms)
        return evaluate(model, env, self.n_episodes, self.seed, copy_env=self._needs_copy(), warn=False)

    def on_start(self) -> None:
        if self._watched is not self.model:  # the best of another agent, and its file, are another run's
            self._watched, self.best_mean_return, self.best_agent, self.saved_path = self.model, -math.inf, None, None
        if self._needs_copy() and may_draw_globally(own := training_env(self.model)):
            copy_to_evaluate(own)  # if that cannot be done, fail before learning

    def on_due(self) -> bool | None:
        result = self._evaluate(self.model)
        self.timesteps.append(self.model.num_timesteps)
        self.mean_returns.append(result.mean)
        self.model.logger.record("eval/mean_reward", result.mean)
        self.model.logger.record("eval/mean_ep_length", float(result.lengths.mean()))
        self.model.logger.record("eval/cut_off", float(result.cut_off.mean()))
        self.model.logger.dump(self.model.num_timesteps)
        if result.mean > self.best_mean_return:
            is_ours = isinstance(self.model, Agent)
            # An SB3 model's policy has `predict`.
            self.best_agent = self.model._snapshot() if is_ours else copy.deepcopy(self.model.policy)
            self.best_mean_return = result.mean
            if self.save_path is not None:
                self._save(self.save_path)
        return None

    def _score_of(self, path: Path) -> float:
        """The score of the agent in a file, or infinity if it cannot be had. SB3's files could run code."""
        if isinstance(self.model, Agent):
            for cls in (type(self.model), Agent):
                with contextlib.suppress(OSError, ValueError):
                    return self._evaluate(cls.load(path)).mean
        return math.inf

    def _save(self, wanted: Path) -> None:
        if self.saved_path is not None and _stamp(self.saved_path) == self._stamp:
            self.model.save(self.saved_path)
        else:
            self.saved_path = _save_beside(self.model, wanted)
        if self.saved_path != wanted and self.best_mean_return > self._score_of(wanted):
            wanted.replace(self.saved_path)
            self.saved_path = wanted
            self.model.save(wanted)
        self._stamp = _stamp(self.saved_path)

    def on_end(self) -> None:
        if self.save_path is not None and self.saved_path not in (None, self.save_path):
            _warn_of_other_name(self.save_path, self.saved_path)


class StopAtReward(PeriodicEvaluation):
    """Stops learning once the greedy policy's mean return reaches `reward`. By default it checks 100 times a run."""

    calls_a_run = 100

    def __init__(self, reward: float, every: int | None = None, *, n_episodes: int = 100, **evaluation: Any) -> None:
        super().__init__(every, n_episodes=n_episodes, **evaluation)
        self.reward = checked_number("reward", reward, float)

    def on_due(self) -> bool:
        super().on_due()
        return self.mean_returns[-1] < self.reward


class Checkpoints(Callback):
    """Saves the agent as `folder/<prefix>_<steps>_steps.zip`. By default it does so 10 times a run.

    Where a file has that name, it is kept, and the new one ends in `_steps_2.zip`. `paths` lists those written.
    """

    calls_a_run = 10
    comes_last = True
    may_change_run = False

    def __init__(
        self,
        folder: str | os.PathLike[str],
        every: int | None = None,
        *,
        every_episodes: int | None = None,
        prefix: str = "agent",
    ) -> None:
        super().__init__(every, every_episodes=every_episodes)
        self.folder, self.prefix = Path(folder), prefix
        self.paths: list[Path] = []

    def on_start(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        self._warned = False

    def on_due(self) -> None:
        wanted = self.folder / f"{self.prefix}_{self.model.num_timesteps}_steps.zip"
        self.paths.append(_save_beside(self.model, wanted))
        if self.paths[-1] != wanted and not self._warned:
            self._warned = True
            _warn_of_other_name(wanted, self.paths[-1])


class ExactRegret(Callback):
    """Logs the optimal start value less that of the greedy policy, from the environment's model, 50 times a run.

    The results are also in `timesteps` and `regrets`. `env` stands in for the training environment.
    """

    calls_a_run = 50
    may_change_run = False

    def __init__(
        self,
        every: int | None = None,
        *,
        every_episodes: int | None = None,
        env: EnvSource | None = None,
        env_args: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(every, every_episodes=every_episodes)
        self.env = None if env is None else make_env(env, **env_args or {})

    def _env(self) -> Any:
        return training_env(self.model) if self.env is None else self.env

    def on_start(self) -> None:
        self.timesteps: list[int] = []
        self.regrets: list[float] = []
        self._yardstick().optimum  # noqa: B018  (if there is none, fail before learning)

    def _yardstick(self) -> Yardstick:
        return Yardstick.of(self._env(), self.model.gamma)

    def on_due(self) -> None:
        yardstick, policy = self._yardstick(), greedy_policy_of(self.model, *indexers(self._env()))
        self.timesteps.append(self.model.num_timesteps)
        self.regrets.append(float(yardstick.regret(policy)))
        self.model.logger.record("eval/regret", self.regrets[-1])
        self.model.logger.record("eval/exact_value", float(yardstick.value(policy)))
        self.model.logger.dump(self.model.num_timesteps)


class PolicyPicture(Callback):
    """Logs a picture of the values and the greedy policy to TensorBoard, 5 times a run."""

    calls_a_run = 5
    may_change_run = False

    def on_due(self) -> None:
        from matplotlib.backends.backend_agg import FigureCanvasAgg

        from tdmc_agents.plots import plot_policy

        canvas = FigureCanvasAgg(plot_policy(self.model))
        canvas.draw()
        record_picture(self.model.logger, "policy/values", np.array(canvas.buffer_rgba())[..., :3])
        self.model.logger.dump(self.model.num_timesteps)
