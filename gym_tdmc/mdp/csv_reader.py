"""Reading a model from a CSV with one row per outcome. docs/models.md describes the format."""

from __future__ import annotations

import csv
import difflib
import os
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.mdp.columns import Start
from gym_tdmc.mdp.csv_labels import find_lookalikes, number_labels, whole_number
from gym_tdmc.mdp.csv_numbers import NumberReader
from gym_tdmc.mdp.outcomes import SUM_TOLERANCE, M, PairError
from gym_tdmc.text import from_csv_text

REQUIRED = ("state", "action", "next_state", "probability", "reward")
COLUMNS = (*REQUIRED, "terminated", "start")

# Other columns are ignored, so the usual synonyms of an optional one have to be known or its content would be lost.
_HEADINGS = {column.replace("_", ""): column for column in COLUMNS} | {"done": "terminated", "terminal": "terminated"}
_ID_HEADINGS = {"idstatefrom": "state", "idaction": "action", "idstateto": "next_state"}
"""Each stands for a column only in a file that lacks it. Beside that column, it is a note."""
_OTHER_FORMATS = (
    "A format other than CSV, such as .mdp, .npz or .xlsx, is not read. Write the model as a CSV with the columns "
    f"{', '.join(REQUIRED)}, or load its arrays yourself and pass them to TabularMDP.from_arrays."
)
_FLAGS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(("false", "f", "no", "n", "0", ""), False)


def read_csv(make: Callable[..., M], path: str | os.PathLike[str], start: Start | None, version: int = 2) -> M:
    """Version 1 numbers the states and actions as the agents that release 0.1.0 stored have them."""
    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            return (_SheetOfVersion1 if version == 1 else _Sheet)(file).model(make, start)
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path} is not UTF-8 text ({error.reason}). Save it as 'CSV UTF-8'. {_OTHER_FORMATS}"
        ) from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None


