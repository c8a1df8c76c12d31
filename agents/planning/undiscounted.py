"""Planning with gamma = 1, where the Bellman equation has many solutions and a greedy policy may never end.

States joined by a loop that pays nothing share one value, so each such set is merged into one state with an extra
choice: to rest there for ever, which is worth 0. Policy iteration then runs over the policies that end or rest.
"""

from dataclasses import replace

import numpy as np

from tdmc_agents.planning.bellman_operator import Answer, BellmanOperator
from tdmc_agents.planning.chains import ENDLESS_ADVICE, LONGEST
from tdmc_agents.planning.graphs import closed_classes, end_components, reached_from, way_out
from tdmc_agents.planning.linear import solve_chain
from tdmc_agents.planning.numerics import Flags, Floats, Integers
from tdmc_agents.planning.pair_matrix import PairMatrix
from tdmc_agents.planning.policy_iteration import EndlessGain, policy_iteration

REST = -1
# Backups between evaluations. Each carries news one step further, for far less than an evaluation costs.
LOOK_AHEAD = 20


def solve_undiscounted(operator: BellmanOperator, tol: float, max_iterations: int) -> Answer:
    mdp = operator.mdp
    matrix = PairMatrix.of(mdp, 1.0).take(operator.problem.rewards.ravel() > -np.inf)
    labels, free = end_components(matrix, matrix.rewards == 0)
    merged = merge(matrix, labels, free)
    start = way_out(merged)
    if start.min() < 0:
        raise ValueError(
            f"With gamma=1, the value of state {mdp.state_label(int((start[labels] < 0).argmax()))} is unbounded or "
            f"undefined: no policy ends the episode from there, and the rewards never stop. {ENDLESS_ADVICE}"
        )
    try:
        policy, values, iterations = policy_iteration(merged, start, 0.0, max_iterations, LOOK_AHEAD)
    except EndlessGain as loop:
        raise ValueError(
            f"With gamma=1, the value of state {mdp.state_label(loop.args[0] // mdp.n_actions)} is unbounded: "
            f"a policy can collect reward in a loop there for ever. {ENDLESS_ADVICE}"
        ) from None

    backup = operator.back_up(values[labels])
    rounding = operator.rounding(backup)
    noise = 2 * (rounding + float(np.abs(merged.advantages(values)[policy]).max()))
    bound = error_bound(merged, policy, values, noise) + rounding
    greedy, cut_error = operator.greedy(backup.q_values, bound, 0.0), 0.0
    if bound < np.inf and (cut := operator.cut(greedy.values, bound)):
        cut_error = max(error_bound(merged, policy, values, noise, cut) + rounding - bound, 0.0)

    # Within a merged set, the states walk to the one that takes its way out, or walk for ever if it rests.
    resting = (merged.pairs[policy] == REST)[labels]
    taken = np.isin(matrix.pairs, merged.pairs[policy])
    walks = matrix.stopped(taken | resting[matrix.states]).take(taken | free)
    safe = np.searchsorted(matrix.pairs, walks.pairs[way_out(walks)])
    rows = prefer_first(matrix, safe, values[labels], resting, noise, min(bound, tol))
    greedy = greedy._replace(policy=matrix.pairs[rows] % mdp.n_actions)
    return Answer(greedy, bound, "policy_iteration", iterations, cut_error)


def merge(matrix: PairMatrix, labels: Integers, inside: Flags) -> PairMatrix:
    """Make one state of each label, with a choice to rest in place of the rows `inside` it."""
    from scipy.sparse import csr_array, vstack

    kept, loops = matrix.take(~inside), np.unique(labels[matrix.states[inside]])
    n_states = labels.max() + 1
    moves = csr_array((kept.moves.data, labels[kept.moves.indices], kept.moves.indptr), (len(kept.states), n_states))
    return PairMatrix(
        vstack([moves, csr_array((len(loops), n_states))], format="csr"),
        np.append(kept.rewards, np.zeros(len(loops))),
        np.append(kept.ending, np.ones(len(loops))),
        np.append(labels[kept.states], loops),
        np.append(kept.pairs, np.full(len(loops), REST)),
    )


def error_bound(matrix: PairMatrix, policy: Integers, values: Floats, noise: float, cut: float = 0.0) -> float:
    """How far `values` can be from the optimum, if `noise` covers their residual and twice an advantage's rounding.

    The optimum less `values` is the optimal value of the model that pays their advantages. Paying 2 * noise more on
    each step and solving roughly gives a W with T (values + W) <= values + W, which is then checked.
    `cut` is how far the model itself may be off in one step.
    """
    steps = solve_chain(matrix.moves[policy], np.ones(len(policy)))
    if not 0.5 < steps.min() <= steps.max() < LONGEST:
        return np.inf
    advantages = matrix.advantages(values)
    # A loop of zero mean would collect the extra pay for ever, so it is merged too.
    labels, inside = end_components(matrix, np.abs(advantages) <= 4 * noise)
    gaps = merge(replace(matrix, rewards=advantages + 2 * noise + cut), labels, inside)
    start = way_out(gaps) if inside.any() else policy[np.argsort(labels)]
    try:
        _, lacking, _ = policy_iteration(gaps, start, noise / 2, 100, LOOK_AHEAD)
    except EndlessGain:
        return np.inf
    if not gaps.advantages(lacking).max() <= noise:
        return np.inf
    return max(float(lacking.max()), 0.0) + (noise + cut) * float(steps.max())


def prefer_first(
    matrix: PairMatrix, safe: Integers, values: Floats, resting: Flags, noise: float, allowance: float
) -> Integers:
    """The first of each state's tied rows, except that the `safe` one stays where the first would not earn `values`."""
    tied = matrix.advantages(values) >= -noise
    tied[safe] = True
    first = matrix.best(tied.astype(float))
    chain = matrix.take(first)
    labels, looping = closed_classes(chain)
    settled = looping & (np.bincount(labels, ~resting | (chain.rewards != 0))[labels] == 0)
    rows = np.where(reached_from(chain.moves.T, settled | (chain.ending > 0)), first, safe)
    if np.array_equal(rows, safe):
        return safe
    # Actions that tie to within rounding can still lose much, if they dawdle for long enough.
    chain = matrix.take(rows)
    chain = chain.stopped(closed_classes(chain)[1])
    earned, steps = solve_chain(chain.moves, np.column_stack([chain.rewards, np.ones(len(rows))])).T
    return rows if np.abs(earned - values).max() <= allowance and np.abs(steps).max() < LONGEST else safe
