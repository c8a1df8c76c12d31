"""Simulating in the data's own trials, with their blocks, states, offers, covariates and forced choices.

The data hold the reward of one option a trial, and a simulated subject may choose another. If it chooses as the person
did, it gets what the person got. Otherwise its reward comes from the first of these that there is:

    payoffs     columns that say what each option would have paid
    chances     columns that say how likely each option was to pay the higher of the two rewards
    borrowing   one of the `NEAREST` rewards that this person got from that option, in that state and block

Borrowing is an approximation, which is poor where an option's worth changes while the person is not choosing it.
A two-step trial has a common or a rare transition as the person's did, whichever first choice is made.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.compiler.native import Native
from gym_tdmc.envs.two_step import FIRST_END
from tdmc_agents.core.covariate import Covariate
from tdmc_agents.drivers.position import TRAINING
from tdmc_agents.drivers.recorded import Replays, playback_for
from tdmc_agents.drivers.rehearsal import OpenRecord, Rehearsal
from tdmc_agents.drivers.training import check_finite
from tdmc_agents.fitting.checks.staging import Stage, Steps, Subject, joined
from tdmc_agents.fitting.choices import Choices
from tdmc_agents.fitting.model import Model, task_for

NEAREST = 6
RECORDED = ("state", "action", "reward", "next_state", "terminated")
SOURCES = {
    "payoffs": "Simulated rewards are the payoffs that the data list.",
    "chances": "A choice that the person did not make is paid with the chance that the data list.",
    None: "A choice that the person did not make is paid as in their nearest trials of it, which is an approximation.",
}


class OwnTrials(Stage):
    """`env` is only for an agent that plans on its task's model."""

    like: Choices

    def __init__(self, like: Choices, payoffs: Sequence[str] | None, chances: Sequence[str] | None, env: Any) -> None:
        if like.task not in ("bandit", "two-step"):
            raise ValueError("These choices are not those of a bandit or a two-step task. Give their task with env=.")
        self.like, self.env, self.n_steps = like, env, int(np.ptp(like.spans, axis=1).max())
        self.columns = {name: like.steps[name].to_numpy() for name in (*RECORDED, "reset", "feedback", "scored")}
        self.is_two_step = like.task == "two-step"
        self.n_branches = 2 if self.is_two_step else 1
        self.branches = (np.arange(like.n_states) == 2).astype(np.int64) * self.is_two_step
        self.pays = self.columns["terminated"] & self.columns["feedback"]
        self.rewards = np.unique(self.columns["reward"][self.pays])
        self.kind = "payoffs" if payoffs else "chances" if chances else None
        self.listed = self._listed([*(payoffs or chances)]) if payoffs or chances else None  # type: ignore[misc]
        self.source = SOURCES[self.kind]

    def _listed(self, names: list[str]) -> NDArray[np.float64]:
        """By row, branch and action."""
        like, (state, action, reward) = self.like, (self.columns[name] for name in RECORDED[:3])
        if lacking := [name for name in names if name not in like.covariates]:
            raise ValueError(f"The choices have no column {lacking[0]!r}. Read them with covariates={names}.")
        if len(names) != self.n_branches * like.n_actions:
            order = "each second-stage option, the first state's first" if self.is_two_step else list(like.options)
            raise ValueError(f"{self.kind} needs a column for each option, in order, and not {names}: for {order}")
        listed = like.covariates[names].to_numpy(np.float64).reshape(len(state), self.n_branches, -1)
        chosen = listed[np.arange(len(state)), self.branches[state], action]
        if self.kind == "chances" and (len(self.rewards) != 2 or listed.min() < 0 or listed.max() > 1):
            raise ValueError("chances must lie between 0 and 1, and are for data with two rewards. Give payoffs=.")
        for row in np.flatnonzero(self.pays & ~np.isclose(chosen, reward))[: self.kind == "payoffs"]:
            subject, trial = (like.steps[name].tolist()[row] for name in ("subject", "trial"))
            raise ValueError(
                f"In trial {trial}, subject {subject!r} got {reward[row]:g}, and the payoff of their choice is "
                f"{chosen[row]:g}. Give the columns in the order of the options, and coded as the rewards are."
            )
        return listed

    def _borrowed(self, rows: NDArray[np.int64], repeats: int, rng: np.random.Generator) -> NDArray[np.float64]:
        states, actions, rewards = (self.columns[name] for name in RECORDED[:3])
        found = np.zeros((repeats, len(rows), self.n_branches, self.like.n_actions))
        for block in np.split(rows, np.flatnonzero(self.columns["reset"][rows])[1:]):
            paying = block[self.pays[block]]
            for state in (1, 2) if self.is_two_step else np.unique(states[paying]).tolist():
                here = paying if self.is_two_step else paying[states[paying] == state]
                for action in range(self.like.n_actions):
                    asked = here if self.like.offered is None else here[self.like.offered[here, action]]
                    if not len(asked):
                        continue
                    lenders = paying[(states[paying] == state) & (actions[paying] == action)]
                    width = min(NEAREST, len(lenders))
                    # A window of lenders moves on once its next one is nearer than its first.
                    firsts = np.searchsorted((lenders[: len(lenders) - width] + lenders[width:]) / 2, asked)
                    if not width:
                        lenders = self._anyones(state, action)
                        width = len(lenders)
                    drawn = lenders[firsts + rng.integers(width, size=(repeats, len(asked)))]
                    found[:, asked - rows[0], self.branches[state], action] = rewards[drawn]
        return found

    def _anyones(self, state: int, action: int) -> NDArray[np.int64]:
        """The rows to borrow from for an option that a person never tried in a block."""
        rows = np.flatnonzero(self.pays & (self.columns["state"] == state) & (self.columns["action"] == action))
        if not len(rows):
            where = "" if self.like.states[state] is None else f" in the state {self.like.states[state]!r}"
            raise ValueError(
                f"Nobody saw what the option {self.like.options[action]!r} pays{where}, so a simulated subject cannot "
                "be paid for it. Give the task with env=, or its columns with payoffs= or chances=."
            )
        return rows

    def _possible(self, rows: NDArray[np.int64], repeats: int, rng: np.random.Generator) -> tuple[Any, Any]:
        """The rewards by repeat, row, branch and action, and the next states by the last three."""
        state, action, reward, next_state, terminated = (self.columns[name][rows] for name in RECORDED)
        if self.listed is None:
            rewards = self._borrowed(rows, repeats, rng)
        else:
            rewards = np.tile(self.listed[rows], (repeats, 1, 1, 1))
            if self.kind == "chances":
                rewards = np.where(rng.random(rewards.shape) < rewards, self.rewards[1], self.rewards[0])
            rewards[:, ~self.pays[rows]] = 0
        rewards[:, np.arange(len(rows)), self.branches[state], action] = reward
        reached = np.broadcast_to(next_state[:, None, None], rewards.shape[1:])
        if self.is_two_step:
            reached = np.where(np.arange(2) == action[:, None, None], reached, 3 - reached)
            reached[terminated] = FIRST_END + np.arange(4).reshape(2, 2)
        return rewards, reached

    def act(self, model: Model, subjects: Sequence[Subject], repeats: int, cancelled: Any) -> Iterator[Steps]:
        task = task_for(self.like.n_states, self.like.n_actions, self.env)
        covariates = [name for name, field in model.algo._fields.items() if isinstance(field, Covariate)]
        for subject in subjects:
            if cancelled is not None and cancelled.is_set():
                raise KeyboardInterrupt
            rows = np.arange(*self.like.spans[subject.place])
            rewards, next_states = self._possible(rows, repeats, np.random.default_rng(subject.seed))
            every = np.tile(rows, repeats)
            record = OpenRecord(
                self.like.n_actions,
                *(self.columns[name][every] for name in RECORDED),
                masks=None if self.like.offered is None else self.like.offered[every],
                scored=self.columns["scored"][every],
                feedback=self.columns["feedback"][every],
                covariates={name: self.like.covariates[name].to_numpy()[every] for name in covariates},
            )
            record.open(self.branches, np.concatenate(rewards), np.tile(next_states, (repeats, 1, 1)))
            resets = self.columns["reset"][every]
            actions = _rehearsed(model, subject, task, record, len(rows), resets).reshape(repeats, -1)

            places, states = np.arange(len(rows)), np.tile(self.columns["state"][rows], (repeats, 1))
            if self.is_two_step:
                states[:, 1::2] = next_states[places[::2], 0, actions[:, ::2]]
            branches = self.branches[states]
            yield {
                "state": states,
                "action": actions,
                "reward": rewards[np.arange(repeats)[:, None], places, branches, actions],
                "next_state": next_states[places, branches, actions],
            }

    def choices(self, model: Model, subjects: Sequence[Subject], steps: Sequence[Steps]) -> Choices:
        like = self.like
        rows = np.concatenate([np.arange(*like.spans[each.place]) for each in subjects])
        return dataclasses.replace(
            like,
            steps=like.steps.iloc[rows].reset_index(drop=True).assign(**joined(steps)),
            offered=None if like.offered is None else like.offered[rows],
            covariates=like.covariates.iloc[rows].reset_index(drop=True),
            origin=None,
        )


