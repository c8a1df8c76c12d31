"""The frame that `policy_table` returns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.checks import checked_number
from gym_tdmc.spaces import Indexer
from tdmc_agents.readout.choices import Choices
from tdmc_agents.readout.coordinates import Coordinates, headings, keyed_names

if TYPE_CHECKING:
    import pandas as pd

STATUSES = ("live", "terminal", "unreachable", "unvisited", "masked")


def _objects(items: list[Any]) -> NDArray[Any]:
    """An array with one entry for each item, even where the items are arrays or tuples."""
    return np.fromiter(items, object, len(items))


def _elements(indexer: Indexer) -> Any:
    """Every element of a space, as the environment gives or takes it."""
    if indexer.space.shape == ():
        return np.arange(indexer.size) + indexer.lows[0]
    return _objects([indexer.element(number) for number in range(indexer.size)])


def _index(coordinates: Coordinates, taken: Any) -> pd.Index:
    import pandas as pd

    space, grid = coordinates.observations, coordinates.mdp and coordinates.mdp.grid
    levels: list[Any] = [range(low, low + size) for low, size in zip(space.lows, space.shape, strict=True)]
    names = headings(coordinates.dimension_names, "state", taken)
    if grid:
        levels, names = [range(grid.rows), range(grid.columns)], ["row", "column"]
    elif coordinates.state_names:
        levels, names = [coordinates.state_names], ["state"]
    elif coordinates.edges:
        levels = [pd.IntervalIndex.from_breaks([-np.inf, *edges, np.inf], "left") for edges in coordinates.edges]
    if len(levels) == 1:
        return pd.Index(levels[0], name=names[0])
    return pd.MultiIndex(levels, np.indices(tuple(map(len, levels))).reshape(len(levels), -1), names=names)


def _action_columns(coordinates: Coordinates, choices: Choices, blank: NDArray[np.bool_]) -> dict[str, Any]:
    import pandas as pd

    space, names, actions = coordinates.actions, coordinates.action_names, choices.actions
    digits = [
        pd.arrays.IntegerArray(digit.astype(np.int64) + low, blank.copy())
        for digit, low in zip(np.unravel_index(actions, space.shape), space.lows, strict=True)
    ]
    elements = _elements(space)
    columns: dict[str, Any] = {"action": digits[0]}
    if space.space.shape != ():
        columns["action"] = np.where(blank, _objects([None]), elements[actions])
        parts = enumerate(zip(keyed_names(space), digits, strict=True))
        columns |= {f"action_{name or i}": digit for i, (name, digit) in parts}
    if names:
        columns["action_name"] = pd.Categorical.from_codes(np.where(blank, -1, actions), pd.Index(names))
    return columns


def _ties(coordinates: Coordinates, choices: Choices, blank: NDArray[np.bool_]) -> NDArray[Any]:
    """For each state, a tuple of the other actions that are as good."""
    elements = coordinates.action_names or _elements(coordinates.actions).tolist()
    labels = [tuple(each.ravel().tolist()) if isinstance(each, np.ndarray) else each for each in elements]
    others = choices.best & (choices.actions[:, None] != np.arange(len(labels))) & ~blank[:, None]
    packed = np.ascontiguousarray(np.packbits(others, axis=1))
    _, firsts, kinds = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True)
    return _objects([tuple(labels[action] for action in np.flatnonzero(others[state])) for state in firsts])[kinds]


def policy_frame(coordinates: Coordinates, choices: Choices, q_values: bool) -> pd.DataFrame:
    """A row for each state, in the order of their numbers. `docs/agents.md` describes the columns."""
    import pandas as pd

    mdp, counts, rows = coordinates.mdp, choices.visit_counts, np.arange(coordinates.observations.size)
    nowhere = np.zeros(len(rows), bool)
    visited = nowhere if counts is None else counts.any(axis=1)
    terminal, unreachable = (flags & ~visited for flags in coordinates.standing)
    untaught = nowhere if choices.untaught is None else choices.untaught
    idle = terminal if mdp is None else terminal | (mdp.terminal & ~visited)
    blank = idle | (untaught if choices.probabilities is None else nowhere)
    unvisited = untaught if counts is None or choices.error is not None else ~visited
    masked = nowhere if mdp is None else ~mdp.available[rows, choices.actions]

    columns = _action_columns(coordinates, choices, blank)
    if choices.probabilities is not None:
        columns["probability"] = np.where(blank, np.nan, choices.probabilities[rows, choices.actions])
    values: Any = choices.values
    columns["value"] = np.select([terminal, idle | untaught], [0.0, np.nan], values)
    columns["tied_with"] = _ties(coordinates, choices, blank)
    if counts is not None:
        columns |= {"visits": counts.sum(axis=1), "tries": np.where(blank, 0, counts[rows, choices.actions])}
    status = np.select([terminal, unreachable, unvisited, masked], [1, 2, 3, 4])
    columns["status"] = pd.Categorical.from_codes(status, pd.Index(STATUSES))
    if mdp is not None and (mdp.grid or mdp.state_names):
        columns["observation"] = _elements(coordinates.observations)
    if checked_number("q_values", q_values, bool):
        if choices.q_table is None:
            raise ValueError("A prediction agent has no action values. Leave out q_values.")
        table = np.where(choices.offered & ~blank[:, None], choices.q_table, np.nan)
        columns |= {f"q[{coordinates.action_label(action)}]": column for action, column in enumerate(table.T)}
    return pd.DataFrame(columns, _index(coordinates, columns))
