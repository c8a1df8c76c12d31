"""Reading a log, which has one row for each step that was taken. docs/logs.md describes the columns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.mdp.csv_labels import number_labels, whole_number
from gym_tdmc.mdp.csv_reader import number_states
from gym_tdmc.mdp.log_labels import Numbering, numbered, read_masks
from gym_tdmc.mdp.outcomes import SUM_TOLERANCE
from gym_tdmc.mdp.sheet import Cells, Columns, Sheet

_SPELLINGS = {
    "state": "s obs observation states observations idstatefrom",
    "action": "a actions idaction",
    "reward": "r rewards",
    "next_state": "sp s2 snext nexts statep newstate nextobs nextobservation nextstates nextobservations idstateto",
    "terminated": "terminal terminals terminations",
    "truncated": "timeout timeouts truncations",
    "done": "dones",
    "episode": "episodeid",
    "action_probability": "probability prob actionprob propensity behaviourprobability behaviorprobability",
    "action_mask": "actionmasks",
    "next_action_mask": "nextactionmasks",
    "next_action": "ap a2 actionp",
    "count": "counts",
}
LOG = Columns(
    "a log",
    required=[*_SPELLINGS][:4],
    optional=[*_SPELLINGS][4:],
    stand_ins={key: column for column, keys in _SPELLINGS.items() for key in keys.split()},
    often_misspelt=("terminated", "truncated"),
    advice="Name the columns state, action, reward and next_state. Load any format but CSV as a data frame.",
)


@dataclass(frozen=True)
class Log:
    """The columns of a log, with states and actions by their numbers, and each episode's rows together."""

    states: NDArray[np.int64]
    actions: NDArray[np.int64]
    rewards: NDArray[np.float64]
    next_states: NDArray[np.int64]
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    """Where the log says that an episode was cut. A mere gap between rows is not marked."""
    counts: NDArray[np.int64]
    """How many steps each row stands for."""
    state_numbering: Numbering
    action_numbering: Numbering


class Choosing(NamedTuple):
    """What a log says of how its actions were chosen. A model has no use for it, and a rule may."""

    probabilities: NDArray[np.float64] | None
    next_actions: NDArray[np.int64]
    masks: NDArray[np.bool_] | None
    next_masks: NDArray[np.bool_] | None


def _gather_episodes(sheet: Sheet, ended: NDArray[np.bool_]) -> NDArray[np.int64]:
    """The order of rows that puts each episode's together, as it is not in the log of a vector environment.

    A label that comes again after its episode has ended is another episode's.
    """
    labels = sheet.cells("episode")[0].codes
    by_label = np.argsort(labels, kind="stable")
    begins = np.r_[True, (np.diff(labels[by_label]) != 0) | ended[by_label][:-1]]
    first_rows = np.empty(len(labels), np.int64)
    first_rows[by_label] = by_label[begins][np.cumsum(begins) - 1]
    return np.argsort(first_rows, kind="stable")


def _endings(sheet: Sheet) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which rows are terminated and which truncated. `done` is either, and is the first unless the log says not."""
    terminated, truncated, done = map(sheet.flags, ("terminated", "truncated", "done"))
    terminated = terminated if "terminated" in sheet else done & ~truncated
    if "episode" in sheet:
        order = _gather_episodes(sheet, terminated | truncated | done)
        sheet.keep(order)
        terminated, truncated, done = terminated[order], truncated[order], done[order]
        done |= np.append(np.diff(sheet.cells("episode")[0].codes) != 0, False)
    return terminated, (truncated | done) & ~terminated


def _without_no_state(successor: Cells, terminated: NDArray[np.bool_], numbering: Numbering) -> Cells:
    """The next states, with none where a terminated row leads to a -1 that is no state."""
    is_a_state = "-1" in (numbering.names or ()) or (numbering.indexer is not None and numbering.indexer.lows[0] < 0)
    nowhere = successor.spread([whole_number(text) == -1 and not is_a_state for text in successor.texts], False)
    return Cells(np.where(nowhere & terminated, -1, successor.codes), successor.texts)


def read_log(sheet: Sheet, states: Numbering, actions: Numbering, known: Any = False) -> Log:
    """Labels that a `Numbering` has no space for are numbered as in a model's CSV.

    In a log that marks no endings, a state that is never left is terminal, unless it is `known` not to be.
    """
    if not len(sheet):
        raise ValueError("there are no rows under the header. Write one row per step.")
    terminated, truncated = _endings(sheet)
    (state, successor), (action,) = sheet.cells("state", "next_state"), sheet.cells("action")
    for column, empty in (("state", state.codes < 0), ("action", action.codes < 0)):
        sheet.refuse(empty, lambda _, c=column: f"the {c} is empty. Fill it in, or delete the row.")  # type: ignore[misc]
    sheet.refuse(
        (successor.codes < 0) & ~terminated,
        lambda _: "the next_state is empty. Only a terminated row may leave it out.",
    )
    if states.indexer is None:
        sources, targets, size, names = number_states(sheet, state, successor, terminated)
        states = Numbering.counted(size, names)
    else:
        successor = _without_no_state(successor, terminated, states)
        sources, targets = numbered(sheet, states, {"state": state, "next_state": successor})
    if actions.indexer is None:
        sheet.refuse_lookalikes("action", action)
        indices, names = number_labels(action.texts)
        taken, actions = action.spread(indices, -1), Numbering.counted(max(indices) + 1, names)
    else:
        (taken,) = numbered(sheet, actions, {"action": action})
    targets = np.where(targets < 0, sources, targets)
    if "terminated" not in sheet and "done" not in sheet:
        is_left = (np.bincount(sources, minlength=states.size) > 0) | known
        terminated = ~is_left[targets] & ~sheet.flags("truncated")
    rewards, counts = sheet.numbers("reward")[0], np.ones(len(sheet))
    if "count" in sheet:
        (counts,) = sheet.numbers("count")
        is_count = (counts >= 1) & (counts < 2**40) & (counts % 1 == 0)
        sheet.refuse(~is_count, lambda row: f"the count is {counts[row]:g}. Give a whole number from 1, or no row.")
    ends = terminated, truncated & ~terminated
    return Log(sources, taken, rewards, targets, *ends, counts.astype(np.int64), states, actions)


def read_choosing(sheet: Sheet, log: Log, with_masks: bool) -> Choosing:
    probabilities, actions = None, log.action_numbering
    if "action_probability" in sheet:
        chances = probabilities = sheet.numbers("action_probability")[0]
        sheet.refuse(
            (chances <= 0) | (chances > 1 + SUM_TOLERANCE),
            lambda row: f"the action's probability is {chances[row]:g}. It was taken, so give one above 0, up to 1.",
        )
    columns = dict(zip(("action", "next_action"), sheet.cells("action", "next_action"), strict=True))
    columns["next_action"].codes[log.terminated] = -1
    next_actions = numbered(sheet, actions, columns)[1]
    masks, next_masks = (
        read_masks(sheet, column, actions.size) if with_masks and column in sheet else None
        for column in ("action_mask", "next_action_mask")
    )
    if masks is not None:
        forbidden = masks.any(axis=1) & ~masks[np.arange(len(masks)), log.actions]
        sheet.refuse(forbidden, lambda _: "the action_mask does not offer the action that was taken. Correct either.")
    return Choosing(probabilities, next_actions, masks, next_masks)