def _rehearsed(model: Model, subject: Subject, task: Any, record: OpenRecord, length: int, resets: Any) -> NDArray[Any]:
    """The action in each row of a record that holds some repeats of `length` rows. Each block has a seed."""
    keywords, firsts = model.keywords(**subject.values), np.flatnonzero(resets)
    if keywords.get("backend") == "python":
        taken = []
        for number, (first, end) in enumerate(zip(firsts.tolist(), [*firsts[1:].tolist(), len(resets)], strict=True)):
            agent = model.algo(task, **keywords | {"seed": subject.seed + number})
            agent._study(task)
            agent.num_timesteps, agent._clock.progress_per_step = first % length, 1 / length
            rehearsal = playback_for(record.covariate_names, Rehearsal)(agent, record, n_trials=end - first)
            rehearsal.first, rehearsal.end = first, end
            rehearsal.play()
            taken.append(rehearsal.taken)
        return np.concatenate(taken)
    starts = np.arange(0, len(resets), length)
    replays = Replays(
        model.algo(task, **keywords), record, np.c_[starts, starts + length], resets, True, base=Rehearsal
    )
    replays.agents["rng.low"] = subject.seed + np.arange(len(firsts))
    Native(replays.agents["rng"], "reseed")(TRAINING)
    replays.run()
    check_finite(replays.agents["_clock.total_error"].sum(), model.algo.__name__, length)
    actions = replays.playbacks["taken"]
    return actions[np.arange(actions.shape[1]) < replays.lengths[:, None]]
