"""Howard's policy iteration: evaluate a policy exactly, switch to better actions, and repeat."""

import numpy as np

from tdmc_agents.planning.backups import EPSILON, Floats, Integers
from tdmc_agents.planning.chains import drifts
from tdmc_agents.planning.choices import Choices
from tdmc_agents.planning.graphs import closed_classes
from tdmc_agents.planning.linear import solve_chain


class EndlessGain(Exception):
    """A loop gains reward for ever. The argument is the `Choices.pairs` entry of one of its rows."""


def policy_iteration(
    choices: Choices, policy: Integers, least_gain: float, max_iterations: int, look_ahead: int = 1
) -> tuple[Integers, Floats, int]:
    """Improve a policy (a row for each state) that ends, until no switch gains over `least_gain` or rounding.

    Returns the policy, its values and the number of evaluations. An action is kept unless another is strictly
    better, so ties cannot cause a cycle, and a policy that ends can only turn into a loop that gains.
    """
    seen = set()
    iterations = 0
    while True:
        values = solve_chain(choices.moves[policy], choices.rewards[policy])
        iterations += 1
        seen.add(hash(policy.tobytes()))
        if iterations >= max_iterations:
            return policy, values, iterations
        advantages = choices.advantages(values)
        noise = 2 * np.abs(advantages[policy]).max() + 4 * EPSILON * np.abs(values).max()
        improved, ahead = policy, values
        for _ in range(look_ahead):
            best = choices.best(advantages)
            switch = advantages[best] > advantages[improved] + max(least_gain, noise)
            if not switch.any():
                break
            improved = np.where(switch, best, improved)
            ahead = ahead + advantages[improved]
            advantages = choices.advantages(ahead)
        improved = without_loops(choices, improved, policy)
        if hash(improved.tobytes()) in seen:
            return policy, values, iterations
        policy = improved


def without_loops(choices: Choices, improved: Integers, policy: Integers) -> Integers:
    """Take back the switches that closed a loop. Only rounding can have favoured one that does not gain."""
    while choices.ending[improved].min() == 0:
        chain = choices.take(improved)
        labels, looping = closed_classes(chain)
        if not looping.any():
            break
        gains, loses = drifts(chain, labels, looping)
        if (gains & ~loses).any():
            raise EndlessGain(int(chain.pairs[(gains & ~loses & (chain.rewards > 0)).argmax()]))
        improved = np.where(looping, policy, improved)
    return improved