class _Sheet:
    """The cells of a file, kept as compact columns so that millions of rows fit in memory."""

    def __init__(self, file: TextIO) -> None:
        self.file = file
        delimiter, header_line, headings = _find_header(file)
        # Each distinct cell gets a code when it is first seen. What the codes mean is decided once all are known.
        self.state_codes: dict[str, int] = defaultdict(count().__next__)
        self.action_codes: dict[str, int] = defaultdict(count().__next__)
        self.next_codes: dict[str, int] = defaultdict(count().__next__)
        self.lines, self.states, self.actions, self.next_states = (array("q") for _ in range(4))
        self.terminated = array("b")
        self.numbers = NumberReader(delimiter)
        self.starts = NumberReader(delimiter)
        self.start_cells: list[tuple[int, int]] = []
        for line, cells in _rows(file, delimiter, header_line, headings, COLUMNS):
            self._add(line, *cells)

    def _add(
        self, line: int, state: str, action: str, next_state: str, probability: str, reward: str, end: str, start: str
    ) -> None:
        has_state, has_action = bool(state.strip()), bool(action.strip())
        if has_state and (start := start.strip()):
            self.starts.add(str(int(_FLAGS[start.lower()])) if start.lower() in _FLAGS else start, line, "start")
            self.start_cells.append((line, self.state_codes[state]))
        if has_state and has_action and next_state.strip():
            self.lines.append(line)
            self.states.append(self.state_codes[state])
            self.actions.append(self.action_codes[action])
            self.next_states.append(self.next_codes[next_state])
            self.numbers.add(probability, line, "probability")
            self.numbers.add(reward, line, "reward")
            self.terminated.append(_FLAGS[end] if end in _FLAGS else _flag(end, line))
            return
        no_outcome = not (next_state + probability + reward + end).strip()
        if no_outcome and has_action and not has_state and not start.strip():
            self.action_codes[action]  # A row with only an action fixes that action's place in the order.
        elif not (no_outcome and has_state and start and not has_action):
            missing = "state" if not has_state else "action" if not has_action else "next_state"
            raise ValueError(f"line {line}: the {missing} is empty. Fill it in, or delete the row if it is a note.")

    def model(self, make: Callable[..., M], start: Start | None) -> M:
        if not self.lines:
            raise ValueError("there are no rows under the header. Write one row per outcome.")
        nowhere = self._cells_for_no_state()
        successors = [cell for cell in self.next_codes if cell not in nowhere]
        indices, state_names = number_labels([*self.state_codes, *successors])
        of_state, of_next = np.array(indices[: len(self.state_codes)]), np.full(len(self.next_codes), -1)
        of_next[[self.next_codes[cell] for cell in successors]] = indices[len(self.state_codes) :]
        of_action, action_names = number_labels(list(self.action_codes))
        states, next_states = of_state[self.states], of_next[self.next_states]
        actions = np.array(of_action)[self.actions]
        n_states, n_actions = max(indices) + 1, max(of_action) + 1
        if state_names is not None:
            self._refuse_lookalikes("state", (self.state_codes, self.states), (self.next_codes, self.next_states))
        if action_names is not None:
            self._refuse_lookalikes("action", (self.action_codes, self.actions))
        if start is None and self.start_cells:
            start = self._start(of_state)
        elif isinstance(start, Mapping):
            start = {_as_labelled(state, state_names): probability for state, probability in start.items()}
        else:
            start = _as_labelled(start, state_names)
        probabilities, rewards = self.numbers.values().reshape(-1, 2).T
        try:
            return make(
                states,
                actions,
                next_states,
                probabilities,
                rewards,
                self.terminated,
                n_states=n_states,
                n_actions=n_actions,
                start=start,
                state_names=state_names,
                action_names=action_names,
            )
        except PairError as error:
            faulty = states * n_actions + actions == error.pair
            lines = np.array(self.lines)[faulty].tolist()
            self._refuse_several_models(dict(zip(lines, probabilities[faulty].tolist(), strict=True)))
            listed = ", ".join(map(str, lines[:8])) + (", ..." if len(lines) > 8 else "")
            raise ValueError(f"{'lines' if len(lines) > 1 else 'line'} {listed}: {error}") from None

    def _cells_for_no_state(self) -> set[str]:
        """The spellings of -1, if it is only ever where a terminated outcome leads, and no state is numbered lower."""
        cells = {cell for cell in self.next_codes if whole_number(cell) == -1}
        if not cells or any(
            (whole_number(cell) or 0) < 0 for cell in [*self.state_codes, *self.next_codes.keys() - cells]
        ):
            return set()
        entering = np.isin(self.next_states, [self.next_codes[cell] for cell in cells])
        return cells if np.array(self.terminated)[entering].all() else set()

    def _refuse_several_models(self, chances: dict[int, float]) -> None:
        """Name the column, if there is one, that splits a pair's lines into whole distributions."""
        if not self.file.seekable():
            return
        self.file.seek(0)
        delimiter, header_line, headings = _find_header(self.file)
        others = [heading for heading in headings if heading and heading not in COLUMNS]
        rows = [cells for line, cells in _rows(self.file, delimiter, header_line, headings, others) if line in chances]
        for heading, cells in zip(others, zip(*rows, strict=True), strict=True):
            sums = np.bincount(np.unique(cells, return_inverse=True)[1], list(chances.values()))
            if len(sums) > 1 and np.abs(sums - 1).max() <= SUM_TOLERANCE:
                raise ValueError(
                    f"the column {heading} tells several models apart: from line {min(chances)}, one state and action "
                    f"has {len(sums)} distributions. Keep only the rows with one value of {heading}."
                )

    def _refuse_lookalikes(self, kind: str, *columns: tuple[dict[str, int], array[int]]) -> None:
        """A new name is a new state or action, so `Home` for `home` would change the model without a word."""
        found = find_lookalikes([cell for codes, _ in columns for cell in codes])
        if found is None:
            return
        places = []
        for name in found:
            uses = np.zeros(len(self.lines), dtype=np.bool_)
            for codes, column in columns:
                uses |= np.isin(column, [code for cell, code in codes.items() if from_csv_text(cell) == name])
            places.append(f"{name!r} (line {self.lines[int(uses.argmax())]})" if uses.any() else repr(name))
        raise ValueError(
            f"{places[0]} and {places[1]} look like one {kind}. Spell them alike or, if they really differ, "
            "put an apostrophe before one of them."
        )

    def _start(self, of_state: NDArray[np.int64]) -> dict[int, float]:
        start: dict[int, float] = {}
        for (line, code), probability in zip(self.start_cells, self.starts.values().tolist(), strict=True):
            if (earlier := start.setdefault(int(of_state[code]), probability)) != probability:
                raise ValueError(
                    f"line {line}: the start is {probability:g}, but {earlier:g} on an earlier row of the same state. "
                    "Give each state one start probability."
                )
        return start


