"""The Bellman operator of one model at one discount, with what is known of its rounding."""

from typing import NamedTuple

import numpy as np

from gym_tdmc.mdp.model import TabularMDP
from tdmc_agents.planning import backups as sweeps
from tdmc_agents.planning.background import interruptibly
from tdmc_agents.planning.backups import EPSILON, Flags, Floats, Integers


class Greedy(NamedTuple):
    """What a table of action values says to do."""

    values: Floats
    q_values: Floats
    policy: Integers
    optimal_actions: Flags


class Bellman:
    """Runs the compiled sweeps on a model, and owns their working memory."""

    def __init__(self, mdp: TabularMDP, gamma: float) -> None:
        self.mdp, self.gamma = mdp, gamma
        self.shape = (mdp.n_states, mdp.n_actions)
        self.size = max(len(mdp.next_states), len(mdp.offsets))
        self.transitions = (mdp.offsets, mdp.next_states, mdp.normalized_probabilities, mdp.terminated)
        self.rewards, summary = np.empty(self.shape), np.empty(7)
        self.vectors, self.spans = np.zeros((5, mdp.n_states)), np.empty((mdp.n_states, 2), np.uint32)
        results = (self.rewards, self.vectors[3], self.spans, summary)
        interruptibly(self.size, sweeps.summarize, *self.transitions, mdp.rewards, gamma, *results)
        modulus, self.mean_modulus, widest, self.cancelled, mean_jump, policy_size, floor = summary.tolist()

        # A sum of n products is off by at most n * EPSILON / 2 times the sum of their sizes. For an action near the
        # best, a reward is at most twice the largest value and the future at most once. Each stored probability is
        # itself off the exactly normalized one, by up to (n + 3) * EPSILON / 2 of its size.
        self.precision = (3 * widest + 7.5) * EPSILON
        self.modulus = modulus * (1 + (widest + 2) * EPSILON)
        # The value of a constant V with T V >= V. Sweeps rise from it to the optimum.
        self.floor: float = floor
        # Successors drawn at random are a third of the states away, on average.
        self.local: bool = mean_jump < 0.1 * mdp.n_states

        self.q_values = np.empty(self.shape)
        self.policy = np.empty(mdp.n_states, np.int64)
        self.policy_rows = (self.spans, np.empty(int(policy_size), np.uint32), np.empty(int(policy_size)))
        self.report = np.zeros(4)

    def iterate(
        self, target: float, limit: int, max_sweeps: int, in_place: bool, extrapolate: bool, screen: bool
    ) -> int:
        """Carry on from the values in `vectors[0]`, as `sweeps.iterate` describes."""
        model = (*self.transitions, self.rewards, self.gamma)
        memory = (self.vectors, self.q_values, self.policy, *self.policy_rows)
        manner = (in_place, self.mean_modulus if extrapolate else 0.0, max_sweeps, screen)
        stop = (target, self.precision, limit, self.report)
        try:
            return interruptibly(self.size, sweeps.iterate, *model, *memory, *manner, *stop)
        except KeyboardInterrupt:
            self.report[sweeps.ABANDONED] = 1
            raise

    def back_up(self, values: Floats) -> None:
        """Set `q_values` to one step's look ahead from `values`."""
        self.vectors[0] = values
        self.iterate(np.inf, 1, 0, in_place=False, extrapolate=False, screen=False)

    def confine(self) -> None:
        """Bring the values in `vectors[0]` back into the range that holds the optimal ones, which loses nothing."""
        ceiling = max(0.0, float(self.rewards.max())) / (1 - self.modulus)
        self.vectors[0] = np.fmin(np.fmax(self.vectors[0], self.floor), ceiling)

    def rounding(self) -> float:
        """How far rounding can have moved a value in the last backup."""
        residual, largest, _, _ = self.report.tolist()
        if not residual + largest < np.inf:
            raise OverflowError("The values are too large for float64. Scale the rewards down.")
        return self.precision * (largest + residual + self.cancelled) + 2 * sweeps.NEGLIGIBLE

    def greedy(self, error: float, slack: float) -> Greedy:
        """The choices that `q_values` imply, if each is within `error`. The policy may give up `slack` a step."""
        values, optimal = np.empty(self.shape[0]), np.empty(self.shape, np.bool_)
        tie = 2 * error
        arguments = (self.q_values, tie, min(tie, slack), values, self.policy, optimal, self.mdp.offsets)
        interruptibly(self.size, sweeps.choose, *arguments)
        return Greedy(values, self.q_values, self.policy, optimal)
