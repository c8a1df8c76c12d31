"""The outcomes of one action in one state, or of one reset, under every draw and every value of what is unknown."""

from __future__ import annotations

import copy
import dis
import math
from collections.abc import Callable
from itertools import combinations
from typing import Any, NamedTuple

from gym_tdmc.any_env.interface import explaining_old_steps
from gym_tdmc.tabulating.branches import NotRepeatableError
from gym_tdmc.tabulating.memory import Snapshot, restore
from gym_tdmc.tabulating.refusals import Refusal, line_that_raised
from gym_tdmc.tabulating.replica import Replica, Result
from gym_tdmc.tabulating.substitution import unseen_influence
from gym_tdmc.tabulating.uniform import ContinuousUse, continuous_draw
from gym_tdmc.tabulating.unknown import MayMatter, Path, Unknown

Results = dict[Result, float]


def are_close(one: dict[Any, float], other: dict[Any, float]) -> bool:
    """Whether two distributions differ only by rounding, or by where their tails were cut."""
    return one == other or all(
        math.isclose(one.get(key, 0.0), other.get(key, 0.0), rel_tol=1e-12, abs_tol=1e-11) for key in one.keys() | other
    )


def _as_seen(results: Results) -> dict[Any, float]:
    seen: dict[Any, float] = {}
    for (state, reward, _), chance in results.items():
        key = state.label, reward, state.terminated
        seen[key] = seen.get(key, 0.0) + chance
    return seen


def _is_deliberate(error: Exception) -> bool:
    """Whether it comes from a `raise` or an `assert`."""
    last: Any = error.__traceback__
    while last.tb_next is not None:
        last = last.tb_next
    frame = last.tb_frame
    is_ours = frame.f_globals.get("__name__", "").startswith(("gym_tdmc.", "numpy."))
    return dis.opname[frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS" and not is_ours


class Transition(NamedTuple):
    results: list[Results]
    """For each list of the oracle's answers. As the agent sees them they are all alike, but for truncation."""
    deciders: frozenset[Path]
    """The unknowns whose answers decide truncation."""


def transition(replica: Replica, run: Callable[[], Result], method: str) -> Transition:
    oracle, distribution = replica.oracle, replica.branches.distribution
    if oracle.answers:
        oracle.begin()
    found: dict[tuple[int, ...], Results] = {}
    refused = None
    while not (found or refused) or oracle.advance():
        try:
            results = distribution(run, method)
        except Exception as error:
            # A guard such as `assert self.steps < self.limit` rules an answer out.
            if not (oracle.asked and _is_deliberate(error)):
                raise
            refused = error
        else:
            if not oracle.answers:
                return Transition([results], frozenset())
            found[tuple(oracle.answers)] = results
    if not found:
        raise refused or AssertionError
    first, *others = map(_as_seen, found.values())
    if not all(are_close(first, other) for other in others):
        raise MayMatter(_deciders(replica, found, _as_seen, are_close) or oracle.sources)
    return Transition(list(found.values()), _deciders(replica, found, truncations, set.__eq__))


def truncations(results: Results) -> set[Any]:
    return {truncated for state, _, truncated in results if not state.terminated}


def _deciders(replica: Replica, found: dict[Any, Results], view: Any, are_alike: Any) -> frozenset[Path]:
    """The unknowns for which changing one answer changes a view of the results."""
    width, deciders = len(replica.oracle.answers), frozenset[Path]()
    views = {(*answers, *[0] * (width - len(answers))): view(results) for answers, results in found.items()}
    for one, other in combinations(views, 2):
        turns = [turn for turn in range(width) if one[turn] != other[turn]]
        if len(turns) == 1 and not are_alike(views[one], views[other]):
            deciders |= replica.oracle.subjects[turns[0]]
    return deciders


UNFOLLOWED = (ContinuousUse, NotRepeatableError)
FAILURES = (Exception, *UNFOLLOWED)


def blame(replica: Replica, error: BaseException, snapshot: Snapshot, action: int | None, what: str) -> BaseException:
    """What to raise for one of the `FAILURES`, met in `what`."""
    branches = replica.branches

    def run_from(start: Snapshot) -> Callable[[], Result]:
        return replica.resetting(start) if action is None else replica.stepping(start, action)

    def fails_knowing(paths: list[Path]) -> bool:
        restore(snapshot)
        for path in paths:
            if type(replica.memory.value(path)) is Unknown and path in replica.examples:
                replica.memory.assign(path, copy.copy(replica.examples[path]))
        try:
            branches.repeat(run_from(replica.memory.snapshot()), failed, lambda weights: weights.index(max(weights)))
        except (*FAILURES, MayMatter):
            return True
        return False

    failed = branches.path()
    if isinstance(error, NotRepeatableError):
        return unseen_influence(replica.env, "the same draws in the same state had different results")
    if isinstance(error, ContinuousUse) or "Uniform" in str(error):
        replica.stand_ins.uniform.name_lines()
        try:
            branches.repeat(run_from(snapshot), failed)
        except ContinuousUse as again:
            return continuous_draw(again.args[0] or line_that_raised(again))
        except Exception:
            pass
        return continuous_draw(f"the code before {line_that_raised(error)}")
    unknown = list(replica.unknowns)
    if unknown and not fails_knowing(unknown):
        at_fault = [path for path in unknown if fails_knowing([other for other in unknown if other != path])]
        return MayMatter(frozenset(at_fault or unknown))
    try:
        with explaining_old_steps():
            raise error
    except Exception as explained:
        if "old Gym API" in str(explained):
            return explained
    advice = "" if action is None else "If that action is not allowed there, say so in an action mask."
    fault = f"{type(error).__name__}: {str(error).rstrip('.')}"
    return Refusal(f"{what} raised {fault}, at {line_that_raised(error)}", advice, is_local=True)
