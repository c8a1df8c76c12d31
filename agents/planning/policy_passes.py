"""Cheap passes that move some values towards those of one policy, with no maximum over actions."""

from typing import Any, NamedTuple

from numpy import uint64

from gym_tdmc.compiler.cache import inlined, subroutine
from tdmc_agents.planning.bellman import Problem
from tdmc_agents.planning.numerics import NEGLIGIBLE, Floats, Integers


class PolicyRows(NamedTuple):
    """A policy, with a compact copy of its rows for passes to read in sequence.

    A state's value is its reward, and the weighted values of its successors from its start to its end.
    """

    pairs: Integers
    rewards: Floats
    starts: Integers
    ends: Integers
    successors: Integers
    weights: Floats


class Estimate(NamedTuple):
    """The values that are being improved, and room to work in."""

    values: Floats
    spare: Floats
    changes: Floats
    """How far the last round of passes in place moved each value."""
    q_values: Floats
    """Those of the last full backup."""
    leaders: Floats
    """Each state's best of them. Until there is such a backup, its best reward."""


@inlined
def switch_action(rows: PolicyRows, problem: Problem, state: Any, pair: Any, in_place: bool) -> None:
    start = end = uint64(rows.starts[state])
    stay = 0.0
    for outcome in range(uint64(problem.offsets[pair]), uint64(problem.offsets[pair + uint64(1)])):
        weight = 0.0 if problem.terminated[outcome] else problem.gamma * problem.probabilities[outcome]
        if in_place and uint64(problem.next_states[outcome]) == state:
            stay += weight
        else:
            rows.successors[end], rows.weights[end] = problem.next_states[outcome], weight
            end += uint64(1)
    rows.pairs[state], rows.ends[state], rows.rewards[state] = pair, end, problem.rewards.flat[pair]
    if stay > 0.0:
        # V = r + stay * V + rest is solved for V, so a state that mostly stays put is no slower.
        rows.rewards[state] /= 1.0 - stay
        for entry in range(start, end):
            rows.weights[entry] /= 1.0 - stay


@subroutine
def pass_together(rows: PolicyRows, estimate: Estimate, series: float, total: float, goal: float, passes: int) -> None:
    """Update all states at once. It starts from `estimate.spare`, whose backup added `total` to the values.

    On a model that mixes quickly, the error is soon the same in all states and shrinks geometrically. The sum of that
    series is added at once, as a shift. Where states differ in their chance of ending, a shift can overshoot by more
    each time, so the caller has to watch the residual.
    """
    source, written = estimate.spare, estimate.values
    n_states, shift = uint64(len(source)), series * total
    for _ in range(passes):
        total = moved = 0.0
        for state in range(n_states):
            value = rows.rewards[state]
            for entry in range(uint64(rows.starts[state]), uint64(rows.ends[state])):
                value += rows.weights[entry] * (source[rows.successors[entry]] + shift)
            change = value - source[state] - shift
            total += change
            moved = max(moved, abs(change))
            written[state] = value
        source, written, shift = written, source, series * total
        if moved <= goal:
            break
    for state in range(n_states):
        estimate.values[state] = source[state] + shift


@subroutine
def pass_in_place(rows: PolicyRows, estimate: Estimate, extrapolate: bool, goal: float, passes: int) -> None:
    """Update one state after another (Gauss-Seidel), in rounds of one pass each way."""
    values, before, changes = estimate.values, estimate.spare, estimate.changes
    n_states = len(values)
    state: Any
    for state in range(uint64(n_states)):
        before[state] = values[state]
    old_square = 0.0
    for done in range(passes):
        for step in range(n_states):
            state = uint64(n_states - 1 - step if done & 1 else step)
            value = rows.rewards[state]
            for entry in range(uint64(rows.starts[state]), uint64(rows.ends[state])):
                value += rows.weights[entry] * values[rows.successors[entry]]
            values[state] = 0.0 if abs(value) < NEGLIGIBLE else value
        if done & 1 == 0:
            continue
        moved = square = overlap = 0.0
        for state in range(uint64(n_states)):
            change = values[state] - before[state]
            moved = max(moved, abs(change))
            square += change * change
            overlap += change * changes[state]
            before[state], changes[state] = values[state], change
        if moved <= goal:
            return
        # Aitken's step: where a round repeats the last one on a smaller scale, the rest is a geometric series.
        if extrapolate and square < old_square and overlap > 0.0:
            ratio = overlap / old_square
            if square - ratio * overlap < 0.1 * (1.0 - ratio) * square:
                for state in range(uint64(n_states)):
                    values[state] = before[state] = values[state] + changes[state] * ratio / (1.0 - ratio)
                square = 0.0
        old_square = square
