"""What the built-in paradigms share: choosing their agents, and what they hand back."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from gym_tdmc.checks import suggestion
from tdmc_agents.bases.control import ControlAgent
from tdmc_agents.core.algorithms import algorithm, default_settings
from tdmc_agents.lab.phases import CONTROL
from tdmc_agents.lab.protocol import Subjects
from tdmc_agents.lab.results import Results
from tdmc_agents.measures.statistics import share
from tdmc_agents.run import Algo, rivals_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


PLANNERS = {name: {"learning_rate": 1.0} for name in ("model-based", "prioritized-sweeping")}
"""Their backups are expectations over the model, so a paradigm's learning rate is not for them."""


def figure(name: str, *arguments: Any) -> Callable[[], Figure]:
    """One of the laboratory's figures, to be drawn when it is called. Only then is matplotlib imported."""
    return lambda: getattr(importlib.import_module("tdmc_agents.lab.figures"), name)(*arguments)


def pass_table(results: Results, tests: Mapping[str, str]) -> list[list[str]]:
    """The table of a paradigm whose tests are passed or failed. `tests` maps a title to a phase with a "pass"."""
    rows = [["agent", *(heading for title in tests for heading in (title.lower(), "control"))]]
    for agent in results.agents:
        rows.append([agent])
        for phase in tests.values():
            control = results.get(agent, phase, "pass", CONTROL).mean()
            rows[-1] += [f"{share(results.get(agent, phase, 'pass')):.0%}", f"{control:.0%}"]
    return rows


@dataclass
class Report:
    """A paradigm's results, its short table with a header row, a few lines on how to read it, and its figures."""

    results: Results
    table: list[list[str]]
    legend: str
    figures: dict[str, Callable[[], Figure]]


@dataclass(frozen=True)
class Lineup:
    """A paradigm's agents. Each gets the `common` settings that it has, and then its `own`."""

    default: Sequence[str]
    common: Mapping[str, Any]
    own: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    explores_by_phase: bool = False

    def choose(self, algos: Iterable[Algo] = (), settings: Mapping[str, Any] | None = None) -> dict[str, Subjects]:
        """The named agents, or the default ones. `settings` go to those that have them, over the paradigm's."""
        classes, changes = [algorithm(algo) for algo in algos or self.default], dict(settings or {})
        keywords = list(dict.fromkeys(key for cls in classes for key in default_settings(cls)))
        for key in changes.keys() - keywords:
            raise TypeError(f"None of these agents has the setting {key!r}. {suggestion(key, keywords)}")
        if self.explores_by_phase and changes.keys() & {"exploration", *rivals_of(["exploration"])}:
            raise TypeError("This paradigm sets the exploration of each phase. To change that, write a protocol.")
        agents = {}
        for cls in classes:
            if cls.tabular and not issubclass(cls, ControlAgent):
                raise ValueError(f"{cls.name} only predicts values, and these experiments are about choices")
            in_turn = self.common, self.own.get(cls.name, {}), changes, PLANNERS.get(cls.name, {})
            agents[cls.name] = functools.reduce(Subjects.offered, in_turn, Subjects(cls))
        return agents
