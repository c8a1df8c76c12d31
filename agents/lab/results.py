"""`Results`: what an experiment measured, as arrays and as tidy tables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.checks import one_of
from tdmc_agents.lab.phases import DEVALUED, EVERYONE
from tdmc_agents.measures import Scale
from tdmc_agents.measures.statistics import Estimate, share

if TYPE_CHECKING:
    import pandas as pd

KEY = ("agent", "group", "phase", "measure")
Key = tuple[str, str, str, str]


@dataclass
class Results:
    """`measures[agent, group, phase, measure]` has a row for each subject. A tracked one also has a column for each
    of `points[phase]`."""

    subjects: dict[str, Sequence[int]] = field(default_factory=dict)
    measures: dict[Key, NDArray[Any]] = field(default_factory=dict)
    points: dict[str, NDArray[np.int64]] = field(default_factory=dict)
    choices: dict[tuple[str, str, str], dict[str, NDArray[Any]]] = field(default_factory=dict)
    medians: set[str] = field(default_factory=set)
    """The measures that the summary gives by their median, and not their mean. A regret always is."""
    scales: dict[Key, Scale] = field(default_factory=dict)

    @property
    def agents(self) -> list[str]:
        return list(self.subjects)

    def get(self, agent: str, phase: str, measure: str, group: str | None = None) -> NDArray[Any]:
        """One measure of each subject, by default in the devalued group."""
        return self.measures[self._key(agent, phase, measure, group)]

    def scale(self, agent: str, phase: str, measure: str, group: str | None = None) -> Scale:
        return self.scales.get(self._key(agent, phase, measure, group), Scale())

    def estimate(self, agent: str, phase: str, measure: str, group: str | None = None) -> Estimate:
        """One measure over the subjects, as the summary gives it."""
        return self._summed_up(self._key(agent, phase, measure, group))[1]

    def _summed_up(self, key: Key) -> tuple[str, Estimate]:
        values, scale = self.measures[key], self.scales.get(key, Scale())
        if values.dtype == bool:
            return "share", share(values)
        statistic = "median" if key[3] in self.medians else scale.statistic
        return statistic, scale.estimate(values, statistic)

    def _key(self, agent: str, phase: str, measure: str, group: str | None) -> Key:
        key: Any = (
            agent,
            group or (DEVALUED if any(key[1] == DEVALUED for key in self.measures) else EVERYONE),
            phase,
            measure,
        )
        for depth, name in enumerate(KEY) if key not in self.measures else ():
            one_of(
                f"The {name}",
                key[depth],
                list(dict.fromkeys(k[depth] for k in self.measures if k[:depth] == key[:depth])),
            )
        return key

    def _numbers(self) -> list[tuple[Key, NDArray[Any]]]:
        return [(key, values) for key, values in self.measures.items() if values.ndim == 1]

    def to_frame(self) -> pd.DataFrame:
        """One row for each agent, group, phase and subject, with a column for each measure."""
        import pandas as pd

        blocks: dict[tuple[str, ...], dict[str, Any]] = {}
        for key, values in self._numbers():
            labels = {**dict(zip(KEY, key[:3], strict=False)), "subject": self.subjects[key[0]]}
            blocks.setdefault(key[:3], labels)[key[3]] = values
        return pd.concat(map(pd.DataFrame, blocks.values()), ignore_index=True)

    def summary(self) -> pd.DataFrame:
        """Each measure over the subjects, with its 95% interval or the reason why that is withheld."""
        import pandas as pd

        rows = []
        for key, values in self._numbers():
            if values.dtype.kind in "biuf":
                statistic, found = self._summed_up(key)
                rows.append((*key, len(values), statistic, *found, found.withheld))
        return pd.DataFrame(rows, columns=[*KEY, "subjects", "statistic", "value", "low", "high", "withheld"])

    def curves(self) -> pd.DataFrame:
        """Each tracked number over the subjects at each point of its phase, as in `summary`."""
        import pandas as pd

        rows = []
        for key, values in self.measures.items():
            *labels, phase, name = key
            if name.endswith(" curve") and values.ndim == 2:
                statistic, found = self._summed_up(key)
                points = zip(self.points[phase], *found, found.withheld, strict=True)
                rows += [(*labels, phase, name.removesuffix(" curve"), x, statistic, *rest) for x, *rest in points]
        return pd.DataFrame(rows, columns=[*KEY, "point", "statistic", "value", "low", "high", "withheld"])

    def trials(self) -> pd.DataFrame:
        """One row for each choice. A trial is an episode, and `step` counts the choices within it."""
        import pandas as pd

        if not self.choices:
            raise ValueError("No choices were recorded. Run the protocol with trials=True.")
        sizes = [len(columns["subject"]) for columns in self.choices.values()]
        labels = {
            name: pd.Categorical(column, list(dict.fromkeys(column))).repeat(sizes)
            for name, column in zip(KEY, zip(*self.choices, strict=True), strict=False)
        }
        blocks = list(self.choices.values())
        return pd.DataFrame(labels | {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]})

    def include(self, other: Results, prefix: str) -> None:
        """Add another protocol's results for the same subjects, with `prefix` before the names of its phases."""
        self.subjects |= other.subjects
        self.measures |= {(a, g, prefix + phase, m): values for (a, g, phase, m), values in other.measures.items()}
        self.scales |= {(a, g, prefix + phase, m): scale for (a, g, phase, m), scale in other.scales.items()}
        self.choices |= {(a, g, prefix + phase): columns for (a, g, phase), columns in other.choices.items()}
        self.points |= {prefix + phase: points for phase, points in other.points.items()}

    @classmethod
    def pooled(cls, parts: Sequence[Results]) -> Results:
        """The results of one protocol on other subjects, as one."""
        first = parts[0]
        return cls(
            {agent: [seed for part in parts for seed in part.subjects.get(agent, ())] for agent in first.subjects},
            {key: np.concatenate([p.measures[key] for p in parts if key in p.measures]) for key in first.measures},
            first.points,
            {
                key: {
                    name: np.concatenate([p.choices[key][name] for p in parts if key in p.choices]) for name in columns
                }
                for key, columns in first.choices.items()
            },
            first.medians,
            first.scales,
        )
