"""How a control agent turns its preferences into a choice."""

from __future__ import annotations

import math
from typing import Any

from gym_tdmc.compiler.fields import Part
from gym_tdmc.compiler.hints import rarely
from gym_tdmc.compiler.struct import Struct
from tdmc_agents.core.schedules import Rate


class Exploration(Struct):
    """A way of choosing, with one parameter: a number or a schedule."""

    rate = Part[Rate]()

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and (name != "rate" or "rate" in self._held):
            kind = type(self).__name__
            raise AttributeError(
                f"An exploration cannot be changed. Assign a new one: agent.exploration = {kind}(...)."
            )
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.rate.schedule!r})"

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and other.rate.schedule == self.rate.schedule

    def __hash__(self) -> int:
        return hash((type(self), self.rate.schedule))

    def level(self, agent: Any, state: int) -> float:
        """The parameter, now and in this state."""
        return self.rate.at(agent.progress(), agent.state_visits(state) + 1 if rarely(self.rate.by_visits) else 1)

    def score(self, agent: Any, state: int, action: int) -> float:
        return agent.preference(state, action) if agent.offers(state, action) else -math.inf

    def top(self, agent: Any, state: int) -> tuple[float, int, bool]:
        """The best score, the first action that has it, and whether others share the choice."""
        best, first, second = self.score(agent, state, 0), 0, -math.inf
        for action in range(1, agent.n_actions):
            score = self.score(agent, state, action)
            lesser = score if score < best else best
            second = lesser if lesser > second else second
            first = action if score > best else first
            best = score if score > best else best
        return best, first, second >= best and agent.random_ties

    def n_best(self, agent: Any, state: int, best: float) -> int:
        count = 0
        for action in range(agent.n_actions):
            count += self.score(agent, state, action) >= best
        return count

    def greedy(self, agent: Any, state: int) -> int:
        best, action, tied = self.top(agent, state)
        if rarely(tied):
            action = agent.rng.pick(self.n_best(agent, state, best))
            for other in range(agent.n_actions):
                action += (other <= action) & (self.score(agent, state, other) < best)
        return action

    def weigh_greedy(self, agent: Any, state: int, explore: float) -> None:
        """Spread the probability `explore` over the offered actions, and the rest over the best."""
        best, first, tied = self.top(agent, state)
        share, bonus = explore / agent.n_offered(state), 1 - explore
        if tied:
            bonus /= self.n_best(agent, state, best)
        for action in range(agent.n_actions):
            chosen = self.score(agent, state, action) >= best if tied else action == first
            agent.chances[action] = share * agent.offers(state, action) + bonus * chosen

    def choose(self, agent: Any, state: int) -> int:
        """Draw an action."""
        self.weigh(agent, state)
        return agent.action_at(agent.rng.random(), agent.chances)

    def weigh(self, agent: Any, state: int) -> None:
        """Write the probability that `choose` gives each action into `agent.chances`."""
        raise NotImplementedError


class EpsilonGreedy(Exploration):
    """With probability `epsilon` any offered action, and otherwise the best."""

    def __init__(self, epsilon: Any = 0.1) -> None:
        self.rate = Rate("epsilon", epsilon, 0, 1)

    def choose(self, agent: Any, state: int) -> int:
        if rarely(agent.rng.random() < self.level(agent, state)):
            return agent.random_action(state)
        return self.greedy(agent, state)

    def weigh(self, agent: Any, state: int) -> None:
        self.weigh_greedy(agent, state, self.level(agent, state))


class Softmax(Exploration):
    """Each action with probability in proportion to exp(beta * preference). `beta` is 1 / temperature."""

    def __init__(self, beta: Any = 1.0) -> None:
        self.rate = Rate("beta", beta)

    def weigh(self, agent: Any, state: int) -> None:
        beta, best, total = self.level(agent, state), self.top(agent, state)[0], 0.0
        for action in range(agent.n_actions):
            gap = self.score(agent, state, action) - best
            agent.chances[action] = math.exp(beta * gap) if agent.offers(state, action) else 0.0
            total += agent.chances[action]
        for action in range(agent.n_actions):
            agent.chances[action] /= total


class UCB(Exploration):
    """The action with the highest preference + c * sqrt(ln N(s) / N(s, a)), and untried ones first.

    Sutton and Barto, equation 2.10, in each state.
    """

    def __init__(self, c: Any = 1.0) -> None:
        self.rate = Rate("c", c)

    def score(self, agent: Any, state: int, action: int) -> float:
        tries = agent.visit_counts[state, action]
        if not agent.offers(state, action):
            return -math.inf
        if tries == 0:
            return math.inf
        doubt = math.sqrt(math.log(agent.state_visits(state)) / tries)
        return agent.preference(state, action) + self.level(agent, state) * doubt

    def choose(self, agent: Any, state: int) -> int:
        return self.greedy(agent, state)

    def weigh(self, agent: Any, state: int) -> None:
        self.weigh_greedy(agent, state, 0.0)
