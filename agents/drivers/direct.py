"""Calling a rule from outside a run: for `observe`, `action_probabilities` and an exploring `predict`."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.compiler.fields import Part, Size, Table
from gym_tdmc.compiler.identity import users_methods
from gym_tdmc.compiler.struct import Struct
from tdmc_agents.core.learner import OBSERVED, Learner
from tdmc_agents.core.rule import Rule
from tdmc_agents.drivers.stepped import SteppedDriver, caller
from tdmc_agents.drivers.training import check_finite

if TYPE_CHECKING:
    from tdmc_agents.bases.agent import Agent

BLOCK = 1024


class PolicyQuery(Struct):
    """Asks an agent for its action probabilities in a block of states, and turns a draw for each into an action."""

    agent = Part[Rule]()
    n_actions = block = Size()
    states = Table("block", dtype=np.int64)
    draws = Table("block")
    actions = Table("block", dtype=np.int64)
    answers = Table("block", "n_actions")

    def __init__(self, agent: Rule, block: int = BLOCK) -> None:
        self.agent = agent
        self.allocate(n_actions=agent.n_actions, block=block)

    def ask(self, count: int) -> int:
        for row in range(count):
            self.agent.weigh(self.states[row])
            for action in range(self.n_actions):
                self.answers[row, action] = self.agent.chances[action]
            self.actions[row] = self.agent.action_at(self.draws[row], self.agent.chances)
        return 0


class Direct:
    def __init__(self, agent: Agent) -> None:
        self.agent = agent

    def _current(self, kernel: Any) -> Any:
        """The kernel, for the code and the globals that a user's rule has now."""
        if users_methods(type(self.agent)):
            kernel.choose()
        return kernel

    @functools.cached_property
    def poll(self) -> PolicyQuery:
        return PolicyQuery(self.agent)

    @functools.cached_property
    def ask(self) -> Any:
        return caller(self.agent, self.poll, "ask")

    def _polled(self, states: Any, results: NDArray[Any], rng: np.random.Generator | None) -> Any:
        poll, ask = self.poll, self._current(self.ask)
        if np.ndim(states) == 0:
            poll.states[0], poll.draws[0] = states, 0.0 if rng is None else rng.random()
            ask(1)
            return results[0].copy()
        gathered = np.empty((len(states), *results.shape[1:]), results.dtype)
        for start in range(0, len(states), BLOCK):
            count = min(BLOCK, len(states) - start)
            poll.states[:count], poll.draws[:count] = (
                states[start : start + count],
                0.0 if rng is None else rng.random(count),
            )
            ask(count)
            gathered[start : start + count] = results[:count]
        return gathered

    def probabilities(self, states: Any) -> NDArray[np.float64]:
        return self._polled(states, self.poll.answers, None)

    def sample(self, states: Any, rng: np.random.Generator) -> Any:
        return self._polled(states, self.poll.actions, rng)

    @functools.cached_property
    def driver(self) -> SteppedDriver:
        self.agent._check_hooks()
        return SteppedDriver(self.agent, Learner(self.agent, 1))

    def observe(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any,
        next_action: Any,
        mask: Any,
    ) -> None:
        agent, driver, episode = self.agent, self.driver, self.agent.episode
        state, taken = driver.state(obs), agent._actions.index(action)
        committed = -1 if next_action is None else agent._actions.index(next_action)
        if mask is not None and not terminated and agent._honours_masks:
            driver.note_mask(next_obs, mask)
        if not agent._position.observing:
            agent._reconcile()
        agent._position.observe(agent, state)
        agent._make_room(1)
        episode.action, episode.next_action = taken, committed
        self._current(driver.relay)
        driver.tell(OBSERVED, next_obs, reward, terminated, truncated)
        driver.learner.hand_over(agent.episodes)
        check_finite(agent.total_error, type(agent).__name__, agent.num_timesteps)
