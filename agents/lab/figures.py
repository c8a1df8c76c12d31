"""The figure of each paradigm."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter

from gym_tdmc import TabularMDP
from gym_tdmc.text import plot_text
from tdmc_agents.lab.phases import CONTROL, DEVALUED
from tdmc_agents.lab.results import Results
from tdmc_agents.measures.statistics import Estimate
from tdmc_agents.planning import policy_values
from tdmc_agents.plots import draw_band, draw_grid, draw_mdp
from tdmc_agents.plots.curves import draw_estimate
from tdmc_agents.plots.style import COLOURS, Plot, styled

if TYPE_CHECKING:
    from tdmc_agents.lab.outcome_task import Task

BLUE, ORANGE, GREY = COLOURS[0], COLOURS[1], "#BBBBBB"
KINDS = {
    "value-iteration": "given the true model",
    **dict.fromkeys(("model-based", "prioritized-sweeping"), "learns a model"),
    "dyna-q": "replays a learned model",
    "successor-representation": "learns where it will go",
    "hybrid": "a mix of the two",
    "value-free-habit": "habit and goal, arbitrated",
    **dict.fromkeys(("q-learning", "sarsa", "sarsa-lambda", "expected-sarsa", "monte-carlo", "dqn"), "model-free"),
}


def _named(agent: str) -> str:
    kind = KINDS.get(agent.partition(",")[0])
    return plot_text(agent) + (f"\n({kind})" if kind else "")


def _caption(figure: Figure, results: Results, marks: str, extra: str = "", shown: str = "Means") -> None:
    counts = sorted({len(seeds) for seeds in results.subjects.values()})
    subjects = f"{counts[0]:,}" if len(counts) == 1 else f"{counts[0]:,} to {counts[-1]:,}"
    intervals = "95% intervals, where there are enough subjects"
    figure.supxlabel(f"{extra}{shown} of {subjects} simulated subjects. {marks}: {intervals}.", fontsize=9)


def _bars(
    ax: Axes, names: Sequence[str], series: Mapping[str, tuple[str, Sequence[Estimate]]], lying: bool = True
) -> None:
    """For each name a bar from each series, which has a colour and an estimate for each name."""
    width = 0.8 / len(series)
    for i, (label, (colour, estimates)) in enumerate(series.items()):
        value, low, high = np.array(estimates).T
        places, errors = np.arange(len(names)) + (i + 0.5) * width - 0.4, np.abs([value - low, high - value])
        style: dict[str, Any] = {"color": colour, "label": label, "error_kw": {"linewidth": 1}}
        if lying:
            ax.bar_label(
                ax.barh(places, value, width, xerr=errors, **style), [f"{v:.0%}" for v in value], padding=2, fontsize=8
            )
        else:
            ax.bar(places, value, width, yerr=errors, **style)
    along, across = (ax.yaxis, ax.xaxis) if lying else (ax.xaxis, ax.yaxis)
    along.set_ticks(range(len(names)), names)
    across.set_major_formatter(PercentFormatter(1, decimals=0))
    if lying:
        ax.set(xlim=(0, 1.12), ylim=(len(names) - 0.5, -0.5), xticks=np.linspace(0, 1, 5))


def _group_bars(
    ax: Axes, results: Results, phase: str, measure: str, groups: Mapping[str, tuple[str, str]], named: bool = True
) -> None:
    """For each agent a bar for each group. `groups` gives each one's label and colour."""
    series = {
        label: (colour, [results.estimate(agent, phase, measure, group) for agent in results.agents])
        for group, (label, colour) in groups.items()
    }
    _bars(ax, [_named(agent) if named else "" for agent in results.agents], series)


