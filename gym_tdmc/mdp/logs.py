"""Counting a log into a model."""

from __future__ import annotations

import difflib
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gym_tdmc.checks import checked_number
from gym_tdmc.mdp.columns import Start, check_model_size
from gym_tdmc.mdp.csv_labels import labelled_start
from gym_tdmc.mdp.csv_reader import MODEL, model_in
from gym_tdmc.mdp.log_labels import Numbering
from gym_tdmc.mdp.log_reader import LOG, Log, read_log
from gym_tdmc.mdp.outcomes import M
from gym_tdmc.mdp.sheet import Sheet, open_sheet


class DeadEndWarning(UserWarning):
    """A log has an episode that was cut in a state that it never shows being left."""


def _refuse_a_model(sheet: Sheet, log: Log) -> None:
    """Where a table could be of either kind, a model whose probabilities have another heading must not be counted."""
    pairs = np.unique(log.states * log.action_numbering.size + log.actions, return_inverse=True)[1]
    for heading in [heading for heading in sheet.headings if heading and heading not in (*LOG.required, *LOG.optional)]:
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
    import pandas as pd

    states, actions = log.state_numbering, log.action_numbering
    check_model_size(states.size, actions.size, 0)
    pairs = log.states * actions.size + log.actions
    tries = np.bincount(pairs, log.counts, states.size * actions.size).astype(np.int64).reshape(states.size, -1)
    keys = (pairs * states.size + log.next_states) * 2 + log.terminated
    outcomes, distinct = pd.factorize(keys, sort=True)
    rows = np.empty(len(distinct), np.int64)
    rows[outcomes] = np.arange(len(keys))  # any one row of each outcome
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
