"""Reward, transition and policy revaluation (after Momennejad et al. 2017, and Russek et al. 2017)."""

from collections.abc import Mapping
from typing import Any

from gym_tdmc.envs.laboratory import REVALUATIONS, revaluation
from tdmc_agents.core.exploration import Softmax
from tdmc_agents.lab.measures import greedy_policy
from tdmc_agents.lab.paradigm import Lineup, Report, figure, pass_table
from tdmc_agents.lab.phases import CONTROL, DEVALUED, Phase
from tdmc_agents.lab.protocol import Subjects, run_protocol
from tdmc_agents.lab.results import Results

LINEUP = Lineup(
    ["q-learning", "successor-representation", "model-based", "dyna-q"],
    {"gamma": 0.9, "learning_rate": 0.1, "forgetting": 0.1, "exploration": Softmax(0.1)},
)


def protocol(kind: str) -> list[Phase]:
    return [
        Phase("learn", revaluation(kind), episodes=200),
        Phase("relearn", revalued_env=revaluation(kind, revalued=True), starts=[1, 2], episodes=100),
        Phase("probe"),
    ]


def run(agents: Mapping[str, Subjects], seeds: int, **options: Any) -> Report:
    results = Results()
    for kind in REVALUATIONS:
        found = run_protocol(protocol(kind), agents, seeds, {"policy": greedy_policy}, **options)
        right = int(kind == "policy")
        for agent in agents:
            for group in (DEVALUED, CONTROL):
                before, after = (found.get(agent, phase, "policy", group)[:, 0] for phase in ("learn", "probe"))
                found.measures[agent, group, "probe", "pass"] = (before == right) & (after != right)
        results.include(found, f"{kind} ")
    tests = {f"{kind.capitalize()} revaluation": f"{kind} probe" for kind in REVALUATIONS}
    legend = "A pass is a greedy first choice that was right, and has reversed although it was never made again."
    title = "Who changes a first choice after meeting a change only further on?"
    picture = figure("plot_passes", results, tests, title, "Share whose first choice reverses")
    return Report(results, pass_table(results, tests), legend, {"revaluation": picture})
