"""Value iteration made quick: each backup is followed by passes that evaluate its greedy policy.

No short cut here can spoil the answer, because a finished run ends on a full backup, which is the plain one: of every
action, and of all states at once.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from gym_tdmc.compiler.cache import inlined, kernel, subroutine
from tdmc_agents.planning.background import interruptibly
from tdmc_agents.planning.bellman import Backup, Problem, action_value
from tdmc_agents.planning.bellman_operator import BellmanOperator
from tdmc_agents.planning.numerics import NEGLIGIBLE, Flags, Floats
from tdmc_agents.planning.policy_passes import Estimate, PolicyRows, pass_in_place, pass_together, switch_action


class Tactics(NamedTuple):
    passes: int
    """The most that follow one backup. With none, this is value iteration."""
    in_place: bool
    """Whether backups and passes go state by state, in alternate directions, to carry news across a grid or chain."""
    mean_modulus: float
    """The rate at which errors are taken to shrink, to extrapolate them. With 0 they are not."""
    screen: bool
    """Whether backups may skip the actions that were far behind when last seen."""


class Stop(NamedTuple):
    target: float
    """The residual that is small enough."""
    precision: float
    """The relative rounding of a backup, below which no residual can be had."""
    max_iterations: int
    abandoned: Flags
    """One flag, which another thread may set."""


class ModifiedPolicyIteration:
    """Owns the memory that `iterate` works in. The values start at the floor."""

    def __init__(self, operator: BellmanOperator, target: float) -> None:
        self.operator, self.target = operator, target
        n_states, size = operator.mdp.n_states, operator.survey.policy_size
        self.values, spare, changes = np.empty(n_states), np.empty(n_states), np.zeros(n_states)
        self.values.fill(operator.survey.floor)
        q_values, leaders = np.empty(operator.problem.rewards.shape), operator.best_rewards.copy()
        self.estimate = Estimate(self.values, spare, changes, q_values, leaders)
        pairs, rewards, ends = np.empty(n_states, uint64), np.empty(n_states), np.empty(n_states, np.uint32)
        self.rows = PolicyRows(pairs, rewards, operator.row_starts, ends, np.empty(size, np.uint32), np.empty(size))

    def run(self, tactics: Tactics, max_iterations: int) -> tuple[int, bool, Backup]:
        """Carry on. Returns the iterations, whether it finished, and the last backup, whose arrays count only then."""
        operator, estimate = self.operator, self.estimate
        stop = Stop(self.target, operator.precision, max_iterations, np.zeros(1, np.bool_))
        try:
            report = interruptibly(operator.size, iterate, operator.problem, estimate, self.rows, tactics, stop)
        except KeyboardInterrupt:
            stop.abandoned[0] = True
            raise
        iterations, finished, residual, largest = report
        return iterations, finished, Backup(estimate.spare, estimate.q_values, residual, largest)


@kernel
def iterate(
    problem: Problem, estimate: Estimate, rows: PolicyRows, tactics: Tactics, stop: Stop
) -> tuple[int, bool, float, float]:
    """Returns the iterations, whether a full backup met the target, and the last residual and largest value."""
    n_states = len(estimate.values)
    series = tactics.mean_modulus / (1.0 - tactics.mean_modulus) / n_states
    last_seen, margin = problem.rewards, 0.0
    full = not (tactics.in_place or tactics.screen)
    done, residual, largest = 0, np.inf, 0.0
    while done < stop.max_iterations and not stop.abandoned[0]:
        moved = greedy_backup(problem, estimate, rows, tactics, done, full, Screen(last_seen, margin))
        if not abs(moved.total) < np.inf:
            # min and max pass over a nan, so only the sum shows that a value has overflowed.
            return done + 1, False, np.inf, largest
        residual, largest = max(moved.high, -moved.low), moved.largest
        enough = max(stop.target - stop.precision * largest, stop.precision * largest)
        if not residual > enough:
            if full:
                return done + 1, True, residual, largest
            full = True
            continue
        if full:
            last_seen = estimate.q_values
        if full or done == 0:
            margin = moved.high - moved.low
        done += 1

        # A policy that is still changing is not worth evaluating closely.
        goal = max(0.5 * enough, residual * min(0.1, 2 * moved.switched / n_states))
        if tactics.in_place:
            if full:
                for state in range(uint64(n_states)):
                    estimate.values[state] = estimate.spare[state]
            pass_in_place(rows, estimate, series > 0.0, goal, tactics.passes)
        else:
            pass_together(rows, estimate, series, moved.total, goal, tactics.passes)
        full = not tactics.in_place and (not tactics.screen or goal < enough)
    return done, False, residual, largest


class Screen(NamedTuple):
    """An action is skipped if its value, as last seen, was more than `margin` behind its state's leader."""

    last_seen: Floats
    margin: float


class Movement(NamedTuple):
    """The sum and range of a backup's changes, the size of its largest value, and how many actions it switched."""

    total: float
    low: float
    high: float
    largest: float
    switched: int


@subroutine
def greedy_backup(
    problem: Problem, estimate: Estimate, rows: PolicyRows, tactics: Tactics, done: int, full: bool, screen: Screen
) -> Movement:
    """Back up every state, after `done` iterations, and switch `rows` to the best actions."""
    n_states = len(estimate.values)
    in_place, screening = tactics.in_place and not full, tactics.screen and not full
    backwards = in_place and done & 1 == 0
    values, written = estimate.values, estimate.values if in_place else estimate.spare
    total, low, high, largest, switched = 0.0, np.inf, -np.inf, 0.0, 0
    for step in range(n_states):
        state = uint64(n_states - 1 - step if backwards else step)
        best, choice = best_pair(problem, estimate, state, full, screening, screen)
        change = best - values[state]
        total += change
        low, high, largest = min(low, change), max(high, change), max(largest, abs(best))
        written[state] = 0.0 if abs(best) < NEGLIGIBLE else best
        if tactics.passes > 0 and (done == 0 or choice != rows.pairs[state]):
            switch_action(rows, problem, state, choice, tactics.in_place)
            switched += 1
    return Movement(total, low, high, largest, switched)


@inlined
def best_pair(
    problem: Problem, estimate: Estimate, state: Any, full: bool, screening: bool, screen: Screen
) -> tuple[float, Any]:
    """The highest of a state's action values, and the first pair that has it. Each case's own loop is quicker."""
    n_actions = uint64(problem.rewards.shape[1])
    first = state * n_actions
    best, choice = -np.inf, first
    if full:
        for pair in range(first, first + n_actions):
            estimate.q_values.flat[pair] = q = action_value(problem, estimate.values, pair)
            best, choice = max(best, q), pair if q > best else choice
        estimate.leaders[state] = best
    elif screening:
        too_far_behind = estimate.leaders[state] - screen.margin
        for action in range(n_actions):
            if not screen.last_seen[state, action] < too_far_behind:
                q = action_value(problem, estimate.values, first + action)
                best, choice = max(best, q), first + action if q > best else choice
    else:
        for pair in range(first, first + n_actions):
            q = action_value(problem, estimate.values, pair)
            best, choice = max(best, q), pair if q > best else choice
    return best, choice
