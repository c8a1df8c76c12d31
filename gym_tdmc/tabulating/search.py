"""A search from `reset` through every state and action, which also finds out what the state is.

Two states with one label differ in attributes that the observation leaves out. These are first made `Unknown`, which
shows that they are of no account unless one is needed. One that is needed keeps its true values: its states are
searched one by one, and those with one label must then have the same outcomes.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.tabulating.clock import Clock
from gym_tdmc.tabulating.memory import Snapshot, restore
from gym_tdmc.tabulating.refusals import Refusal, StartAgain, listed
from gym_tdmc.tabulating.replica import Label, Replica, Result, State
from gym_tdmc.tabulating.substitution import global_states, unseen_influence
from gym_tdmc.tabulating.transitions import FAILURES, UNFOLLOWED, Transition, are_close, blame, transition
from gym_tdmc.tabulating.unknown import MayMatter, Path
from gym_tdmc.tabulating.values import Difference

Outcomes = dict[tuple[int, float, bool], float]
"""The probability of each next label's number, reward and `terminated`."""
STATES_A_LABEL, SPARE_CALLS, SPARE_STATES = 16, 300_000, 5000
"""Past the first and one of the others, the search gives up showing that needed attributes do not matter."""


class Limits(NamedTuple):
    states: int
    calls: int


class Row(NamedTuple):
    """What a state does."""

    state: State
    offered: NDArray[np.bool_] | None
    outcomes: dict[int, Outcomes]


