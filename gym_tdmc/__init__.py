"""Finite worlds for Gymnasium: models, environments and wrappers. Importing it registers the `TDMC-` ids."""

from gym_tdmc.envs.tabular import TabularEnv
from gym_tdmc.grid import GridLayout
from gym_tdmc.mdp import TabularMDP
from gym_tdmc.registration import register_envs

__all__ = ["GridLayout", "TabularEnv", "TabularMDP"]

register_envs()
