"""Planning with gamma below 1."""

import math

import numpy as np

from tdmc_agents.planning.background import interruptibly
from tdmc_agents.planning.backups import EPSILON, FINISHED, RESIDUAL, Floats
from tdmc_agents.planning.bellman import Bellman
from tdmc_agents.planning.choices import Choices
from tdmc_agents.planning.policy_iteration import policy_iteration

# Progress is judged over this many iterations.
WINDOW = 16
# Screening actions pays when a state has this many outcomes.
CROWDED = 24


def solve_discounted(bellman: Bellman, method: str, tol: float, max_iterations: int) -> tuple[float, int, str]:
    """Fill `bellman.q_values`. Returns the error bound, the iterations and the method that finished the job."""
    if bellman.modulus >= 1:
        raise ValueError(f"gamma={bellman.gamma!r} cannot be told from 1 at this model's precision. Use gamma=1.")
    bound, done, used = converge(bellman, method, tol, 0, max_iterations)
    if bound > tol and done < max_iterations:
        # Rounding is in the way, and it is in proportion to the values. What they lack is small, and is the optimal
        # value of the same model with their advantages as its rewards.
        values = bellman.q_values.max(axis=1)
        advantages, rounding = interruptibly(bellman.size, precise_advantages, bellman, values)
        bellman.rewards, bellman.cancelled = advantages, 0.0
        bellman.floor = min(0.0, advantages.max(axis=1).min()) / (1 - bellman.modulus)
        bound, done, used = converge(bellman, method, tol / 2, done, max_iterations)
        bellman.q_values += values[:, None]
        bound += rounding / (1 - bellman.modulus) + EPSILON * float(np.abs(values).max())
    return bound, done, used


def converge(bellman: Bellman, method: str, tol: float, done: int, max_iterations: int) -> tuple[float, int, str]:
    """Iterate until the bound is within `tol`, rounding forbids that, or the iterations run out."""
    target = 0.99 * tol * (1 - bellman.modulus)
    used = "modified_policy_iteration" if method == "auto" else method
    in_place, extrapolate = bellman.local, True
    screen = not in_place and done == 0 and bellman.size >= CROWDED * bellman.mdp.n_states
    bellman.vectors[0] = bellman.floor
    last_residual, finished = math.inf, False

    while used != "policy_iteration" and done < max_iterations and not finished:
        max_sweeps = 0 if used == "value_iteration" else 16 if in_place else 40
        done += bellman.iterate(target, min(WINDOW, max_iterations - done), max_sweeps, in_place, extrapolate, screen)
        residual, finished, screen = bellman.report[RESIDUAL], bool(bellman.report[FINISHED]), False
        if not finished:
            # Extrapolating is no contraction, and may have thrown the values any distance, even past float64.
            bellman.confine()
            if not extrapolate:
                bellman.rounding()  # Plain sweeps overflow only if the true values do, and then this raises.
        if not finished and not residual < last_residual / (10 if max_sweeps else 2):
            if not in_place:
                # The model mixes slowly after all, and extrapolating may even have done harm.
                in_place, residual = True, math.inf
                bellman.vectors[0] = bellman.floor
            elif method == "auto" and done**2 > bellman.mdp.n_states:
                used = "policy_iteration"
            else:
                extrapolate = extrapolate and bool(residual < last_residual)
        last_residual = residual

    if not finished:
        bellman.back_up(bellman.vectors[0])
    if used == "policy_iteration" and done < max_iterations:
        choices = interruptibly(bellman.size, lambda: Choices.of(bellman.mdp, bellman.gamma).paying(bellman.rewards))
        start = choices.best(bellman.q_values.ravel()[choices.pairs])
        _, values, iterations = policy_iteration(choices, start, target / 2, max_iterations - done)
        done += iterations
        bellman.back_up(values)
    bound = (bellman.modulus * float(bellman.report[RESIDUAL]) + bellman.rounding()) / (1 - bellman.modulus)
    return bound, done, used


def precise_advantages(bellman: Bellman, values: Floats) -> tuple[Floats, float]:
    """Q - V for each pair, in the platform's widest floats, and a bound on its rounding."""
    mdp, wide = bellman.mdp, np.longdouble
    futures = wide(bellman.gamma) * np.where(mdp.terminated, 0.0, values[mdp.next_states]).astype(wide)
    offered = mdp.available.ravel()
    q_values = bellman.rewards.astype(wide)
    firsts = mdp.offsets[:-1][offered]
    # Normalizing again, in wide floats, keeps the rounding of the normalized probabilities out of the answer.
    sums = np.add.reduceat(mdp.probabilities, firsts, dtype=wide)
    q_values.ravel()[offered] = np.add.reduceat(mdp.probabilities * (mdp.rewards + futures), firsts) / sums
    precision = bellman.precision * float(np.finfo(wide).eps) / EPSILON
    return (q_values - values[:, None]).astype(float), precision * (float(np.abs(values).max()) + bellman.cancelled)
