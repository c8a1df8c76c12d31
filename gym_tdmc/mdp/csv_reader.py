"""Reading a model from a CSV with one row per outcome. docs/models.md describes the format."""

from __future__ import annotations

import os
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.mdp.columns import Start
from gym_tdmc.mdp.csv_labels import labelled_start, number_labels, whole_number
from gym_tdmc.mdp.outcomes import SUM_TOLERANCE, M, PairError
from gym_tdmc.mdp.sheet import FLAGS, Cells, Columns, Sheet, open_sheet

REQUIRED = ("state", "action", "next_state", "probability", "reward")
COLUMNS = (*REQUIRED, "terminated", "start")
MODEL = Columns(
    "a model",
    REQUIRED,
    ("terminated", "start"),
    # Other columns are ignored, so the usual synonyms of an optional one have to be known, or it would be lost.
    synonyms={"done": "terminated", "terminal": "terminated"},
    stand_ins={"idstatefrom": "state", "idaction": "action", "idstateto": "next_state"},
    often_misspelt=("terminated",),
    advice=(
        "A format other than CSV, such as .mdp, .npz or .xlsx, is not read. Write the model as a CSV with the columns "
        f"{', '.join(REQUIRED)}, or load its arrays yourself and pass them to TabularMDP.from_arrays."
    ),
)


def read_csv(make: Callable[..., M], path: str | os.PathLike[str], start: Start | None, version: int = 2) -> M:
    """Version 1 numbers the states and actions as the agents that release 0.1.0 stored have them."""
    with open_sheet(path, MODEL) as sheet:
        return model_in(sheet, make, start, version)


def model_in(sheet: Sheet, make: Callable[..., M], start: Start | None, version: int = 2) -> M:
    (state, successor), (action,) = sheet.cells("state", "next_state"), sheet.cells("action")
    if version == 1:
        state, successor, action = map(_minus_signs_as_text, (state, successor, action))
    outcomes = _rows_of_outcomes(sheet, state, action, successor)
    ends = sheet.flags("terminated")
    states, next_states, n_states, state_names = number_states(sheet, state, successor, ends & (version > 1), outcomes)
    of_action, action_names = number_labels(action.texts)
    if action_names is not None:
        sheet.refuse_lookalikes("action", action, among=outcomes)
    actions, n_actions = action.spread(of_action, -1), max(of_action) + 1
    start = (start is None and _start_column(sheet, states)) or labelled_start(start, state_names)

    sheet.keep(outcomes)
    states, actions, next_states, ends = states[outcomes], actions[outcomes], next_states[outcomes], ends[outcomes]
    probabilities, rewards = sheet.numbers("probability", "reward")
    sizes = {"n_states": n_states, "n_actions": n_actions, "state_names": state_names, "action_names": action_names}
    try:
        return make(states, actions, next_states, probabilities, rewards, ends, start=start, **sizes)
    except PairError as error:
        faulty = states * n_actions + actions == error.pair
        sheet.keep(faulty)
        _refuse_several_models(sheet, probabilities[faulty])
        listed = ", ".join(map(str, sheet.lines(slice(8)))) + (", ..." if len(sheet) > 8 else "")
        hint = " If this is a log of steps, name that column action_probability." * bool(
            probabilities[faulty].sum() > 1.1
        )
        raise ValueError(f"{'lines' if len(sheet) > 1 else 'line'} {listed}: {error}{hint}") from None


def _minus_signs_as_text(cells: Cells) -> Cells:
    """In version 1 a label with a typeset minus sign was a name, which an apostrophe says today."""
    texts = [f"'{c.strip()}" if "\N{MINUS SIGN}" in c and whole_number(c) is not None else c for c in cells.texts]
    return Cells(cells.codes, texts)


def _rows_of_outcomes(sheet: Sheet, state: Cells, action: Cells, successor: Cells) -> NDArray[np.bool_]:
    """Any other row has only a state and its start, or only an action, which fixes that action's place in the order."""
    has_state, has_action, has_next = state.codes >= 0, action.codes >= 0, successor.codes >= 0
    outcomes = has_state & has_action & has_next
    if not outcomes.all():
        bare = ~np.any([has_next, *map(sheet.filled, ("probability", "reward", "terminated"))], axis=0)
        listing = bare & (has_state != has_action) & (has_state == sheet.filled("start"))
        missing = np.select([~has_state, ~has_action], ["state", "action"], "next_state")
        sheet.refuse(
            ~outcomes & ~listing,
            lambda row: f"the {missing[row]} is empty. Fill it in, or delete the row if it is a note.",
        )
    if not outcomes.any():
        raise ValueError("there are no rows under the header. Write one row per outcome.")
    return outcomes


def number_states(
    sheet: Sheet, state: Cells, successor: Cells, ends: NDArray[np.bool_], among: NDArray[np.bool_] | bool = True
) -> tuple[NDArray[np.int64], NDArray[np.int64], int, tuple[str, ...] | None]:
    """The number of each row's state and next state, how many states there are, and their names.

    -1 is no state if it is only ever where a terminated row leads, and no state is numbered lower.
    """
    leads = np.array([whole_number(text) or 0 for text in successor.texts], np.int64)
    nowhere = leads == -1
    if nowhere.any():
        is_a_state = leads.min() < -1 or any((whole_number(text) or 0) < 0 for text in state.texts)
        nowhere &= not is_a_state and ends[successor.spread(nowhere, False)].all()
    entered = [text for text, is_none in zip(successor.texts, nowhere.tolist(), strict=True) if not is_none]
    indices, names = number_labels([*state.texts, *entered])
    if names is not None:
        sheet.refuse_lookalikes("state", state, successor, among=among)
    of_next = np.full(len(nowhere), -1)
    of_next[~nowhere] = indices[len(state.texts) :]
    return state.spread(indices[: len(state.texts)], -1), successor.spread(of_next, -1), max(indices) + 1, names


def _start_column(sheet: Sheet, states: NDArray[np.int64]) -> dict[int, float]:
    (chances,) = sheet.numbers("start", allow_empty=True, words=FLAGS)
    start: dict[int, float] = {}
    rows = np.flatnonzero(chances == chances)
    for row, state, chance in zip(rows.tolist(), states[rows].tolist(), chances[rows].tolist(), strict=True):
        if (earlier := start.setdefault(state, chance)) != chance:
            raise ValueError(
                f"{sheet.place(row)}: the start is {chance:g}, but {earlier:g} on an earlier row of the same state. "
                "Give each state one start probability."
            )
    return start


def _refuse_several_models(sheet: Sheet, chances: NDArray[np.float64]) -> None:
    """Name the column, if there is one, that splits the rows of one pair into whole distributions."""
    for heading in [heading for heading in sheet.headings if heading and heading not in COLUMNS]:
        sums = np.bincount(np.unique(sheet.cells(heading)[0].codes, return_inverse=True)[1], chances)
        if len(sums) > 1 and np.abs(sums - 1).max() <= SUM_TOLERANCE:
            raise ValueError(
                f"the column {heading} tells several models apart: from {sheet.place(0)}, one state and action "
                f"has {len(sums)} distributions. Keep only the rows with one value of {heading}."
            )
