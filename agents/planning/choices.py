"""The name under which `measures.yardstick` imports `PairMatrix`."""

from tdmc_agents.planning.pair_matrix import PairMatrix as Choices

__all__ = ["Choices"]
