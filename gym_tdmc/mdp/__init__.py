"""`TabularMDP`, and one file for each way to make one.

A reader turns its input into the columns that `TabularMDP.from_outcomes` takes, and does not import the class. One that
must explain the faults that the model's checks find is handed that function as `make`.
"""

from gym_tdmc.mdp.model import TabularMDP

__all__ = ["TabularMDP"]
