"""`TabularMDP`, and one file for each way to make one."""

from gym_tdmc.mdp.model import TabularMDP

__all__ = ["TabularMDP"]
