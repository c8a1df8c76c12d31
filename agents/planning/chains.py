"""Expected totals in a Markov chain with rewards, which may loop for ever."""

import warnings
from dataclasses import replace

import numpy as np

from tdmc_agents.planning.graphs import closed_classes, reached_from
from tdmc_agents.planning.linear import solve_chain, sum_steps
from tdmc_agents.planning.numerics import EPSILON, Flags, Floats, Integers
from tdmc_agents.planning.pair_matrix import PairMatrix

# Past this many expected steps, rounding leaves a total with fewer than about three good digits.
LONGEST = 1e13
# Agents, measures and commands all plan, and only some of them take a horizon.
ENDLESS_ADVICE = (
    "Use a gamma below 1. Or count a limited number of steps: solve, policy_values and start_values take horizon=, "
    "`tdmc solve` takes --horizon, and the measure 'episode_regret' stops at the environment's time limit."
)


def totals(chain: PairMatrix, horizon: int | None, block: int | None = None) -> Floats:
    """Each state's expected sum of rewards: infinite where a loop gains or loses, and nan where it has no limit."""
    if horizon is not None:
        return sum_steps(chain.moves, chain.rewards, horizon, block)
    if chain.ending.min() > 1 / LONGEST:
        return solve_chain(chain.moves, chain.rewards, block)
    labels, looping = closed_classes(chain)
    may_gain, may_lose = drifts(chain, labels, looping, block)
    backwards = chain.moves.T.tocsr()
    gaining, losing = reached_from(backwards, may_gain), reached_from(backwards, may_lose)
    finite = chain.stopped(looping | gaining | losing | ~reached_from(backwards, chain.rewards != 0))
    values, steps = solve_chain(finite.moves, np.column_stack([finite.rewards, np.ones(len(labels))]), block).T.copy()
    lost = reached_from(finite.moves.T, ~((steps > 0.5) & (steps < LONGEST)))
    if lost.any():
        warnings.warn(
            f"A policy takes over {LONGEST:g} steps on average to end from some states, which is too long to add up "
            f"in float64, so its result there is nan. {ENDLESS_ADVICE}",
            RuntimeWarning,
            stacklevel=2,
        )
    values[gaining], values[losing], values[gaining & losing | lost] = np.inf, -np.inf, np.nan
    return values


def drifts(chain: PairMatrix, labels: Integers, looping: Flags, block: int | None = None) -> tuple[Flags, Flags]:
    """The looping states whose sum may rise without end, and those whose sum may fall. One that swings is in both."""
    gains = looping & (np.bincount(labels, chain.rewards > 0)[labels] > 0)
    loses = looping & (np.bincount(labels, chain.rewards < 0)[labels] > 0)
    mixed = gains & loses
    if mixed.any():
        # The sign of a loop's mean reward is that of one trip from a state of it back to that state.
        trips = chain.stopped(~mixed)
        home = np.unique(labels, return_index=True)[1][labels]
        trips.moves.data[home[trips.moves.indices] == trips.moves.indices] = 0
        sums, sizes = solve_chain(trips.moves, np.column_stack([trips.rewards, np.abs(trips.rewards)]), block)[home].T
        noise = 1000 * EPSILON * sizes
        gains, loses = gains & ~(mixed & (sums < -noise)), loses & ~(mixed & (sums > noise))
    return gains, loses


def chances(chain: PairMatrix, horizon: int | None, block: int) -> Floats:
    """The chance of an event, in a chain that stops on it and whose rewards are its chance on each step.

    `chain.ending` is the chance of stopping without it.
    """
    if horizon is not None:
        return totals(chain, horizon, block)
    # The graph settles the chances of 0 and 1, however long the event takes to come.
    backwards = chain.moves.T.tocsr()
    never = ~reached_from(backwards, chain.rewards > 0)
    surely = ~reached_from(backwards, never | (chain.ending > 0))
    rest = chain.stopped(never | surely)
    return totals(replace(rest, rewards=rest.rewards + surely, ending=rest.ending + rest.rewards), None, block)
