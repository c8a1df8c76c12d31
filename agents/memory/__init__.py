"""What a rule can remember: the episode's steps, traces, a learned model and a queue."""

from tdmc_agents.memory.steps import Steps
from tdmc_agents.memory.traces import Traces

__all__ = ["Steps", "Traces"]
