"""Experiments on habit and goal-directed control, written as lists of phases."""

from tdmc_agents.lab.measures import Choice
from tdmc_agents.lab.phases import Devaluation, Phase
from tdmc_agents.lab.protocol import Subjects, run_protocol
from tdmc_agents.lab.results import Results

__all__ = ["Choice", "Devaluation", "Phase", "Results", "Subjects", "run_protocol"]