class Search:
    """One attempt, with what is known so far. `needed` has the attributes that cannot be unknown."""

    def __init__(self, replica: Replica, needed: set[Path], limits: Limits, watch: Callable[[], None]) -> None:
        self.replica, self.needed, self.limits, self.watch = replica, needed, limits, watch
        self.beginning = replica.memory.snapshot()
        self.clock = Clock(replica, self.beginning)
        self.numbers: dict[Label, int] = {}
        self.added: list[set[Any]] = [set() for _ in replica.labeller.names]
        """The values of each attribute in `state=[...]`. Past the time limit, a counter would have no last one."""
        self.examples: list[State] = []
        """A state with each label."""
        self.alike: dict[int, list[State]] = {}
        self.queue: list[State] = []
        self.ends: list[State] = []
        self.rows: dict[int, Row] = {}
        self.start: Outcomes = {}
        self.unlike_real: list[tuple[State, int]] = []
        """The actions that are not offered and that lead out of the model."""
        self.done = self.pairs_done = self.reset_calls = 0
        self.first_call = replica.branches.runs
        self.next_look = self.first_call
        self.firsts: dict[Any, State] = {}
        replica.on_new_state = self._compare_with_first

    @property
    def calls(self) -> int:
        return self.replica.branches.runs - self.first_call

    def run(self, report: Callable[[int, int], None]) -> None:
        self.report, self.replica.branches.on_many_runs = report, self._check_calls
        self.start = self._reset(self.beginning)
        self.reset_calls, n_reset, n_ends = self.calls, 0, 0
        while self.done < len(self.queue):
            while self.done < len(self.queue):
                self._expand(self.queue[self.done])
                self.done += 1
                self._check_calls()
            self.watch()  # before a reset can undo what a step has changed
            later = self.ends[n_ends:] + self.queue[n_reset:]
            n_reset, n_ends = len(self.queue), len(self.ends)
            count = max(2, (self.calls // 8 + 1000) // self.reset_calls)
            for state in later[:: -(-len(later) // count)][::-1]:
                if not are_close(self.start, self._reset(state.snapshot)):
                    raise self._remembers(state)
        self.watch()
        self.time_limit = self.clock.limit()
        for row in self.rows.values():
            if row.offered is not None:
                for action in np.flatnonzero(~row.offered).tolist():
                    self._try_masked(row, action)
        self.watch()

    def _transition(self, snapshot: Snapshot, state: State | None, action: int | None) -> Transition:
        replica = self.replica
        run = replica.resetting(snapshot) if action is None else replica.stepping(snapshot, action)
        if is_due := replica.branches.runs >= self.next_look:
            run = self._watched(run)
        try:
            found = transition(replica, run, "reset" if action is None else "step")
        except FAILURES as error:
            self.watch()
            what = "reset" if state is None or action is None else replica.describe(state, action)
            raise blame(replica, error, snapshot, action, what) from error
        if is_due:
            self.next_look = replica.branches.runs + min(self.calls, 1000 + 20 * replica.memory.watching_cost)
        return found

    def _watched(self, run: Callable[[], Result]) -> Callable[[], Result]:
        """Look after each of two runs in a row, since a second change may undo the first."""
        looks = iter(range(2))

        def watched() -> Result:
            result = run()
            if next(looks, None) is not None:
                self.watch()
            return result

        return watched

    def _reset(self, snapshot: Snapshot) -> Outcomes:
        return self._admit(self._transition(snapshot, None, None), 0, None, None, False)

    def _expand(self, state: State) -> None:
        replica, outcomes = self.replica, {}
        try:
            try:
                offered = replica.offered(state)
            except Exception as error:
                if replica.oracle.sources:
                    raise MayMatter(replica.oracle.sources) from error
                raise Refusal(f"the mask of {replica.describe(state)} cannot be read: {error}") from error
            for action in range(replica.actions.size) if offered is None else np.flatnonzero(offered).tolist():
                found = self._transition(state.snapshot, state, action)
                truncates = self.clock.note(state, action, found)
                outcomes[action] = self._admit(found, state.depth + 1, state, action, truncates)
                self.pairs_done = self.done * replica.actions.size + action + 1
        except Refusal as refusal:
            # No episode takes a step from there, and its space may have no room for one.
            if state.depth >= self.clock.limit_so_far() and refusal.is_local:
                return
            raise
        row = self.rows.setdefault(state.number, Row(state, offered, outcomes))
        if row.state is not state:
            if row.outcomes.keys() != outcomes.keys():
                raise self._hidden(state, is_proven=True)
            for action in (action for action in outcomes if not are_close(row.outcomes[action], outcomes[action])):
                again = [self._transition(state.snapshot, state, action).results for _ in range(16)]
                if again.count(again[0]) < len(again):
                    raise unseen_influence(
                        replica.env, f"{replica.describe(state, action)} does not always do the same"
                    )
                raise self._hidden(state, is_proven=True)

    def _admit(self, found: Transition, depth: int, source: Any, action: Any, truncates: bool) -> Outcomes:
        for results in found.results:
            outcomes: Outcomes = {}
            for (state, reward, _), chance in results.items():
                if state.depth < 0:
                    if state.number < 0:
                        self._number(state, source, action)
                    if not state.terminated:
                        self._enqueue(state, depth, truncates)
                elif state.depth != depth and depth - 1 < self.clock.first_loop:
                    self.clock.first_loop = depth - 1
                key = state.number, reward, state.terminated
                outcomes[key] = outcomes.get(key, 0.0) + chance
        return outcomes

    def _number(self, state: State, source: State | None, action: Any) -> None:
        if isinstance(state.label, Exception):
            what = "reset" if source is None else self.replica.describe(source, action)
            raise Refusal(f"after {what}, {state.label}", "Make the observation space hold it.", is_local=True)
        for seen, value in zip(self.added, state.label.added, strict=True):
            if value not in seen and source is not None and source.depth >= self.clock.limit_so_far():
                raise Refusal("no episode gives an added attribute this value", is_local=True)
            seen.add(value)
        state.number = self.numbers.setdefault(state.label, len(self.numbers))
        if state.number == len(self.examples):
            self.examples.append(state)
        if state.terminated:
            self.ends.append(state)

    def _enqueue(self, state: State, depth: int, truncates: bool) -> None:
        alike = self.alike.setdefault(state.number, [])
        if alike:
            if truncates:
                return
            is_many = len(self.queue) > STATES_A_LABEL * len(self.alike)
            if is_many and (self.calls > SPARE_CALLS or len(self.queue) >= SPARE_STATES):
                raise self._hidden(max(self.alike.values(), key=len)[-1], is_proven=False)
        if len(self.alike) > self.limits.states:
            raise Refusal(f"it has more than {self.limits.states:,} states", "To go on, raise max_states.")
        state.depth = depth
        alike.append(state)
        self.queue.append(state)

    def _compare_with_first(self, state: State) -> None:
        if not state.terminated and (first := self.firsts.setdefault(state.label, state)) is not state:
            self._hide_differences(first, state)

    def _is_needed(self, path: Path) -> bool:
        added = map(self.replica.labeller.path, self.replica.labeller.names)
        return path in self.needed or any(path[: len(each)] == each[: len(path)] for each in added)

    def _hide_differences(self, one: State, other: State) -> list[Path]:
        """Start again if another attribute can be made unknown. Otherwise return those that differ and cannot."""
        kept = [each for each in self._differences(one, other) if each.path not in self.replica.unknowns]
        if new := [each.path for each in kept if each.can_be_unknown and not self._is_needed(each.path)]:
            if not self.replica.ever_hidden.issuperset(new):
                self.needed.clear()  # they may only have been needed to work out these
            for path in new:
                self.replica.hide(path)
            raise StartAgain
        return [each.path for each in kept]

    def _check_calls(self) -> None:
        """Within one action, only a far larger estimate than the limit counts, since others may have fewer branches."""
        calls, n_states = self.calls - self.reset_calls, max(len(self.queue), len(self.firsts))
        self.report(self.done, n_states)
        expected = calls / (self.pairs_done + 1) * self.replica.actions.size * n_states
        if self.reset_calls and calls > 5000 and expected > self.limits.calls * (1 if calls > 100_000 else 2):
            raise Refusal(
                f"the {n_states:,} states found so far would take about {expected:,.0f} calls of step, and the "
                f"limit is {self.limits.calls:,}",
                "To go on, raise max_calls.",
            )

    def _try_masked(self, row: Row, action: int) -> None:
        """Add what an action does that is not offered, if that is one of the model's own kinds of outcome."""
        with contextlib.suppress(Exception):  # it refuses the action
            try:
                found = transition(self.replica, self.replica.stepping(row.state.snapshot, action), "step")
                fits = all(self._fits(state, truncated) for each in found.results for state, _, truncated in each)
            except (*UNFOLLOWED, MayMatter, Refusal):
                fits = False
            if fits:
                row.outcomes[action] = self._admit(found, 0, row.state, action, truncates=True)
            else:
                self.unlike_real.append((row.state, action))

    def _fits(self, state: State, truncated: Any) -> bool:
        if isinstance(state.label, Exception) or state.terminated:
            return not isinstance(state.label, Exception)
        alike = self.alike.get(self.numbers.get(state.label, -1), [])
        is_cut_short = truncated is True and not self.clock.counted and not self.clock.truncating
        return not is_cut_short and (state.depth >= 0 or any(not self._hide_differences(x, state) for x in alike))

    def _differences(self, one: State, other: State) -> list[Difference]:
        return self.replica.memory.differences(one.variables, other.variables)

    def _whole(self, path: Path) -> Path:
        """That of the tuple that an item is in, unless another of its items is of no account."""
        is_item = type(path[-1]) is int and not any(other[:-1] == path[:-1] for other in self.replica.unknowns)
        return path[:-1] if is_item else path

    def _hidden(self, state: State, is_proven: bool) -> Refusal:
        """Proof needs only the fewest attributes that tell this state from an earlier one with its label."""
        earlier = [each for each in self.alike[state.number] if each is not state][:64]
        options = [[each.path for each in self._differences(other, state)] for other in earlier]
        options = [[path for path in paths if path not in self.replica.unknowns] or paths for paths in options]
        paths = min(filter(None, options), key=len, default=[]) if is_proven else set().union(*options)
        names = sorted({self.replica.memory.name(self._whole(path)) for path in paths})
        fault = "matters, and the observation leaves it out"
        fault = fault if is_proven else "is read and the observation leaves it out, so it may matter"
        if not names:
            return unseen_influence(self.replica.env, f"{self.replica.describe(state)} does not always do the same")
        subject = f"its attribute {listed(names)}" if len(names) == 1 else f"one of its attributes {listed(names)}"
        if any(path[0] >= len(self.replica.memory.layers) for path in paths):
            return Refusal(f"{subject} {fault}", "Keep state in attributes of self, and not in a module or a class.")
        added = [*self.replica.labeller.names, *names]
        options_of_a_command = " ".join(f"--tabulate-state {name}" for name in added)
        advice = (
            f"To add that to the state, call tabulate(env, state={added}), or give a command {options_of_a_command}."
        )
        return Refusal(f"{subject} {fault}", advice)

    def _remembers(self, state: State) -> Refusal:
        """It names each attribute whose first value would give the first start again."""
        memory, names = self.replica.memory, []
        for path in memory.variables:
            restore(self.beginning)
            first = memory.value(path)
            restore(state.snapshot)
            memory.assign(path, first)
            with contextlib.suppress(Refusal, MayMatter):
                if are_close(self.start, self._reset(memory.snapshot())):
                    names.append(memory.name(path))
        return Refusal(
            "where an episode starts depends on earlier episodes" + (f", through {listed(names)}" if names else ""),
            "Make reset start afresh, from copies of any lists. If only the first differs, reset it once before.",
        )


@contextlib.contextmanager
def _watching(replica: Replica) -> Iterator[Callable[[], None]]:
    """Gives a function that starts the search again if the environment has changed or drawn anything unforeseen."""
    with contextlib.ExitStack() as stack:
        before, in_modules = global_states(), False

        def watch() -> None:
            nonlocal before, in_modules
            changed = replica.stand_ins.keep_generator() | replica.memory.notice_changes()
            if global_states() != before:
                if in_modules:
                    raise unseen_influence(
                        replica.env, "it reaches a global generator in a way that cannot be followed"
                    )
                stack.enter_context(replica.stand_ins.in_modules())
                before, in_modules, changed = global_states(), True, True
            if changed:
                raise StartAgain

        yield watch


def search(replica: Replica, limits: Limits, report: Callable[[int, int], None]) -> Search:
    """Search until an attempt gets to the end. Each that does not has learned something, so there are few."""
    needed: set[Path] = set()
    replica.branches.most_runs["step"] = max(limits.calls // 200, 1000)
    with _watching(replica) as watch:
        while True:
            replica.begin_again()
            attempt = Search(replica, needed, limits, watch)
            with contextlib.suppress(StartAgain):
                try:
                    attempt.run(report)
                    return attempt
                except MayMatter as doubt:
                    watch()
                    needed |= doubt.sources
                    replica.reveal(doubt.sources)
                except Refusal:
                    watch()  # it may come of a change that was not put back
                    raise
