"""`PredictionAgent`: the base of the agents that estimate the state values of a given policy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.compiler.fields import Table
from gym_tdmc.spaces import Indexer
from tdmc_agents.core.agent import Agent, Tables
from tdmc_agents.core.settings import option


def greedy_policy_of(model: Any, observations: Indexer, actions: Indexer) -> NDArray[np.int64]:
    """The number of the action that one of our agents, or an SB3 model, takes greedily in each state."""
    if hasattr(model, "greedy_policy"):
        return model.greedy_policy
    return actions.indices(model.predict(observations.element(np.arange(observations.size)), deterministic=True)[0])


class PredictionAgent(Agent):
    """Follows `policy` and keeps `v_table`, which `values` returns."""

    v_table = Table("n_states", fill="initial_q")
    policy_table = Table("n_states", "n_actions")

    @option(None)
    def policy(self, policy: Any) -> NDArray[np.float64]:
        """An action for each state, probabilities for each, or an agent for its greedy policy. None is uniform."""
        shape = self.policy_table.shape
        if hasattr(policy, "predict"):
            policy = greedy_policy_of(policy, self._observations, self._actions)
        table = np.full(shape, 1 / shape[1]) if policy is None else np.asarray(policy, dtype=np.float64)
        if table.shape == shape[:1]:
            table = (table[:, None] == np.arange(shape[1])).astype(np.float64)
        elif table.shape != shape:
            raise ValueError(f"policy must be {shape[0]} actions, or probabilities of shape {shape}, not {table.shape}")
        for state in np.flatnonzero(~((table >= 0).all(axis=1) & (np.abs(table.sum(axis=1) - 1) < 1e-6)))[:1]:
            raise ValueError(
                f"In state {state} the policy is {np.asarray(policy)[state].tolist()}. "
                f"It must be an action from 0 to {shape[1] - 1}, or probabilities that sum to 1."
            )
        self.policy_table[:] = table
        return self.policy_table

    @classmethod
    def _greedy(cls, tables: Tables) -> NDArray[np.int64]:
        return tables("policy_table").argmax(axis=-1)

    @classmethod
    def _values(cls, tables: Tables) -> NDArray[np.float64]:
        return tables("v_table")

    def weigh(self, state: int) -> None:
        for action in range(self.n_actions):
            self.chances[action] = self.policy_table[state, action]

    def state_step_size(self, state: int) -> float:
        """The learning rate for this state, now."""
        return self.step_size_at(self.state_visits(state) if self.alpha_schedule.by_visits else 1)

    def future(self, state: int, terminated: bool) -> float:
        return 0.0 if terminated else self.v_table[state]
