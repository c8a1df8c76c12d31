"""The measures that have names, and the check of those that a user writes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.any_env.layers import Env
from gym_tdmc.checks import one_of
from tdmc_agents.measures.cohort import Cohort, Measure
from tdmc_agents.measures.exact import Regret, Value
from tdmc_agents.measures.scale import Scale
from tdmc_agents.measures.score import Score


class Seconds:
    """The time that one seed has spent learning on one core, without compiling and measuring."""

    def scale_in(self, env: Env, gamma: float) -> Scale:
        return Scale(independent=False)

    def __call__(self, cohort: Cohort) -> NDArray[np.float64]:
        return np.full(len(cohort.seeds), cohort.seconds)


MEASURES: dict[str, Measure] = {
    "score": Score(),
    "value": Value(),
    "regret": Regret(),
    "episode_return": Value(episode=True),
    "episode_regret": Regret(episode=True),
    "seconds": Seconds(),
}


@dataclass(frozen=True)
class _Checked:
    name: str
    __wrapped__: Measure
    """Under this name, `inspect.signature` reads the user's own function."""

    def __call__(self, cohort: Cohort, **arguments: Any) -> NDArray[Any]:
        values = np.array(self.__wrapped__(cohort, **arguments))
        if values.shape[:1] != (len(cohort.seeds),):
            raise ValueError(
                f"The measure {self.name!r} must give a row for each of its cohort's {len(cohort.seeds)} seeds, "
                f"and gave the shape {values.shape}"
            )
        return values


def _measure(name: str, given: Any) -> Measure:
    if not callable(given):
        return MEASURES[one_of("A measure", given, MEASURES)]
    return given if hasattr(given, "scale_in") else _Checked(name, given)


def named_measures(given: str | Iterable[str] | Mapping[str, Any]) -> dict[str, Measure]:
    """Names of built-in measures, or a mapping from names to those names or to functions of a cohort."""
    if not isinstance(given, Mapping):
        given = {
            name: name for name in (given if isinstance(given, Iterable) and not isinstance(given, str) else [given])
        }
    for name in given:
        if not isinstance(name, str):
            raise TypeError(f"A measure needs a name, as in {{'my_measure': function}}, and {name!r} has none")
    return {name: _measure(name, each) for name, each in given.items()}