@styled
def plot_passes(results: Results, tests: Mapping[str, str], title: str, label: str, mazes: Any = None) -> Figure:
    height = 1.5 + 0.6 * len(results.agents)
    figure = Plot(figsize=(3.6 + 3.1 * len(tests), height + 2.2 * bool(mazes)))
    axes = figure.subplots(
        1 + bool(mazes), len(tests), squeeze=False, height_ratios=[2.2, height - 1] if mazes else None
    )
    for column, (name, phase) in enumerate(tests.items()):
        ax = axes[-1, column]
        groups = {DEVALUED: ("met the change", BLUE), CONTROL: ("control", GREY)}
        _group_bars(ax, results, phase, "pass", groups, named=column == 0)
        ax.set_xlabel(label)
        if mazes:
            maze, place = mazes[0][column], mazes[1][column]
            draw_grid(axes[0, column], maze)
            axes[0, column].plot(*divmod(place, maze.grid.columns)[::-1], "o", color=ORANGE, markersize=9)
            axes[0, column].set(xticks=[], yticks=[], xlabel="", ylabel="")
        axes[0, column].set_title(name)
    axes[-1, -1].legend(loc="upper left", bbox_to_anchor=(1, 1))
    figure.suptitle(title)
    _caption(figure, results, "Whiskers", "The dot is where the subject is placed. " if mazes else "")
    return figure


@styled
def plot_stays(results: Results) -> Figure:
    figure = Plot(figsize=(max(1 + 2.8 * len(results.agents), 6.5), 4))
    axes = figure.subplots(1, len(results.agents), sharey=True, squeeze=False)[0]
    rewards = ("rewarded", "unrewarded")
    for ax, agent in zip(axes, results.agents, strict=True):
        series = {
            f"{kind} transition": (colour, [results.estimate(agent, "task", f"stay {r} {kind}") for r in rewards])
            for kind, colour in (("common", BLUE), ("rare", ORANGE))
        }
        _bars(ax, rewards, series, lying=False)
        ax.set(title=_named(agent), xlabel="The previous trial", ylim=(0, 1))
    axes[0].set_ylabel("Probability of repeating the first choice")
    axes[-1].legend(loc="upper right")
    figure.suptitle("Two-step task: does a reward after a rare transition make the agent stay, or switch?")
    _caption(figure, results, "Whiskers")
    return figure


@styled
def plot_overtraining(results: Results, lengths: Sequence[int]) -> Figure:
    figure = Plot(figsize=(max(1 + 3 * len(results.agents), 7), 4))
    axes = figure.subplots(1, len(results.agents), sharey=True, squeeze=False)[0]
    for ax, agent in zip(axes, results.agents, strict=True):
        for group, label, style in ((CONTROL, "control", "s-"), (DEVALUED, "food devalued", "o--")):
            pressing = np.transpose([results.get(agent, f"{length} probe", "press", group) for length in lengths])
            colour = ORANGE if group == DEVALUED else BLUE
            line: dict[str, Any] = {"color": colour, "marker": style[0], "linestyle": style[1:], "markersize": 4}
            draw_band(ax, lengths, pressing, label, scale=results.scale(agent, f"{lengths[0]} probe", "press"), **line)
        ax.set(title=_named(agent), xlabel="Trials of training", xscale="log", ylim=(0, 1.03))
        ax.set_xticks(lengths, map(str, lengths), fontsize=9)
        ax.xaxis.set_minor_locator(NullLocator())
    axes[0].set_ylabel("Probability of pressing the lever")
    axes[0].legend(loc="lower right")
    figure.suptitle("Does pressing fall when the food loses its worth? Where the lines meet, it is a habit.")
    _caption(figure, results, "Bands")
    return figure


def _policy_pairs(axes: Any, results: Results, task: Task, agents: Sequence[str]) -> None:
    """For each agent, its commonest policy before and just after the devaluation, coloured by its exact values."""
    models = {"train": TabularMDP.from_env(task.env), "probe": TabularMDP.from_env(task.devalued_env)}
    panels = []
    for agent in agents:
        for phase, mdp in models.items():
            policies = list(map(tuple, results.get(agent, phase, "policies").tolist()))
            [(commonest, _)] = Counter(policies).most_common(1)
            tied = results.get(agent, phase, "best actions")[policies.index(commonest)] & mdp.available
            panels.append((agent, phase, mdp, np.array(commonest), tied, policy_values(mdp, commonest, task.gamma)))
    shown = np.ma.masked_invalid([panel[-1] for panel in panels])
    limits = shown.min(), shown.max()
    for index, (ax, (agent, phase, mdp, policy, tied, values)) in enumerate(zip(axes, panels, strict=False)):
        changed = np.flatnonzero(policy != panels[index - index % 2][3])
        if mdp.grid is not None:
            scale = draw_grid(ax, mdp, tied, values, limits=limits)
            ax.set(xticks=[], yticks=[], xlabel="", ylabel="")
        else:
            scale = draw_mdp(ax, mdp, tied, values, limits=limits, highlight=changed, legend=False)
        verdict = (
            f"after: {len(changed)} choice{'s' * (len(changed) != 1)} changed" if len(changed) else "after: no change"
        )
        ax.set_title(f"{plot_text(agent)}\n{'before' if phase == 'train' else verdict}", fontsize=10)
    for ax in axes[len(panels) :]:
        ax.set_axis_off()
    axes[0].figure.colorbar(
        scale, ax=list(axes), label="Exact value of the policy", shrink=min(0.8, 3.2 / len(axes)), aspect=18
    )


