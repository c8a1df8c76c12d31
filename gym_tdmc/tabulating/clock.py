"""`Clock`: turning the way that an environment truncates into a time limit, if it is one."""

from __future__ import annotations

import functools
import math
from typing import Any

from gym_tdmc.any_env.interface import reset
from gym_tdmc.tabulating.memory import Snapshot, restore
from gym_tdmc.tabulating.refusals import Refusal, StartAgain, listed
from gym_tdmc.tabulating.replica import Replica, State
from gym_tdmc.tabulating.transitions import Transition, truncations
from gym_tdmc.tabulating.unknown import MayMatter
from gym_tdmc.tabulating.values import MISSING

LONGEST = 1_000_000
"""The most steps that are taken to see an environment's own limit."""
ADVICE = "Return terminated where an episode is over, and leave the time limit to gymnasium.wrappers.TimeLimit."


class Clock:
    """A step either leaves truncation to a counter that is unknown, or is known to truncate or not."""

    def __init__(self, replica: Replica, beginning: Snapshot) -> None:
        self.replica, self.beginning = replica, beginning
        self.counted: list[tuple[State, int]] = []
        self.truncating: dict[int, tuple[State, int]] = {}
        """For each depth, a step from there that truncates."""
        self.going_on: dict[int, tuple[State, int]] = {}
        self.first_loop = math.inf
        """The least depth from which a step leads to a state that other numbers of steps reach too."""

    def note(self, state: State, action: int, transition: Transition) -> bool:
        """Return whether the step is sure to truncate."""
        kinds = set().union(*map(truncations, transition.results))
        if kinds == {False}:
            self.going_on[state.depth] = state, action
        elif kinds:
            counters = transition.deciders.union(*(kind for kind in kinds if type(kind) is frozenset))
            if not counters <= self.replica.counters:
                self.replica.counters |= counters
                raise StartAgain
            if any(len(each := truncations(results)) > 1 and each & {False, True} for results in transition.results):
                raise MayMatter(counters) if counters else self._irregular(state, action, "may truncate, by chance")
            if counters:
                self.counted.append((state, action))
            else:
                self.truncating.setdefault(state.depth, (state, action))
        return kinds == {True}

    def _irregular(self, state: State, action: int, fault: str = "truncates") -> Refusal:
        where = self.replica.describe(state, action)
        return Refusal(f"{where} {fault}, and episodes are not all truncated after the same number of steps", ADVICE)

    def limit_so_far(self) -> float:
        known = min(self.truncating, default=math.inf) + 1
        return min(self.replica.limit, known, self._counted_limit if self.counted else math.inf)

    def limit(self) -> float:
        """The time limit, once every step has been noted."""
        replica, limit = self.replica, self.limit_so_far()
        if self.counted:
            uneven = {path for (_, path), changes in replica.changes.items() if len(changes) > 1}
            others = [*self.going_on, *self.truncating]
            # Different steps must bring the limit equally near.
            some = self.counted[:: -(-len(self.counted) // max(1, min(8, 20_000 // self._counted_limit)))]
            if uneven or others or {self._repeat(*step) for step in some} != {self._counted_limit}:
                raise MayMatter(frozenset(uneven) or replica.counters)
        elif self.truncating:
            last = min(self.truncating)
            if last + 1 < replica.limit and (last in self.going_on or self.first_loop <= last):
                raise self._irregular(*self.truncating[last])
        return limit

    @functools.cached_property
    def _counted_limit(self) -> int:
        return self._repeat(*self.counted[0])

    def _repeat(self, state: State, action: int) -> int:
        """Take one step again and again, with only the unknowns going on from a reset, and count until it truncates."""
        replica, memory, branches = self.replica, self.replica.memory, self.replica.branches
        run = replica.stepping(state.snapshot, action)
        ways: list[Any] = []

        def noting_ways() -> Any:
            result = run()
            if not ways and not result[0].terminated:
                ways.append(branches.path())
            return result

        replica.oracle.begin()
        while not ways:
            try:
                branches.distribution(noting_ways, "step")
            except Exception:  # a guard has ruled these answers out
                if not replica.oracle.advance():
                    raise
        restore(self.beginning)
        element = replica.actions.element(action)
        branches.method = "reset"
        branches.sample(lambda: reset(replica.env), [], seed=0)
        for steps in range(1, int(min(LONGEST, replica.limit)) + 1):
            values = [(path, memory.value(path)) for path in replica.unknowns]
            restore(state.snapshot)
            for path, value in values:
                if value is not MISSING:
                    memory.assign(path, value)
            try:
                result = branches.repeat(lambda: replica.env.step(element), ways[0])
            except Exception:  # it needs its attributes to fit together
                result = None
            if result is None or result[2]:
                raise MayMatter(replica.counters)
            if result[3] or steps == replica.limit:
                return steps
        names = listed(map(memory.name, sorted(replica.counters)))
        raise Refusal(f"truncation depends on {names}, and did not come in {LONGEST:,} steps", ADVICE)
