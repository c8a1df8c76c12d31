"""Giving each row of a batch of agents settings of its own, by their public names."""

import collections
import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.checks import checked_number
from gym_tdmc.compiler.batch import Batch
from gym_tdmc.compiler.fields import Table
from gym_tdmc.compiler.settings import Setting
from tdmc_agents.bases.control import EPSILON_KEYWORDS, ControlAgent
from tdmc_agents.core.rule import Rule
from tdmc_agents.core.schedules import Rate

EXPLORING = ("exploration", *EPSILON_KEYWORDS)


def varies_by_row(algo: Any, name: str, values: Sequence[Any]) -> bool:
    """Whether agents that differ only in these values of a setting can be the rows of one batch."""
    keyword = algo._keywords.get(name) if algo.tabular else None
    if keyword is None or algo._knowledge not in (Rule._knowledge, ControlAgent._knowledge):
        return False  # what a planner knows before it starts depends on its settings
    if name == "exploration":
        return len(set(map(type, values))) == 1
    return name in ("learning_rate", *EXPLORING) or (isinstance(keyword, Setting) and all(map(np.isscalar, values)))


def places_of(agents: Batch, name: str) -> list[NDArray[Any]]:
    """The views, with the rows as their last axis, that a number must be written to for it to be each row's setting.

    The learning rate and the exploration's parameters can be set so only where the template's are constant.
    """
    template: Any = agents.template
    if name == "learning_rate":
        return [agents["_learning_rate.start"]]
    if name not in template._keywords:
        return [agents["_explorer.rate.start" if name == template._explorer.parameter else f"_explorer.{name}"]]
    filled = [table for table, field in template._fields.items() if isinstance(field, Table) and field.fill == name]
    return [agents[each].T for each in (name, *filled)]


def _set_numbers(agents: Batch, name: str, values: Sequence[Any]) -> None:
    keyword = agents.template._fields[name]
    assert isinstance(keyword, Setting)
    numbers = np.array([checked_number(name, value, keyword.kind, keyword.low, keyword.high) for value in values])
    for place in places_of(agents, name):
        place[...] = numbers


def _rows_by_value(columns: Sequence[Sequence[Any]]) -> dict[tuple[Any, ...], list[int]]:
    rows = collections.defaultdict(list)
    for row, values in enumerate(zip(*columns, strict=True)):
        rows[values].append(row)
    return rows


def set_rows(agents: Batch, settings: Mapping[str, Sequence[Any]]) -> None:
    """Make each row of a new batch the agent that its own value of each setting would have made.

    The main parameter of the exploration also goes by its own name, such as `beta`.
    """
    template: Any = agents.template
    exploring = {name: values for name, values in settings.items() if name in EXPLORING}
    for name, values in settings.items():
        if len(values) != agents.n:
            raise ValueError(f"{name} needs a value for each of the {agents.n} rows, and has {len(values)}")
        if name == "learning_rate":
            for (value,), rows in _rows_by_value([values]).items():
                agents["_learning_rate"].put_struct(rows, Rate(name, value, 0, 1))
        elif isinstance(template, ControlAgent) and name == template._explorer.parameter not in template._keywords:
            for (value,), rows in _rows_by_value([values]).items():
                agents["_explorer"].put_struct(rows, template._explorer.with_schedule(value))
        elif not varies_by_row(type(template), name, values):
            raise ValueError(f"The rows of one batch of {type(template).__name__} cannot differ in {name}")
        elif name not in exploring:
            _set_numbers(agents, name, values)
    for values, rows in _rows_by_value([*exploring.values()]).items():
        lone = copy.copy(template)
        for name, value in zip(exploring, values, strict=True):
            setattr(lone, name, value)
        agents["_explorer"].put_struct(rows, lone._explorer)
