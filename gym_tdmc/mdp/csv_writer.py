"""Writing a model as a CSV that reads back as exactly the same model."""

from __future__ import annotations

import csv
import os
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.mdp.csv_labels import find_lookalikes, number_labels
from gym_tdmc.mdp.csv_reader import COLUMNS
from gym_tdmc.mdp.outcomes import Outcomes
from gym_tdmc.text import csv_text

_ROWS_AT_A_TIME = 100_000


def write_csv(mdp: Outcomes, path: str | os.PathLike[str]) -> None:
    if left_out := _left_out(mdp):
        warnings.warn(
            f"A CSV has no place for {' or for '.join(left_out.values())}. After reading {path}, "
            f"`dataclasses.replace(model, {', '.join(f'{field}=...' for field in left_out)})` puts that back.",
            stacklevel=3,
        )
    states, actions = np.divmod(mdp.outcome_pairs(), mdp.n_actions)
    state_cells = _cells(mdp.state_names, mdp.n_states)
    action_cells = _cells(mdp.action_names, mdp.n_actions)
    list_states = (
        mdp.start[states[0]] != 1
        or np.count_nonzero(mdp.start) != 1
        or "-1" in state_cells  # without a row of its own, it could be taken for no state
        or not _reads_back(state_cells, np.append(states, mdp.next_states), mdp.state_names)
    )
    # The byte order mark is what makes Excel read names beyond ASCII as UTF-8.
    names = (*(mdp.state_names or ()), *(mdp.action_names or ()))
    encoding = "utf-8" if all(map(str.isascii, names)) else "utf-8-sig"
    with open(path, "w", encoding=encoding, newline="") as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS if list_states else COLUMNS[:-1])
        padding = [""] if list_states else []
        if list_states:
            starts = zip(state_cells, mdp.start.tolist(), strict=True)
            writer.writerows([cell, "", "", "", "", "", probability] for cell, probability in starts)
        if not _reads_back(action_cells, actions, mdp.action_names):
            writer.writerows(["", cell, "", "", "", "", *padding] for cell in action_cells)
        labels = (state_cells[states], action_cells[actions], state_cells[mdp.next_states])
        columns = (*labels, mdp.probabilities, mdp.rewards, mdp.terminated.astype(np.int8))
        for first in range(0, len(states), _ROWS_AT_A_TIME):
            block = [column[first : first + _ROWS_AT_A_TIME].tolist() for column in columns]
            writer.writerows([*row, *padding] for row in zip(*block, strict=True))


def _left_out(mdp: Outcomes) -> dict[str, str]:
    """The fields that the model uses and a file cannot hold, each in words."""
    fields = {
        "grid": (mdp.grid, "a map, so the model will not be drawn as a grid"),
        "state_space": (not mdp.state_indexer.is_plain, "a space of states, which are written by their numbers"),
        "action_space": (not mdp.action_indexer.is_plain, "a space of actions, which are written by their numbers"),
        "masked": (mdp.masked, "the outcomes of actions that are not offered"),
        "tries": (mdp.tries is not None, "the number of tries that each action rests on"),
        "lost_probability": (mdp.lost_probability, "the probability that was lost"),
    }
    return {name: words for name, (is_used, words) in fields.items() if is_used}


def _cells(names: tuple[str, ...] | None, count: int) -> NDArray[Any]:
    if names is None:
        return np.array(list(map(str, range(count))), dtype=object)
    cells = list(map(csv_text, names))
    if number_labels(cells)[1] != names or find_lookalikes(cells):
        # A reader would sort these names as numbers, or suspect a typing error, unless they are marked as text.
        cells = [f"'{name}" for name in names]
    return np.array(cells, dtype=object)


def _reads_back(cells: NDArray[Any], used: NDArray[Any], names: tuple[str, ...] | None) -> bool:
    """Whether the rows of outcomes alone tell a reader every label and its index."""
    first_uses = np.sort(np.unique(used, return_index=True)[1])
    in_order_of_use = used[first_uses].tolist()
    if len(first_uses) < len(cells):
        return False
    return names is None or number_labels(cells[in_order_of_use].tolist()) == (in_order_of_use, names)
