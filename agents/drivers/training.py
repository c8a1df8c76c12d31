"""The training loop: chunks of steps on the best driver, with callbacks between them."""

from __future__ import annotations

import math
import warnings
from typing import TYPE_CHECKING, Any

from gym_tdmc.any_env.vectors import is_vector
from gym_tdmc.compiler.identity import users_methods
from gym_tdmc.dynamics.base import NotCompilableError
from gym_tdmc.dynamics.world import World
from tdmc_agents.core.budget import Budget
from tdmc_agents.core.callback import Callback
from tdmc_agents.drivers.compiled import CompiledDriver, Pace
from tdmc_agents.drivers.interrupts import Interrupts
from tdmc_agents.drivers.stepped import SteppedDriver
from tdmc_agents.drivers.vector import VectorDriver

if TYPE_CHECKING:
    from tdmc_agents.bases.agent import Agent

LONG_RUN = 200_000
MOST_EPISODES_A_CHUNK = 2**15


class SteppedWarning(UserWarning):
    """A long run could not use the compiled backend."""


def stepped_warning(reason: str) -> SteppedWarning:
    return SteppedWarning(
        f"This run steps the environment in Python, which is far slower than compiled code, because {reason}. "
        'Pass backend="stepped" to accept that without this warning.'
    )


def refusal_to_compile(reason: str) -> NotCompilableError:
    return NotCompilableError(f"This run cannot be compiled: {reason}")


def check_finite(total_error: Any, name: str, step: int) -> None:
    if not math.isfinite(total_error):
        raise FloatingPointError(
            f"{name}'s values have diverged: a TD error was infinite or NaN by step {step:,}. "
            "Lower the learning rate, gamma or lam, or scale the rewards down."
        )


class Training:
    """One call of `learn`."""

    def __init__(self, agent: Agent, budget: Budget, callbacks: list[Callback]) -> None:
        self.agent, self.budget, self.callbacks = agent, budget, callbacks
        capacity = min(budget.steps, budget.last_episode, MOST_EPISODES_A_CHUNK)
        self.learner = agent._make_learner(agent, capacity + agent.n_envs)
        self.pace = Pace()
        self.every_step = next((callback for callback in callbacks if callback.every_step), None)
        self.reason = ""
        self._stepped: SteppedDriver | None = None
        if agent.backend == "compiled":
            self.world()

    def world(self) -> World | None:
        """The environment as it is now, ready to compile, or None if it is to be stepped."""
        if self.agent.backend in ("stepped", "python"):
            return None
        try:
            if self.every_step:
                raise NotCompilableError(f"the callback {self.every_step} is called on every step")
            return World(self.agent.env)
        except NotCompilableError as error:
            self.reason = str(error)
            if self.agent.backend == "compiled":
                raise refusal_to_compile(str(error)) from None
            return None

    def stepped(self) -> SteppedDriver:
        if self._stepped is None:
            self._stepped = (VectorDriver if is_vector(self.agent.env) else SteppedDriver)(self.agent, self.learner)
        return self._stepped

    def driver(self) -> CompiledDriver | SteppedDriver:
        world = self.world()
        driver = self.stepped() if world is None else CompiledDriver(self.learner, world, self.pace)
        self.agent.last_backend = "python" if self.agent.backend == "python" else driver.name
        return driver

    def explain_if_long(self, steps: int) -> None:
        agent = self.agent
        if (
            steps >= LONG_RUN
            and agent._warns
            and agent.last_backend == "stepped"
            and self.reason not in ("", agent._explained)
        ):
            agent._explained = self.reason
            warnings.warn(stepped_warning(self.reason), stacklevel=4)

    def chunk(self, driver: CompiledDriver | SteppedDriver) -> tuple[CompiledDriver | SteppedDriver, int, int]:
        """The driver, the steps and the episodes up to the next point at which a callback is due."""
        agent, budget, callbacks = self.agent, self.budget, self.callbacks
        steps = min([budget.steps, *[each.next_step for each in callbacks]]) - agent.num_timesteps
        steps = min(steps, agent._make_room(agent.n_envs) - agent.n_envs + 1)
        episodes = min([budget.last_episode, *[each.next_episode for each in callbacks]]) - agent.num_episodes
        # A callback that reads the last transition gets it from a real step. The drivers agree on every step.
        watched = min([budget.steps + 1, *[each.next_step for each in callbacks if each.reads_transition]])
        unwatched = watched - agent.num_timesteps - 1
        driver = self.stepped() if unwatched < 1 else driver
        return driver, max(min(steps, LONG_RUN if driver is self._stepped else unwatched), 1), max(episodes, 1)

    def call(self, due: list[Callback]) -> bool:
        """Call the callbacks, take in what they have changed, and return whether learning goes on."""
        agent, changes = self.agent, any(callback.may_change_run for callback in due)
        if changes:
            agent._position.leave(thorough=not self.every_step)
            if not self.every_step:
                agent._note_tables()
        if not all([callback.on_step() for callback in due]):  # noqa: C419  (every callback must be called)
            return False
        if changes:
            restarted = agent._position.enter(agent, new_episode=False)
            if restarted or not self.every_step:
                agent._reconcile()
                agent._study_env()
                self._stepped = None
            elif self._stepped is not None and users_methods(type(agent)):
                self._stepped.relay.choose()
        return True

    def run(self) -> None:
        agent, budget = self.agent, self.budget
        first_step, driver = agent.num_timesteps, self.driver()
        planned = budget.steps - first_step if budget.episodes is None else 0
        with Interrupts(hurry=lambda: self._stepped.hurry() if self._stepped else None) as interrupts:
            while agent.num_timesteps < budget.steps and agent.num_episodes < budget.last_episode:
                self.explain_if_long(max(planned, agent.num_timesteps - first_step))
                active, steps, episodes = self.chunk(driver)
                interrupts.hold()
                try:
                    active.run(steps, episodes)
                except BaseException:
                    agent._position.abandon(agent)
                    raise
                finally:
                    self.learner.hand_over(agent.episodes)
                interrupts.release()
                check_finite(agent.total_error, type(agent).__name__, agent.num_timesteps)

                due = [callback for callback in self.callbacks if callback.is_due()]
                for callback in due:
                    if callback.reads_transition and isinstance(active, SteppedDriver):
                        callback.update_locals(active.transition())
                if not self.call(due):
                    return
                if active is not driver or (self._stepped is None and any(each.may_change_run for each in due)):
                    driver = self.driver()
        if agent._warns:
            budget.report_cap(budget.last_episode - agent.num_episodes)
