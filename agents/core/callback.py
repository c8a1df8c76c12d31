"""`Callback`: code that runs at set points of a run, and lets the compiled backend run between them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

from gym_tdmc.checks import checked_number
from tdmc_agents.core.learner import Learner
from tdmc_agents.core.rule import NEVER


def _next_multiple(count: int, period: int | None) -> int:
    return NEVER if period is None else (count // period + 1) * period


class Callback:
    """Override `on_due`, which runs every `every` steps or `every_episodes` episodes. With neither, on every step.

    `self.model` is the agent. The other methods have the names that SB3 calls, so a callback works on DQN too.
    """

    every: int | None = None
    every_episodes: int | None = None
    calls_a_run: ClassVar[int | None] = None
    """With no period given, spread this many calls over the budget."""
    may_change_run = True
    """Whether the environment and the agent must be read again afterwards. A subclass does not inherit False."""
    comes_last = False
    """Whether to call it after the others that are due, so that it sees their changes."""
    make_learner: Callable[[Any, int], Learner] | None = None
    """What feeds the rule in this run, if not a plain `Learner`."""
    make_logger: Callable[[Path | None, int], Any] | None = None
    """What takes this run's logs, if not our own `Logger`."""
    warns_itself = False
    """Whether its owner says when a run is slow or is capped, so that the run need not."""
    next_step = next_episode = NEVER
    model: Any = None

    def __init__(self, every: int | None = None, *, every_episodes: int | None = None) -> None:
        self.every = None if every is None else checked_number("every", every, int, 1)
        self.every_episodes = (
            None if every_episodes is None else checked_number("every_episodes", every_episodes, int, 1)
        )

    def __init_subclass__(cls) -> None:
        ours = cls.__module__.startswith("tdmc_agents.")
        cls.may_change_run = cls.may_change_run if ours else vars(cls).get("may_change_run", True)

    def __str__(self) -> str:
        return type(self).__name__

    def on_start(self) -> None:
        """Called before the first step."""

    def on_due(self) -> bool | None:
        """Called when the period is up. Return False to stop learning."""
        raise NotImplementedError

    def on_end(self) -> None:
        """Called after the last step, also when learning is interrupted."""

    @property
    def every_step(self) -> bool:
        return self.every is None and self.every_episodes is None and self.calls_a_run is None

    @functools.cached_property
    def reads_transition(self) -> bool:
        """Whether `self.locals` must hold the last step, as SB3 has it: new_obs, actions, rewards, dones and infos."""
        return self.every_step

    @property
    def episodes_done(self) -> int:
        return self.model.num_episodes if hasattr(self.model, "num_episodes") else self.model._episode_num

    @property
    def total_episodes(self) -> int | None:
        return getattr(getattr(self.model, "budget", None), "episodes", None)

    def is_due(self) -> bool:
        return self.model.num_timesteps >= self.next_step or self.episodes_done >= self.next_episode

    def plan_next(self) -> None:
        """Set `next_step` and `next_episode`: the counts at which control is next needed."""
        self.next_step = _next_multiple(self.model.num_timesteps, self._periods[0])
        self.next_episode = _next_multiple(self.episodes_done, self._periods[1])

    def init_callback(self, model: Any) -> None:
        self.model = model

    def on_training_start(self, locals_: dict[str, Any], globals_: dict[str, Any]) -> None:
        self.locals = locals_
        self._periods = (1, None) if self.every_step else (self.every, self.every_episodes)
        if self._periods == (None, None) and self.calls_a_run:
            if (episodes := self.total_episodes) is None:
                self._periods = (
                    -((self.model.num_timesteps - locals_["total_timesteps"]) // self.calls_a_run) or 1,
                    None,
                )
            else:
                self._periods = None, -((self.episodes_done - episodes) // self.calls_a_run) or 1
        self.plan_next()
        self.on_start()

    def on_step(self) -> bool:
        if not self.is_due():
            return True
        self.plan_next()
        answer = self.on_due()
        return answer is None or bool(answer)

    def on_training_end(self) -> None:
        self.on_end()

    def update_locals(self, locals_: dict[str, Any]) -> None:
        self.locals.update(locals_)

    def on_rollout_start(self) -> None:
        pass

    def on_rollout_end(self) -> None:
        pass

    def __call__(self, locals_: dict[str, Any], globals_: dict[str, Any]) -> bool:
        """SB3 calls a lone callback that is not one of its own as a function, on every step."""
        if getattr(self, "locals", None) is not locals_:
            self.init_callback(locals_["self"])
            self.on_training_start(locals_, globals_)
        return self.on_step()
