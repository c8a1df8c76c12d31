"""The points of a sweep: every combination of some values, or a random sample of them."""

import math
import random
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from gym_tdmc.checks import checked_number
from tdmc_agents.run import rivals_of
from tdmc_agents.storage.parsing import label

MOST_POINTS = 1_000_000


def checked_axes(grid: Mapping[str, Iterable[Any]], fixed: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The values to try under each name, none of which is also `fixed`."""
    if not isinstance(grid, Mapping):
        raise TypeError(f"A grid maps names to lists of values, as in {{'gamma': [0.9, 0.99]}}, and is not {grid!r}")
    axes = {}
    for name, given in grid.items():
        if name in fixed:
            raise ValueError(f"{name} is both fixed and in the grid. Remove one of the two.")
        for rival in rivals_of([name]):
            if fixed.get(rival) is not None:
                raise ValueError(f"{rival} is fixed, which contradicts {name} in the grid. Remove one of the two.")
        if isinstance(given, str | Mapping | set) or not np.iterable(given) or not (values := list(given)):
            raise ValueError(f"The grid needs a list of one or more values for {name}, not {given!r}")
        if len(set(map(label, values))) < len(values):
            raise ValueError(
                f"The grid's values for {name} repeat: {label(values)}. Give each once or, if that list is one value, "
                "put it in a list."
            )
        axes[name] = [value.item() if isinstance(value, np.generic) else value for value in values]
    return axes


def grid_points(axes: Mapping[str, list[Any]], sample: int | None = None, seed: int = 0) -> list[dict[str, Any]]:
    """Every combination, or `sample` of them, in row-major order. A larger sample contains a smaller one."""
    total = math.prod(map(len, axes.values()))
    count = total if sample is None else min(checked_number("sample", sample, int, 1), total)
    if count > MOST_POINTS:
        raise ValueError(f"The grid has {count:,} points. Try a sample of at most {MOST_POINTS:,} of them.")
    # Python's integers and its generator have no upper limit, and the size of a grid has none either.
    chosen, rng = (
        set(range(total) if count == total else ()),
        random.Random(checked_number("sample_seed", seed, int, 0)),
    )
    while len(chosen) < count:
        chosen.add(rng.randrange(total))
    points = []
    for index in sorted(chosen):
        point = {}
        for name in reversed(list(axes)):
            index, position = divmod(index, len(axes[name]))
            point[name] = axes[name][position]
        points.append({name: point[name] for name in axes})
    return points
