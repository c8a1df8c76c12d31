"""Logs, which have one row for each step that was taken: reading one, and counting it into a model."""

from __future__ import annotations

import difflib
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.checks import checked_number
from gym_tdmc.mdp.columns import Start, check_model_size
from gym_tdmc.mdp.csv_labels import labelled_start, number_labels, whole_number
from gym_tdmc.mdp.csv_reader import MODEL, model_in, number_states
from gym_tdmc.mdp.log_labels import Numbering, numbered, read_masks
from gym_tdmc.mdp.outcomes import SUM_TOLERANCE, M
from gym_tdmc.mdp.sheet import Cells, Columns, Sheet, open_sheet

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


class DeadEndWarning(UserWarning):
    """A log has an episode that was cut in a state that it never shows being left."""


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


def _refuse_a_model(sheet: Sheet, log: Log) -> None:
    """Where a table could be of either kind, a model whose probabilities have another heading must not be counted."""
    pairs = np.unique(log.states * log.action_numbering.size + log.actions, return_inverse=True)[1]
    for heading in [heading for heading in sheet.headings if heading and heading not in _SPELLINGS]:
        try:
            chances = sheet.numbers(heading)[0]
        except ValueError:
            chances = np.ones(len(sheet))
        sums_to_one = (chances < 1).any() and np.abs(np.bincount(pairs, chances) - 1).max() < 0.05
        if sums_to_one or heading in ("p", "prob") or difflib.get_close_matches(heading, ["probability"], 1, 0.8):
            raise ValueError(
                f"the column {heading!r} looks like a model's probabilities. For a model, name the columns "
                f"{', '.join(MODEL.required)}. In a log, the logger's chance of its action is action_probability."
            )


def _starts(log: Log) -> dict[int, float]:
    """The shares of the episodes that begin in each state. Rows in no order show only where the first one did."""
    ended = (log.terminated | log.truncated)[:-1]
    joined = (log.next_states[:-1] == log.states[1:])[~ended]
    in_order = 2 * joined.sum() >= len(joined) and (log.counts == 1).all()
    states, counts = np.unique(log.states[np.r_[True, ended & in_order]], return_counts=True)
    return dict(zip(states.tolist(), (counts / counts.sum()).tolist(), strict=True))


def count_log(make: Callable[..., M], log: Log, start: Start | None, dead_end_reward: float | None) -> M:
    """The model under which the log is likeliest. Each outcome pays the mean of the rewards that it was seen to."""
    states, actions = log.state_numbering, log.action_numbering
    check_model_size(states.size, actions.size, 0)
    pairs = log.states * actions.size + log.actions
    tries = np.bincount(pairs, log.counts, states.size * actions.size).astype(np.int64).reshape(states.size, -1)
    keys = (pairs * states.size + log.next_states) * 2 + log.terminated
    _, rows, outcomes = np.unique(keys, return_index=True, return_inverse=True)
    counts = np.bincount(outcomes, log.counts)
    # Measured from one of them, the mean of equal rewards is exactly that reward.
    rewards = (
        log.rewards[rows] + np.bincount(outcomes, log.counts * (log.rewards - log.rewards[rows][outcomes])) / counts
    )

    is_known = tries.sum(axis=1) > 0
    is_known[log.next_states[log.terminated]] = True
    dead_ends = ~is_known[log.next_states[rows]]
    if dead_end_reward is not None:
        rewards[dead_ends] += checked_number("dead_end_reward", dead_end_reward, float)
    if start is None:
        start = _starts(log)
    elif states.space is None:
        start = labelled_start(start, states.names)
    columns = log.states[rows], log.actions[rows], log.next_states[rows], counts / tries.flat[pairs[rows]], rewards
    mdp = make(
        *columns,
        log.terminated[rows],
        start=start,
        n_states=states.size,
        n_actions=actions.size,
        state_names=states.names,
        action_names=actions.names,
        state_space=states.space,
        action_space=actions.space,
    )
    if dead_end_reward is None and dead_ends.any():
        unknown = np.unique(log.next_states[rows][dead_ends])
        warnings.warn(
            f"The log never shows what follows {len(unknown):,} of its states, such as {mdp.state_label(unknown[0])}, "
            "where an episode was cut. The model ends there, as if nothing more were won or lost. "
            "Say what such a state is worth with dead_end_reward.",
            DeadEndWarning,
            stacklevel=3,
        )
    return replace(mdp, tries=tries)


def read_model_or_log(make: Callable[..., M], path: Any, start: Start | None, dead_end_reward: float | None) -> M:
    """A file with a column `probability` is a model, and one without is a log."""
    stand_ins = {key: column for key, column in LOG.stand_ins.items() if column != "action_probability"}
    with open_sheet(path, MODEL, replace(LOG, stand_ins=stand_ins)) as sheet:
        if sheet.columns is MODEL:
            if dead_end_reward is not None:
                raise ValueError("dead_end_reward is for a log, and this is a model. Leave it out.")
            return model_in(sheet, make, start)
        log = read_log(sheet, Numbering(), Numbering())
        _refuse_a_model(sheet, log)
        return count_log(make, log, start, dead_end_reward)
