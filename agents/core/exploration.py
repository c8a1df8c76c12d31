"""How a control agent turns its preferences into a choice."""

from __future__ import annotations

import copy
import math
from typing import Any, ClassVar, Self

from gym_tdmc.checks import checked_number, one_of
from gym_tdmc.compiler.fields import Part, Table, Variable
from gym_tdmc.compiler.hints import rarely
from gym_tdmc.compiler.struct import Struct
from tdmc_agents.core.reserved import is_library
from tdmc_agents.core.schedules import Rate

explorations: dict[str, type[Exploration]] = {}
"""Every kind of exploration by its name, which is how files and commands ask for one."""


class Exploration(Struct):
    """A way of choosing. It has one main parameter, which can be a schedule, and may declare `Variable`s for others.

    A subclass defines `fill_chances`, or only `score` to be greedy in something else than the agent's preferences.
    It keeps nothing from step to step. Its methods compile, as a rule's do.
    """

    parameter: ClassVar[str] = "level"
    """The name of the main parameter, and `default` and `highest` are its default and its upper limit."""
    default: ClassVar[float] = 1.0
    highest: ClassVar[float] = math.inf
    rate = Part[Rate]()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if is_library(explorations.get(cls.__name__, cls)) and cls.__name__ in explorations:
            raise TypeError(f"There is a built-in exploration called {cls.__name__}. Choose another name.")
        if any(isinstance(field, Table) for field in cls._fields.values()):
            raise TypeError(f"Agents can share an exploration, so declare {cls.__name__}'s tables in a rule")
        explorations[cls.__name__] = cls

    def __init__(self, schedule: Any = None, /, **numbers: Any) -> None:
        schedule = numbers.pop(self.parameter, self.default) if schedule is None else schedule
        self._fields["rate"].bind(self, Rate(self.parameter, schedule, 0, self.highest))
        for name, value in numbers.items():
            field: Any = self._fields[one_of(f"A parameter of {type(self).__name__}", name, [*self.numbers])]
            field.bind(self, checked_number(name, value, field.kind))

    @property
    def numbers(self) -> dict[str, Any]:
        """The parameters beside the main one."""
        return {name: getattr(self, name) for name, field in self._fields.items() if isinstance(field, Variable)}

    def with_schedule(self, schedule: Any) -> Self:
        """The same, with another value for the main parameter."""
        changed = copy.copy(self)
        self._fields["rate"].bind(changed, Rate(self.parameter, schedule, 0, self.highest))
        return changed

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            kind = type(self).__name__
            raise AttributeError(
                f"An exploration cannot be changed. Assign a new one: agent.exploration = {kind}(...)."
            )
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        others = "".join(f", {name}={value!r}" for name, value in self.numbers.items())
        return f"{type(self).__name__}({self.rate.schedule!r}{others})"

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and (other.rate.schedule, other.numbers) == (self.rate.schedule, self.numbers)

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
        return best, first, second >= best and agent._random_ties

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

    def fill_greedy_chances(self, agent: Any, state: int, explore: float) -> None:
        """Spread the probability `explore` over the offered actions, and the rest over the best."""
        best, first, tied = self.top(agent, state)
        share, bonus = explore / agent._n_offered(state), 1 - explore
        if tied:
            bonus /= self.n_best(agent, state, best)
        for action in range(agent.n_actions):
            chosen = self.score(agent, state, action) >= best if tied else action == first
            agent.chances[action] = share * agent.offers(state, action) + bonus * chosen

    def choose(self, agent: Any, state: int) -> int:
        """Draw an action."""
        self.fill_chances(agent, state)
        return agent._action_at(agent.rng.random(), agent.chances)

    def fill_chances(self, agent: Any, state: int) -> None:
        """Write the probability that `choose` gives each action into `agent.chances`."""
        self.fill_greedy_chances(agent, state, 0.0)

    def log_chance(self, agent: Any, state: int, action: int) -> float:
        """The logarithm of a probability that is too small for `fill_chances` to tell from 0."""
        return -math.inf


class EpsilonGreedy(Exploration):
    """With probability `epsilon` any offered action, and otherwise the best."""

    parameter, default, highest = "epsilon", 0.1, 1.0

    def choose(self, agent: Any, state: int) -> int:
        if rarely(agent.rng.random() < self.level(agent, state)):
            return agent.random_action(state)
        return self.greedy(agent, state)

    def fill_chances(self, agent: Any, state: int) -> None:
        self.fill_greedy_chances(agent, state, self.level(agent, state))


class Softmax(Exploration):
    """Each action with probability in proportion to exp(beta * preference). `beta` is 1 / temperature."""

    parameter = "beta"

    def fill_chances(self, agent: Any, state: int) -> None:
        beta = self.level(agent, state)
        if (
            agent.n_actions == 2 and not agent._masked
        ):  # the same bits, with one exponential and no branch to mispredict
            lead = self.score(agent, state, 0) - self.score(agent, state, 1)
            lesser = 0.0 if rarely(math.isinf(lead)) else math.exp(beta * -abs(lead))
            agent.chances[0] = (1.0 if lead > 0 else lesser) / (1 + lesser)
            agent.chances[1] = (lesser if lead > 0 else 1.0) / (1 + lesser)
            return
        best, total = self.top(agent, state)[0], 0.0
        for action in range(agent.n_actions):
            gap = self.score(agent, state, action) - best
            agent.chances[action] = math.exp(beta * gap) if agent.offers(state, action) else 0.0
            total += agent.chances[action]
        for action in range(agent.n_actions):
            agent.chances[action] /= total

    def log_chance(self, agent: Any, state: int, action: int) -> float:
        if not agent.offers(state, action):
            return -math.inf
        beta, best, total = self.level(agent, state), self.top(agent, state)[0], 0.0
        for other in range(agent.n_actions):
            total += math.exp(beta * (self.score(agent, state, other) - best)) if agent.offers(state, other) else 0.0
        return beta * (self.score(agent, state, action) - best) - math.log(total)


class UCB(Exploration):
    """The action with the highest preference + c * sqrt(ln N(s) / N(s, a)), and untried ones first.

    Sutton and Barto, equation 2.10, in each state.
    """

    parameter = "c"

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
