"""Devaluation after short and long training (after Miller, Shenhav and Ludvig 2019)."""

from collections.abc import Mapping
from typing import Any

from gym_tdmc.envs.laboratory import PRESS
from tdmc_agents.core.exploration import Softmax
from tdmc_agents.lab.measures import Choice
from tdmc_agents.lab.paradigm import Lineup, Report, figure
from tdmc_agents.lab.phases import CONTROL, DEVALUED, Devaluation, Phase
from tdmc_agents.lab.protocol import Subjects, run_protocol
from tdmc_agents.lab.results import Results
from tdmc_agents.measures import Scale

LINEUP = Lineup(
    ["value-free-habit", "q-learning", "model-based"],
    {"learning_rate": 0.01, "exploration": Softmax(5.0)},
    {"value-free-habit": {"exploration": Softmax(1.0)}},
)
LENGTHS = (100, 300, 1000, 2000, 5000)


def protocol(trials: int) -> list[Phase]:
    return [
        Phase("train", "TDMC-LeverPress-v0", episodes=trials),
        Phase("probe", devalue=Devaluation(["food"], value=0), replays=100),
        Phase("extinction", episodes=20, extinction=True),
    ]


def run(agents: Mapping[str, Subjects], seeds: int, **options: Any) -> Report:
    results = Results()
    for length in LENGTHS:
        found = run_protocol(protocol(length), agents, seeds, {"press": Choice("chamber", PRESS)}, **options)
        results.include(found, f"{length} ")
    table = [["agent", "trials", "control", "devalued", "fall"]]
    for agent in agents:
        for length in LENGTHS:
            control, devalued = (results.get(agent, f"{length} probe", "press", group) for group in (CONTROL, DEVALUED))
            key = agent, DEVALUED, f"{length} probe", "fall"
            results.measures[key], results.scales[key] = control - devalued, Scale((-1, 1))
            fall = results.estimate(agent, f"{length} probe", "fall")
            table.append([agent, f"{length:,}", f"{control.mean():.2f}", f"{devalued.mean():.2f}", f"{fall:.3f}"])
    legend = "The probability of pressing the lever, just after the food has lost its worth for the devalued group."
    return Report(results, table, legend, {"overtraining": figure("plot_overtraining", results, LENGTHS)})
