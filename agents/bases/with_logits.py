"""What the models of choice share whose softmax is more than beta times a preference."""

import math
from typing import Any

from tdmc_agents.bases.control import ControlAgent
from tdmc_agents.core.exploration import Exploration, Softmax


class _OverLogits(Softmax):
    """A softmax that leaves it to the agent to say what beta multiplies."""

    def level(self, agent: Any, state: int) -> float:
        return 1.0

    def score(self, agent: Any, state: int, action: int) -> float:
        beta = Exploration.level(self, agent, state)
        return agent.logit(state, action, beta) if agent.offers(state, action) else -math.inf


class WithLogits(ControlAgent):
    """Under `Softmax(beta)`, P(a | s) is in proportion to exp(logit). Other explorations go by `preference` alone."""

    exploration = Softmax(5.0)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_explorer" and type(value) is Softmax:
            value = _OverLogits(value.rate.schedule)
        elif name == "exploration" and type(value) is _OverLogits:
            value = Softmax(value.rate.schedule)
        super().__setattr__(name, value)

    def logit(self, state: int, action: int, beta: float) -> float:
        return beta * self.preference(state, action)