def _policy_key(task: Task) -> str:
    if task.mdp is None or task.mdp.grid is not None:
        return "Arrows: the commonest greedy policy. Short arrows tie, and there are none where all do."
    return (
        "Arrows: where the commonest greedy policy leads, in a colour for each action. "
        "Dashed or none: a tie. Thick rim: start. Double rim: end. Red ring: the choice has changed."
    )


@styled
def plot_policies(results: Results, task: Task) -> Figure:
    rows = -(-len(results.agents) // 2)
    figure = Plot(figsize=(12, 2.9 * rows + 0.6))
    _policy_pairs(figure.subplots(rows, 4, squeeze=False).ravel(), results, task, results.agents)
    figure.suptitle(f"Policies before and just after {plot_text(task.outcome)} becomes worth {task.worth:g}")
    figure.supxlabel(_policy_key(task), fontsize=9)
    return figure


@styled
def plot_devaluation(results: Results, task: Task, place: str, with_policies: bool) -> Figure:
    agents = results.agents
    figure = Plot(figsize=(12, 5.4 + 3.3 * with_policies))
    figure.suptitle(
        f"Who changes course when a reward loses its worth?\nOn {plot_text(place)}, agents learn a task. "
        f"Then {plot_text(task.outcome)} becomes worth {task.worth:g}, and they are told so.\n",
    )
    lower: Any = figure
    if with_policies:
        upper, lower = figure.subfigures(2, squeeze=False, height_ratios=[3.3, 4.8])[:, 0]
        contrast = dict.fromkeys([agents[0], "q-learning" if "q-learning" in agents else agents[-1]])
        _policy_pairs(upper.subplots(1, 4), results, task, list(contrast))
        upper.supxlabel(_policy_key(task), fontsize=9)
    left, right = lower.subplots(1, 2, width_ratios=[1, 1.25])
    groups = {CONTROL: ("not devalued (control)", GREY), DEVALUED: ("devalued", ORANGE)}
    _group_bars(left, results, "probe", task.seeking, groups)
    left.tick_params(axis="y", labelsize=9)
    left.set_title("With no new experience, who still goes for it?", pad=22)
    left.set_xlabel("Chance of reaching the outcome" if task.mdp else "Share of steps that deliver the outcome")
    left.legend(loc="lower center", bbox_to_anchor=(0.5, 0.99), ncols=2, fontsize=9, borderpad=0.1)
    steps = results.points["retrain"]
    shown = np.unique(np.searchsorted(steps, [0, *np.geomspace(1, steps[-1], 80).round()]))
    for agent in agents:
        found = results.estimate(agent, "retrain", f"{task.followed} curve")
        draw_estimate(right, steps[shown], found.at(shown), plot_text(agent))
    right.set_xscale("symlog", linthresh=max(steps[1], 1), linscale=0.3)
    right.set_xticks(ticks := [0, *(10**k for k in range(10) if 10**k <= steps[-1])], [f"{tick:,}" for tick in ticks])
    right.xaxis.set_minor_locator(NullLocator())
    right.set(xlabel="Steps of new experience (log scale)", xlim=(0, steps[-1]))
    right.set_title("How much experience does it take to adapt?", pad=22)
    right.set_ylabel("Median regret: value lost against the best policy" if task.mdp else "Return of the greedy policy")
    right.legend(fontsize=9, loc="center left", bbox_to_anchor=(1, 0.5))
    _caption(figure, results, "Whiskers and bands", shown="Means (bars) and medians (lines)" if task.mdp else "Means")
    return figure
