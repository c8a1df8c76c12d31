"""The figures of fits and of their checks."""

from __future__ import annotations

import itertools
import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gym_tdmc.text import plot_text
from tdmc_agents.fitting.checks.behaviour import DATA, Behaviour
from tdmc_agents.fitting.checks.recovery import ModelRecovery, ParameterRecovery
from tdmc_agents.fitting.checks.regressors import by_step
from tdmc_agents.fitting.fits import Fits
from tdmc_agents.measures.statistics import Estimate
from tdmc_agents.plots.curves import draw_estimate
from tdmc_agents.plots.style import COLOURS, Plot, styled

if TYPE_CHECKING:
    import pandas as pd

MODEL_COLOURS = [colour for colour in COLOURS if colour != "#000000"]
MOST_LINES = 6


def _panels(n: int, width: float, height: float, across: int) -> tuple[Figure, list[Axes]]:
    rows = -(-n // across)
    columns = -(-n // rows)
    figure = Plot(figsize=(max(width * columns, 6), height * rows + 1))
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(n)]


def _caption(figure: Figure, text: str) -> None:
    figure.supxlabel(plot_text(textwrap.fill(text, int(14 * figure.get_figwidth()))), fontsize=9)


def _dots(ax: Axes, x: Any, rows: pd.DataFrame, **style: Any) -> None:
    ax.vlines(x, rows["low"], rows["high"], color=style["color"], linewidth=1, zorder=3)
    ax.plot(x, rows["value"], linestyle="none", zorder=3, **style)


@styled
def plot_behaviour(behaviour: Behaviour) -> Figure:
    """The learning curves and the stay probabilities of the data, beside those of each model."""
    curves, stays = behaviour.curves, behaviour.stays
    measures, sources = curves["measure"].unique(), curves["source"].unique()
    colours = dict(zip(sources, itertools.chain(["black"], itertools.cycle(MODEL_COLOURS)), strict=False))
    figure, axes = _panels(len(measures) + bool(len(stays)), 4, 3.2, 3)
    for ax, measure in zip(axes, measures, strict=False):
        for source, rows in curves[curves["measure"] == measure].groupby("source", sort=False):
            if source == DATA:
                _dots(ax, rows["trial"], rows, color="black", marker="o", markersize=3.5)
            else:
                found = Estimate.of(*rows[["value", "low", "high"]].to_numpy().T)
                draw_estimate(ax, rows["trial"], found, color=colours[source], linestyle="-")
        label = "Mean reward" if measure == "reward" else f"Share who {plot_text(measure)}"
        ax.set(xlabel="Trial", ylabel=label)
    if len(stays):
        ax, conditions = axes[-1], stays["condition"].unique()
        for place, (source, rows) in enumerate(stays.groupby("source", sort=False)):
            x = np.arange(len(conditions)) + 0.6 * ((place + 0.5) / len(sources) - 0.5)
            _dots(ax, x, rows, color=colours[source], marker="o" if source == DATA else "s", markersize=5)
        ax.set_xticks(range(len(conditions)), [name.replace(", ", ",\n") for name in conditions], fontsize=8)
        ax.set(xlabel="The previous trial", ylabel="Probability of staying", xlim=(-0.5, len(conditions) - 0.5))
    keys = [axes[0].plot([], [], "o" if each == DATA else "s-", color=colours[each], ms=4)[0] for each in sources]
    figure.legend(keys, list(map(plot_text, sources)), loc="outside upper center", ncols=min(len(sources), 4))
    _caption(
        figure,
        f"Black: the mean of {curves['subjects'].max():,} subjects, with its 95% interval where there is one. Colours: "
        f"the mean of {behaviour.repeats:,} simulated studies, and the range of 95% of them. {behaviour.source}",
    )
    return figure


@styled
def plot_parameter_recovery(recovery: ParameterRecovery) -> Figure:
    """Each estimate against its true value, and the correlations of all with all."""
    true, fits, ranks = recovery.true.astype(float), recovery.fits, recovery.correlations()
    figure, axes = _panels(true.shape[1] + (true.shape[1] > 1), 3.3, 3.1, 4)
    for ax, name in zip(axes, true, strict=False):
        x, y = true[name].to_numpy(), fits.estimates[name].to_numpy(np.float64)
        # One wild value must not squeeze the others into a corner.
        first, third = np.quantile(np.append(x, y), [0.1, 0.9])
        reach = 2 * (third - first) or np.inf
        low, high = max(min(x.min(), y.min()), first - reach), min(max(x.max(), y.max()), third + reach)
        beyond = (np.minimum(x, y) < low) | (np.maximum(x, y) > high)
        ax.plot(x[~beyond], y[~beyond], "o", markersize=3.5, alpha=0.6, markeredgewidth=0)
        ax.plot(*np.clip([x[beyond], y[beyond]], low, high), "x", markersize=5, color=COLOURS[1])
        ax.axline((low, low), slope=1, color="#777777", linewidth=1, zorder=0)
        ax.set(xlabel=f"True {name}", ylabel=f"Estimated {name}")
    if true.shape[1] > 1:
        _matrix(axes[-1], ranks, "RdBu", -1)
        axes[-1].set(title="Rank correlation", xlabel="Estimated", ylabel="True")
    note = "Each dot is a subject, and the line is perfect recovery. A cross lies beyond the axes."
    if true.shape[1] > 1:
        note += " Off the diagonal, a correlation comes from a trade-off, or from true values that are correlated."
    _caption(figure, f"{len(true):,} simulated subjects. {note} {recovery.source}")
    return figure


def _matrix(ax: Axes, table: pd.DataFrame, colours: str, least: float, notes: Any = None) -> None:
    ax.imshow(table.to_numpy(), colours, vmin=least, vmax=1, aspect="auto")
    for (row, column), value in np.ndenumerate(table.to_numpy()):
        text = "-" if np.isnan(value) else f"{round(value, 2) + 0:.2f}" + ("" if notes is None else notes[row][column])
        colour = "white" if abs(value) > 0.6 else "black"
        ax.text(column, row, text, ha="center", va="center", color=colour, fontsize=8 if len(table) < 6 else 6.5)
    ax.set_xticks(range(table.shape[1]), map(plot_text, table.columns), rotation=30, ha="right", fontsize=9)
    ax.set_yticks(range(len(table)), map(plot_text, table.index), fontsize=9)
    ax.spines[:].set_visible(False)


@styled
def plot_model_recovery(recovery: ModelRecovery) -> Figure:
    """The confusion matrix with its intervals, and the inversion matrix."""
    shape = recovery.counts.shape
    figure, (left, right) = _panels(2, 2 + 0.95 * shape[1], 1.6 + 0.5 * shape[0], 2)
    notes = [f"\n[{row.low:.2f}, {row.high:.2f}]" for row in recovery.summary().itertuples()]
    _matrix(left, recovery.confusion, "Blues", 0, np.reshape(notes, shape))
    _matrix(right, recovery.inversion, "Blues", 0)
    for ax, title in ((left, "P(best | simulated)"), (right, "P(simulated | best)")):
        ax.set(title=title, xlabel=f"Best by {recovery.criterion}", ylabel="Simulated")
    _caption(
        figure,
        f"{recovery.counts.iloc[0].sum():,} simulated subjects of each model. In [ ]: the exact 95% interval. The "
        f"right panel takes the models to be equally common. {recovery.source}",
    )
    return figure


@styled
def plot_trials(fits: Fits, subject: Any = None) -> Figure:
    """The values, probabilities and errors in each trial of one subject, by default the first."""
    choices = fits.choices
    subject = choices.subjects.tolist()[0] if subject is None else subject
    rows = np.arange(*choices.spans[choices.subjects.get_loc(choices.select([subject]).subjects[0])])
    columns, steps = by_step(fits), choices.steps.iloc[rows]
    first, x = rows[steps["step"] == 0], (steps["step"] == 0).cumsum()
    trials, chosen = x[first].to_numpy(), steps["action"][first].to_numpy()
    figure = Plot(figsize=(9, 6.2))
    values, chances, errors = figure.subplots(3, sharex=True)
    shown = range(min(choices.n_actions, MOST_LINES))
    lines = [values.plot(trials, columns[f"value {i}"][first], linewidth=1.2)[0] for i in shown]
    for i, line in zip(shown, lines, strict=True):
        chances.plot(trials, columns[f"probability {i}"][first], color=line.get_color(), linewidth=1.2)
        chances.plot(trials[chosen == i], np.full((chosen == i).sum(), 1.08), "|", color=line.get_color())
    last = rows[steps["terminated"] | steps["truncated"]]
    errors.vlines(x[last], 0, columns["error"][last], color="#777777", linewidth=1.2)
    for ax, start in itertools.product((values, chances, errors), x[steps["reset"]].iloc[1:]):
        ax.axvline(start - 0.5, color="black", linewidth=0.7, linestyle=":")
    values.set_ylabel("Value")
    values.set_title(plot_text(f"Subject {subject}, by {fits.algo.name}"), loc="left")
    chances.set(ylabel="Probability of the choice", ylim=(-0.03, 1.15))
    errors.set(ylabel="Error at the outcome", xlabel="Answered trial")
    errors.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(lines, [plot_text(f"option {choices.options[i]}") for i in shown], loc="outside right upper")
    notes = ["Ticks: what the subject chose.", "Dotted: learning starts afresh." * bool(steps["reset"].sum() > 1)]
    notes.append("Values and probabilities are those of the first choice." * (len(first) < len(rows)))
    _caption(figure, " ".join(filter(None, notes)))
    return figure