class _SheetOfVersion1(_Sheet):
    """-1 was always a state, and a label with a typeset minus sign was a name, which an apostrophe says today."""

    def _cells_for_no_state(self) -> set[str]:
        return set()

    def _add(self, line: int, *cells: str) -> None:
        labels = (f"'{c.strip()}" if "\N{MINUS SIGN}" in c and whole_number(c) is not None else c for c in cells[:3])
        super()._add(line, *labels, *cells[3:])


def _as_labelled(state: Any, names: tuple[str, ...] | None) -> Any:
    """In a file that numbers its states, `start=1` and `start="1"` both mean the state that the file calls 1."""
    if not isinstance(state, int | np.integer | str) or (number := whole_number(str(state))) is None:
        return state
    if names is None:
        return number
    return str(state) if any(whole_number(name) is not None for name in names) else state


def _flag(cell: str, line: int) -> bool:
    number = whole_number(cell)
    flag = _FLAGS.get(cell.strip().lower() if number is None else str(number))
    if flag is None:
        raise ValueError(f"line {line}: terminated is {cell.strip()!r}. Write TRUE, FALSE, 1 or 0.")
    return flag


def _find_header(file: TextIO) -> tuple[str, int, list[str]]:
    """The delimiter, the header's line and its headings. Whatever is above the header is a title."""
    nearest: tuple[int, list[str]] = (1, list(REQUIRED))
    for line, text in enumerate(file, start=1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
            keys = [re.sub(r"[\W_]", "", cell.casefold()) for cell in cells]
            known = _HEADINGS | {key: name for key, name in _ID_HEADINGS.items() if name.replace("_", "") not in keys}
            headings = [known.get(key, key) for key in keys]
            missing = [column for column in REQUIRED if column not in headings]
            if not missing:
                _check_headings(headings, line)
                return delimiter, line, headings
            if len(missing) < len(nearest[1]):
                nearest = line, missing
        if line == 100:
            break
    if len(nearest[1]) == len(REQUIRED):
        raise ValueError(f"no column of a model is named in its first lines. {_OTHER_FORMATS}")
    raise ValueError(
        f"line {nearest[0]}: the header has no column {', '.join(nearest[1])}. "
        f"Name the columns {', '.join(REQUIRED)} and, if you need it, terminated."
    )


def _check_headings(headings: list[str], line: int) -> None:
    for column in COLUMNS:
        if headings.count(column) > 1:
            raise ValueError(f"line {line}: there are {headings.count(column)} {column} columns. Keep one.")
    if "terminated" not in headings and (close := difflib.get_close_matches("terminated", headings, 1, 0.75)):
        raise ValueError(f"line {line}: the column {close[0]!r} looks like terminated. Name it so, or less alike.")


def _rows(
    file: TextIO, delimiter: str, header_line: int, headings: list[str], columns: Sequence[str]
) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with its line, as one cell for each of `columns`."""
    width = max(position for position, heading in enumerate(headings) if heading) + 1
    positions = [headings.index(column) if column in headings else width for column in columns]
    reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        line = header_line + reader.line_num
        if len(row) > width and "".join(row[width:]).strip():
            raise ValueError(
                f"line {line}: the row has {len(row)} cells and the header {width}. "
                f"Put quotes around any cell that contains {delimiter!r}."
            )
        if "".join(row).strip():
            row += [""] * (width + 1 - len(row))
            yield line, [row[position] for position in positions]
