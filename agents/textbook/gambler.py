"""Example 4.3: stake coins on a toss that is won 40% of the time, to reach 100 before 0."""

import numpy as np
from matplotlib.figure import Figure

from gym_tdmc.envs.textbook import gambler
from tdmc_agents.planning import solve
from tdmc_agents.plots.style import COLOURS, Plot
from tdmc_agents.textbook.experiment import Finding, Trainer

GOAL, HEADS = 100, 0.4


def run(train: Trainer) -> tuple[Figure, list[Finding]]:
    mdp, capital = gambler(GOAL, HEADS), np.arange(1, GOAL)
    best = solve(mdp, gamma=1)

    figure = Plot(figsize=(9.5, 3.9))
    left, right = figure.subplots(1, 2)
    for tosses in (1, 2, 3):
        values = solve(mdp, gamma=1, horizon=tosses).values
        left.step(capital, values[capital], where="mid", linewidth=1.1, label=f"at most {tosses}")
    left.plot(capital, best.values[capital], color="black", label="no limit")
    left.set(xlabel="Capital", ylabel="Best chance of reaching 100")
    left.legend(title="Tosses")
    right.bar(capital, best.optimal_actions[capital].argmax(axis=1), color=COLOURS[5], label="the smallest")
    right.plot(*best.optimal_actions.nonzero(), ".", color="black", markersize=3, label="all that tie")
    right.set(xlabel="Capital", ylabel="Optimal stake")
    right.legend()

    # Against the odds, staking as much as is useful is optimal, and from these capitals it takes at most two tosses.
    bold = {25: HEADS**2, 50: HEADS, 75: HEADS + (1 - HEADS) * HEADS}
    return figure, [
        *(
            Finding(f"Chance of winning from {s}", best.values[s], chance, "theory", ".4f")
            for s, chance in bold.items()
        ),
        Finding("Smallest optimal stake at 50", float(best.optimal_actions[50].argmax()), form=".0f"),
        Finding("Smallest optimal stake at 51", float(best.optimal_actions[51].argmax()), form=".0f"),
    ]
