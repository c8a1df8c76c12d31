"""Real episodes, with real draws, which must fit the model that the search has found."""

from __future__ import annotations

import math
import random
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from gym_tdmc.any_env.layers import Env, layers, mask_method
from gym_tdmc.any_env.vectors import Arrival
from gym_tdmc.tabulating.memory import undoing
from gym_tdmc.tabulating.refusals import Refusal, line_that_raised, listed
from gym_tdmc.tabulating.replica import Labeller, bare_copy
from gym_tdmc.tabulating.search import Outcomes, Search
from gym_tdmc.tabulating.substitution import unseen_influence

FEWEST_STEPS, MOST_STEPS = 2000, 200_000
FALSE_ALARM = 1e-10
"""The most probability that the counts of a right model are taken for those of a wrong one."""


class MisfitError(Exception):
    """A real episode did what the model rules out."""


def _surprise(count: int, trials: int, chance: float) -> float:
    """A count this far from its mean, on its side, has a probability below exp(-surprise), by Chernoff's bound."""
    share = count / trials
    pairs = ((share, chance), (1 - share, 1 - chance))
    return trials * sum(seen * math.log(seen / max(expected, 1e-12)) for seen, expected in pairs if seen)


class RealEpisodes:
    def __init__(self, env: Env, found: Search) -> None:
        self.found, self.replica = found, found.replica
        self.env = bare_copy(env)[0]
        self.env.unwrapped.np_random = np.random.default_rng(0)
        self.label, self.mask_method = Labeller(self.env, self.replica.labeller.names), mask_method(self.env)
        self.counts: dict[Any, Counter[Any]] = {}
        """For each label's number and action, or None for a reset, how often each outcome came."""

    def _what(self, pair: tuple[int, int] | None) -> str:
        return "reset" if pair is None else self.replica.describe(self.found.examples[pair[0]], pair[1])

    def _outcomes(self, pair: tuple[int, int] | None) -> Outcomes:
        return self.found.start if pair is None else self.found.rows[pair[0]].outcomes[pair[1]]

    def _count(self, pair: Any, observation: Any, reward: float, terminated: bool, info: Any) -> int:
        number = self.found.numbers.get(self.label(observation), -1)
        key, outcomes = (number, reward, terminated), self._outcomes(pair)
        if key not in outcomes:
            raise MisfitError(
                f"{self._what(pair)} led to {observation!r} with the reward {reward:g} and terminated={terminated}, "
                "which the search never saw"
            )
        if pair not in self.counts:
            self.counts[pair] = Counter()
        self.counts[pair][key] += 1
        if not terminated and (self.mask_method or "action_mask" in info) and (row := self.found.rows.get(number)):
            mask = Arrival(observation, info, self.mask_method and self.mask_method()).offered(self.replica.actions)
            if mask is not None and mask.any() and not (mask == (True if row.offered is None else row.offered)).all():
                raise MisfitError(f"{self.replica.describe(row.state)} had another action mask")
        return number

    def _steps(self) -> Iterator[None]:
        """Episodes are long and random, or head for what has been tried least, which finds the far corners."""
        found, env, shuffler = self.found, self.env, random.Random(0)
        element, limit = self.replica.actions.element, found.time_limit
        distances: dict[int, dict[int, float]] = {}
        """For each state and action, about how many steps lead to an untried one. Each try adds to it."""
        steps_by_kind = [0, 0]
        while True:
            observation, info = env.reset()
            first = number = self._count(None, observation, 0.0, False, info)
            yield
            is_random, action = steps_by_kind[True] < steps_by_kind[False] / 2, -1
            # Without a limit, some episodes are short, so that resets are tried too.
            for step in range(1, int(limit if limit < math.inf else 10 ** shuffler.randint(1, 3 + is_random)) + 1):
                options = self._distances(distances, number)
                if not is_random:
                    action = min(options, key=options.__getitem__)
                elif action not in options or shuffler.random() < 0.5:  # one that is held for a while goes further
                    action = shuffler.choice(list(options))
                observation, reward, terminated, truncated, info = env.step(element(action))
                pair = number, action
                number = self._count(pair, observation, float(reward), bool(terminated), info)
                ahead = self._distances(distances, first if terminated else number)
                options[action] = max(options[action], min(ahead.values(), default=options[action])) + shuffler.random()
                steps_by_kind[is_random] += 1
                yield
                if terminated:
                    break
                if bool(truncated) != (step == limit) and step < self.replica.limit:
                    raise MisfitError(f"{self._what(pair)} had truncated={truncated} at step {step}")

    def _distances(self, distances: dict[int, dict[int, float]], number: int) -> dict[int, float]:
        if number not in distances:
            row = self.found.rows.get(number)
            actions = () if row is None else (each for each in row.outcomes if row.offered is None or row.offered[each])
            distances[number] = dict.fromkeys(actions, 0.0)
        return distances[number]

    def _check_counts(self) -> None:
        n_tests = sum(len(self._outcomes(pair)) for pair in self.counts)
        most = math.log(2 * n_tests / FALSE_ALARM)
        for pair, counts in self.counts.items():
            trials, outcomes = counts.total(), self._outcomes(pair)
            for key, chance in outcomes.items() if len(outcomes) > 1 else ():
                if (counts[key] or trials * chance > 1) and _surprise(counts[key], trials, chance) > most:
                    raise MisfitError(
                        f"{self._what(pair)} had an outcome {counts[key]} times in {trials}, whose probability the "
                        f"search found to be {chance:.3g}"
                    )

    def run(self) -> None:
        """Take a sixteenth as many steps as the search did."""
        steps = self._steps()
        try:
            with undoing(layers(self.env)):
                for _ in range(min(max(self.found.calls // 16, FEWEST_STEPS), MOST_STEPS)):
                    next(steps)
            self._check_counts()
        except MisfitError as misfit:
            names = sorted(map(self.replica.memory.name, self.replica.unknowns.keys() - self.replica.counters))
            suspects = f", or on {listed(names)}, which state=[...] would add" if names else ""
            with undoing(layers(self.env)):
                raise unseen_influence(self.env, f"in a real episode, {misfit}", suspects) from None
        except Exception as error:
            fault = f"{type(error).__name__}: {str(error).rstrip('.')}"
            raise Refusal(f"a real episode raised {fault}, at {line_that_raised(error)}") from error
