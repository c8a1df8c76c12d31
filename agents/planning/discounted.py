"""Planning with gamma below 1."""

import math

import numpy as np

from tdmc_agents.planning.background import interruptibly
from tdmc_agents.planning.bellman import Backup
from tdmc_agents.planning.bellman_operator import Answer, BellmanOperator
from tdmc_agents.planning.modified_policy_iteration import ModifiedPolicyIteration, Tactics
from tdmc_agents.planning.numerics import EPSILON, Floats
from tdmc_agents.planning.pair_matrix import PairMatrix
from tdmc_agents.planning.policy_iteration import policy_iteration

# Progress is judged over this many iterations.
WINDOW = 16
# Screening actions pays when a state has this many outcomes.
CROWDED = 24

Progress = tuple[Backup, int, str]
"""The last plain backup, the iterations so far, and the method that is in use."""


def solve_discounted(operator: BellmanOperator, method: str, tol: float, max_iterations: int) -> Answer:
    if operator.modulus >= 1:
        gamma = operator.problem.gamma
        raise ValueError(f"gamma={gamma!r} cannot be told from 1 at this model's precision. Use gamma=1.")
    backup, done, used = converge(operator, method, tol, 0, max_iterations)
    q_values, bound = backup.q_values, error_bound(operator, backup)
    if bound > tol and done < max_iterations:
        # Rounding is in the way, and it is in proportion to the values. What they lack is small, and is the optimal
        # value of the same model with their advantages as its rewards.
        values = q_values.max(axis=1)
        advantages, rounding = interruptibly(operator.size, precise_advantages, operator, values)
        operator.pay(advantages)
        backup, done, used = converge(operator, method, tol / 2, done, max_iterations)
        q_values, bound = backup.q_values + values[:, None], error_bound(operator, backup)
        bound += rounding / (1 - operator.modulus) + EPSILON * float(np.abs(values).max())
    greedy = operator.greedy(q_values, bound, tol * (1 - operator.modulus))
    return Answer(greedy, bound, used, done, operator.cut(greedy.values, bound) / (1 - operator.modulus))


def error_bound(operator: BellmanOperator, backup: Backup) -> float:
    return (operator.modulus * backup.residual + operator.rounding(backup)) / (1 - operator.modulus)


def converge(operator: BellmanOperator, method: str, tol: float, done: int, max_iterations: int) -> Progress:
    """Iterate until the bound is within `tol`, rounding forbids that, or the iterations run out."""
    target = 0.99 * tol * (1 - operator.modulus)
    if method == "policy_iteration":
        backup, used = operator.back_up(np.full(operator.mdp.n_states, operator.survey.floor)), method
    else:
        backup, done, used = approach(operator, method, target, done, max_iterations)
    if used == "policy_iteration" and done < max_iterations:
        problem = operator.problem
        matrix = interruptibly(
            operator.size, lambda: PairMatrix.of(operator.mdp, problem.gamma).paying(problem.rewards)
        )
        start = matrix.best(np.fmax(backup.q_values.ravel()[matrix.pairs], -np.inf))  # an overflow leaves nan
        _, values, iterations = policy_iteration(matrix, start, target / 2, max_iterations - done)
        backup, done = operator.back_up(values), done + iterations
    return backup, done, used


def approach(operator: BellmanOperator, method: str, target: float, done: int, max_iterations: int) -> Progress:
    """Run modified policy iteration, and change its tactics when progress is slow. "auto" may give it up."""
    survey, n_states = operator.survey, operator.mdp.n_states
    used = "modified_policy_iteration" if method == "auto" else method
    # Successors drawn at random are a third of the states away, on average.
    in_place, extrapolate = survey.mean_jump < 0.1 * n_states, True
    screen = not in_place and done == 0 and operator.size >= CROWDED * n_states
    iteration, last_residual = ModifiedPolicyIteration(operator, target), math.inf
    while used != "policy_iteration" and done < max_iterations:
        passes = 0 if used == "value_iteration" else 16 if in_place else 40
        tactics = Tactics(passes, in_place, survey.mean_modulus if extrapolate else 0.0, screen)
        iterations, finished, backup = iteration.run(tactics, min(WINDOW, max_iterations - done))
        done, residual, screen = done + iterations, backup.residual, False
        if finished:
            return backup, done, used
        # Extrapolating is no contraction, and may have thrown the values any distance, even past float64.
        operator.confine(iteration.values)
        if not extrapolate:
            operator.rounding(backup)  # Plain passes overflow only if the true values do, and then this raises.
        if not residual < last_residual / (10 if passes else 2):
            if not in_place:
                # The model mixes slowly after all, and extrapolating may even have done harm.
                in_place, residual = True, math.inf
                iteration.values.fill(survey.floor)
            elif method == "auto" and done**2 > n_states:
                used = "policy_iteration"
            else:
                extrapolate = extrapolate and residual < last_residual
        last_residual = residual
    return operator.back_up(iteration.values), done, used


def precise_advantages(operator: BellmanOperator, values: Floats) -> tuple[Floats, float]:
    """Q - V for each pair, in the platform's widest floats, and a bound on its rounding."""
    mdp, wide = operator.mdp, np.longdouble
    futures = wide(operator.problem.gamma) * np.where(mdp.terminated, 0.0, values[mdp.next_states]).astype(wide)
    offered = mdp.available.ravel()
    q_values = operator.problem.rewards.astype(wide)
    firsts = mdp.offsets[:-1][offered]
    # Normalizing again, in wide floats, keeps the rounding of the normalized probabilities out of the answer.
    sums = np.add.reduceat(mdp.probabilities, firsts, dtype=wide)
    q_values.ravel()[offered] = np.add.reduceat(mdp.probabilities * (mdp.rewards + futures), firsts) / sums
    precision = operator.precision * float(np.finfo(wide).eps) / EPSILON
    rounding = precision * (float(np.abs(values).max()) + operator.survey.cancelled)
    return (q_values - values[:, None]).astype(float), rounding
