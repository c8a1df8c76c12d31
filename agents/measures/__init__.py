"""Measures: functions from a `Cohort` to one number for each of its seeds.

`train_many`, `compare`, `sweep` and the laboratory all take them, by their names in `MEASURES` or as functions.
"""

from tdmc_agents.measures.behaviour import Choice, OutcomeShare, Reach
from tdmc_agents.measures.exact import Regret, Value
from tdmc_agents.measures.registry import MEASURES, named_measures
from tdmc_agents.measures.scale import Scale, scale_of
from tdmc_agents.measures.score import Score
from tdmc_agents.measures.yardstick import Yardstick

__all__ = [
    "MEASURES",
    "Choice",
    "OutcomeShare",
    "Reach",
    "Regret",
    "Scale",
    "Score",
    "Value",
    "Yardstick",
    "named_measures",
    "scale_of",
]
