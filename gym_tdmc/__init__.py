"""Finite worlds for Gymnasium: models, environments and wrappers. Importing it registers the `TDMC-` ids."""

from gym_tdmc.envs.registration import register_envs
from gym_tdmc.envs.tabular import TabularEnv
from gym_tdmc.mdp.maps import GridLayout
from gym_tdmc.mdp.model import TabularMDP
from gym_tdmc.wrappers import Discretize, RewardDevaluation, StartIn

__all__ = ["Discretize", "GridLayout", "RewardDevaluation", "StartIn", "TabularEnv", "TabularMDP"]

register_envs()
