"""What the agents that learn a model share."""

from typing import Any

from gym_tdmc.compiler.fields import Part, checked_number
from gym_tdmc.compiler.struct import restore, state_of
from tdmc_agents.core.control import ControlAgent
from tdmc_agents.core.settings import Setting, option
from tdmc_agents.model import Model


class WithModel(ControlAgent):
    forgetting = Setting(0.0, 0, 1)
    """The share of a pair's past that its model drops on each visit. Above 0, the model follows a changing world."""
    reward_rate = Setting(0.0, 0, 1)
    """The least step by which a transition's reward moves toward the latest. It follows rewards that drift."""
    model = Part[Model]()

    @option(None)
    def model_size(self, value: Any) -> int | None:
        """The most distinct transitions that the model can hold. None is 8 for each pair, and at least 200,000."""
        size = None if value is None else checked_number("model_size", value, int, 1, 2**31 - 1)
        model = Model(self.n_states, self.n_actions, size)
        if "model" in self._held:
            if model.capacity < self.model.count:
                raise ValueError(
                    f"model_size cannot be {value}: the model holds {self.model.count} transitions already"
                )
            restore(model, state_of(self.model))
        self.model = model
        return size

    def learn_model(self, state: int, action: int, reward: float, next_state: int, terminated: bool) -> None:
        model = self.model
        entry = model.count_in(state, action, next_state, terminated, self.forgetting)
        model.rewards[entry] += max(1 / model.weights[entry], self.reward_rate) * (reward - model.rewards[entry])

    def revise(self, change: Any) -> None:
        self.model.revise(change)
