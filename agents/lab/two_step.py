"""The two-step task's stay probabilities (after Daw et al. 2011)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tdmc_agents.core.exploration import Softmax
from tdmc_agents.lab.paradigm import Lineup, Report, figure
from tdmc_agents.lab.phases import EVERYONE, Phase
from tdmc_agents.lab.protocol import Subjects, run_protocol
from tdmc_agents.lab.results import Results
from tdmc_agents.measures.statistics import estimate

if TYPE_CHECKING:
    import pandas as pd

LINEUP = Lineup(
    ["sarsa-lambda", "model-based", "hybrid"],
    {"gamma": 1.0, "learning_rate": 0.5, "reward_rate": 0.5, "lam": 0.6, "exploration": Softmax(5.0)},
)
PROTOCOL = [Phase("task", "TDMC-TwoStep-v0", episodes=201)]
KINDS = [(reward, transition) for reward in ("rewarded", "unrewarded") for transition in ("common", "rare")]


def stay_probabilities(first: NDArray[Any], second_state: NDArray[Any], reward: NDArray[Any]) -> NDArray[np.float64]:
    """How often the first choice is repeated after each of `KINDS`. The arguments have a row for each subject."""
    stayed, common, paid = first[:, 1:] == first[:, :-1], (second_state == first + 1)[:, :-1], reward[:, :-1] > 0
    after = [(paid == (pay == "rewarded")) & (common == (transition == "common")) for pay, transition in KINDS]
    with np.errstate(invalid="ignore"):
        return np.array([(stayed & kind).sum(axis=1) / kind.sum(axis=1) for kind in after])


def _stages(results: Results, agent: str) -> tuple[dict[str, NDArray[Any]], ...]:
    """The columns of the first and of the second choices, with a row for each subject."""
    columns, n = results.choices[agent, EVERYONE, "task"], len(results.subjects[agent])
    return tuple({name: column[stage::2].reshape(n, -1) for name, column in columns.items()} for stage in (0, 1))


def hbayesdm_table(results: Results, agent: str) -> pd.DataFrame:
    """One agent's trials in the layout of hBayesDM's two-step models."""
    import pandas as pd

    first, second = _stages(results, agent)
    columns = {
        "subjID": first["subject"],
        "level1_choice": first["action"] + 1,
        "level2_choice": 2 * (second["state"] - 1) + second["action"] + 1,
        "reward": second["reward"].astype(int),
    }
    return pd.DataFrame({name: column.ravel() for name, column in columns.items()})


def run(agents: Mapping[str, Subjects], seeds: int, **options: Any) -> Report:
    results = run_protocol(PROTOCOL, agents, seeds, **{**options, "trials": True})
    table = [["agent", "reward effect", "reward x transition", "transition effect"]]
    for agent in agents:
        first, second = _stages(results, agent)
        stays = stay_probabilities(first["action"], second["state"], second["reward"])
        effects = np.array([[1, 1, -1, -1], [1, -1, -1, 1], [1, -1, 1, -1]]) @ stays / 2
        names = [f"stay {reward} {transition}" for reward, transition in KINDS] + table[0][1:]
        results.measures |= {
            (agent, EVERYONE, "task", name): row for name, row in zip(names, [*stays, *effects], strict=True)
        }
        table.append([agent, *(f"{estimate(effect):+.3f}" for effect in effects)])
    legend = (
        "Each effect is a difference in the probability of repeating the first choice. Model-free control shows as\n"
        "the reward effect, and model-based control as the interaction."
    )
    return Report(results, table, legend, {"two-step": figure("plot_stays", results)})
