"""Callbacks that watch a run. Each is called at set points, so the run stays compiled, and none changes its result."""

from __future__ import annotations

import copy
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from gym_tdmc.compiler.fields import checked_number
from gym_tdmc.mdp import TabularMDP
from gym_tdmc.recipes import MODEL_FIELDS
from tdmc_agents.core.attachment import indexers
from tdmc_agents.core.callback import Callback
from tdmc_agents.core.logger import record_picture
from tdmc_agents.core.prediction import greedy_policy_of
from tdmc_agents.core.vector import only_copy
from tdmc_agents.evaluation import env_of, evaluate
from tdmc_agents.planning import solve, start_values

__all__ = ["Callback", "Checkpoints", "ExactRegret", "PeriodicEvaluation", "PolicyPicture", "StopAtReward"]


class PeriodicEvaluation(Callback):
    """Evaluates the greedy policy, and keeps the best agent so far. By default it does so 20 times a run.

    It works on a copy of the training environment, or on `env` itself if that is given.

    Attributes:
        timesteps, mean_returns: When each evaluation was made, and its result.
        best_agent: A copy of the agent at its best, which is also saved to `save_path` if that is given.
    """

    calls_a_run = 20
    may_change_run = False

    def __init__(
        self,
        every: int | None = None,
        *,
        every_episodes: int | None = None,
        env: Any = None,
        n_episodes: int = 20,
        seed: int = 0,
        save_path: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__(every, every_episodes=every_episodes)
        self.env, self.seed, self.save_path = env, seed, save_path
        self.n_episodes = checked_number("n_episodes", n_episodes, int, 1)
        self.timesteps: list[int] = []
        self.mean_returns: list[float] = []
        self.best_mean_return = -math.inf
        self.best_agent: Any = None

    def on_due(self) -> bool | None:
        own = env_of(self.model)
        env = own if self.env is None else only_copy(self.env)
        shared = getattr(env, "unwrapped", None) is own.unwrapped
        result = evaluate(self.model, env, self.n_episodes, self.seed, copy_env=shared, warn=False)
        self.timesteps.append(self.model.num_timesteps)
        self.mean_returns.append(result.mean)
        self.model.logger.record("eval/mean_reward", result.mean)
        self.model.logger.record("eval/mean_ep_length", float(result.lengths.mean()))
        self.model.logger.record("eval/cut_off", float(result.cut_off.mean()))
        self.model.logger.dump(self.model.num_timesteps)
        if result.mean > self.best_mean_return:
            self.best_mean_return, self.best_agent = result.mean, self._snapshot()
            if self.save_path is not None:
                self.model.save(self.save_path)
        return None

    def _snapshot(self) -> Any:
        """A copy without an environment. For an SB3 model it is the policy, which has `predict`."""
        if not hasattr(self.model, "_world_state"):
            return copy.deepcopy(self.model.policy)
        snapshot = copy.deepcopy(self.model, {id(self.model.env): None})
        snapshot._stored_world, snapshot._stored_recipe = self.model._world_state(), self.model.env_recipe
        return snapshot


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
    """Saves the agent as `folder/<prefix>_<steps>_steps.zip`. By default it does so 10 times a run."""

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

    def on_due(self) -> None:
        self.paths.append(self.folder / f"{self.prefix}_{self.model.num_timesteps}_steps.zip")
        self.model.save(self.paths[-1])


class ExactRegret(Callback):
    """Logs the optimal start value less that of the greedy policy, from the environment's model, 50 times a run.

    The results are also in `timesteps` and `regrets`.
    """

    calls_a_run = 50
    may_change_run = False

    def on_start(self) -> None:
        self.timesteps: list[int] = []
        self.regrets: list[float] = []
        self._solved: tuple[TabularMDP, float, float] | None = None
        self._optimum()

    def _optimum(self) -> tuple[TabularMDP, float, float]:
        mdp, gamma, old = TabularMDP.from_env(env_of(self.model)), self.model.gamma, self._solved
        same = (
            old
            and old[1] == gamma
            and all(np.array_equal(getattr(old[0], name), getattr(mdp, name)) for name in MODEL_FIELDS)
        )
        self._solved = old if old and same else (mdp, gamma, solve(mdp, gamma).start_value)
        return self._solved

    def on_due(self) -> None:
        mdp, gamma, optimum = self._optimum()
        value = float(start_values(mdp, greedy_policy_of(self.model, *indexers(env_of(self.model))), gamma))
        self.timesteps.append(self.model.num_timesteps)
        self.regrets.append(max(optimum - value, 0.0))
        self.model.logger.record("eval/regret", self.regrets[-1])
        self.model.logger.record("eval/exact_value", value)
        self.model.logger.dump(self.model.num_timesteps)


class PolicyPicture(Callback):
    """Logs a picture of the values and the greedy policy to TensorBoard, 5 times a run."""

    calls_a_run = 5
    may_change_run = False

    def on_due(self) -> None:
        from matplotlib.backends.backend_agg import FigureCanvasAgg

        from tdmc_agents.plots import plot_policy

        canvas = FigureCanvasAgg(plot_policy(self.model, env_of(self.model)))
        canvas.draw()
        record_picture(self.model.logger, "policy/values", np.array(canvas.buffer_rgba())[..., :3])
        self.model.logger.dump(self.model.num_timesteps)
