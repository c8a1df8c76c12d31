"""Running a function once for each way that its random draws can fall.

The draws of one run are a path in a tree. Each run repeats the last one up to its last draw with an untried value.

A loop that draws until it likes the result makes the tree endless and, with several bad values, too wide to cut. So
where a draw turns out to do all that an earlier one did, the runs that come to it count as starting again from that
one. This only scales the probabilities of the other runs, and nothing is lost.
"""

from __future__ import annotations

import math
import random
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate, cycle, islice
from typing import Any, NamedTuple

import numpy as np

from gym_tdmc.tabulating.refusals import Refusal, current_line

CUT = 1e-13
"""An endless tail or loop is cut where a run is less likely than this."""
SHORT = 16
"""This many draws, each from a finite set, are followed however unlikely they are."""
MOST_DRAWS = 10_000
LONGEST_ROUND = 6
"""The most draws that one round of a rejection loop can make, and be recognized."""
MOST_RUNS = 1_000_000
ESTIMATED_AFTER = 20_000
UNIFORMS = np.random.default_rng(0).random(1009).tolist()

Weights = tuple[float, ...]
Choice = tuple[Weights, int]
Run = Callable[[], Any]


class Endless(tuple[float, ...]):
    """The probabilities of the first values of a distribution that has no last one."""


class Abandoned(BaseException):
    """A run is stopped in the middle."""


class Draw:
    """A draw of the current run. `left` has its untried values, and `chance` is that of coming to it."""

    __slots__ = ("chance", "index", "left", "weights")

    def __init__(self, weights: Weights, chance: float, indices: Sequence[int]) -> None:
        self.weights, self.chance, self.left = weights, chance, iter(indices)
        self.index = next(self.left)


class Again(NamedTuple):
    """The result of a run that has come back to its draw at this depth."""

    depth: int


class Leaf(NamedTuple):
    path: list[Choice]
    result: Any
    chance: float


class Branches:
    """`choose` is called by the stand-ins for random generators, during `distribution` or `repeat`."""

    def __init__(self) -> None:
        self.trail: list[Draw] = []
        self.depth = self.runs = 0
        self.lost = 0.0
        """The most probability that one distribution has lost."""
        self.draw_anew: Callable[[Weights], int] = self._first_value
        self.most_runs = {"reset": MOST_RUNS, "step": MOST_RUNS}
        self.on_many_runs: Callable[[], None] = lambda: None
        """It is called now and then within a distribution that has many."""
        self.method = "reset"
        self._was_cut, self._next_estimate = False, 0
        self._patience: dict[str, float] = {}
        """How many runs of each method are made before rejection loops are looked for."""

    def choose(self, weights: Weights) -> int:
        """The index of one of some probabilities."""
        depth = self.depth
        self.depth = depth + 1
        if depth >= len(trail := self.trail):
            return self.draw_anew(weights)
        draw = trail[depth]
        if draw.weights is not weights and draw.weights != weights:
            raise Abandoned
        return draw.index

    def _chance(self) -> float:
        if not self.trail:
            return 1.0
        last = self.trail[-1]
        return last.chance * last.weights[last.index]

    def _first_value(self, weights: Weights) -> int:
        chance, trail = self._chance(), self.trail
        if len(trail) >= MOST_DRAWS:
            raise Refusal(f"{current_line()} is reached after {MOST_DRAWS:,} random draws in one call")
        indices: Sequence[int] = range(len(weights))
        if type(weights) is Endless or len(trail) >= SHORT:
            indices = [index for index in indices if weights[index] * chance > CUT]
            self._was_cut |= type(weights) is Endless or len(indices) < len(weights) - weights.count(0)
        elif 0 in weights:
            indices = [index for index in indices if weights[index]]
        if not indices:
            raise Abandoned
        trail.append(Draw(weights, chance, indices))
        return indices[0]

    def _advance(self) -> bool:
        """Make the trail that of the next run, if there is one."""
        trail = self.trail
        while trail:
            if (index := next(trail[-1].left, None)) is not None:
                trail[-1].index = index
                return True
            trail.pop()
        return False

    def distribution(self, run: Run, method: str) -> dict[Any, float]:
        """The probability of each result of `run`, which calls the environment's `method`."""
        self.method, self._next_estimate = method, self.runs + 1000
        patience = min(self._patience.get(method, 300), self.most_runs[method])
        found = self._plainly(run, patience) if patience else None
        if found is None:
            if patience and self._is_plainly_vast(run):
                raise self.too_many(run, method)
            before = self.runs
            for probes in (2, 16):
                if found is None:
                    found, has_loops = RejectionLoops(self, run, method, probes).distribution()
            self._patience[method] = 0 if has_loops else max(patience, 300, 2 * (self.runs - before))
        if found is None and (found := self._plainly(run, self.most_runs[method])) is None:
            raise self.too_many(run, method)
        if self._was_cut:
            total = math.fsum(found.values())
            if total < 1 - 1e-6:
                raise self.too_many(run, method)
            self.lost = max(self.lost, 1 - total, 1e-16)
        return found

    def _plainly(self, run: Run, most: float) -> dict[Any, float] | None:
        found: dict[Any, float] = {}
        trail = self.trail = []
        self.draw_anew, self._was_cut, runs = self._first_value, False, 0
        while (runs := runs + 1) <= most:
            self.depth = 0
            self.runs += 1
            if self.runs >= self._next_estimate and self.is_hopeless(runs):
                break
            try:
                result = run()
            except Abandoned:
                self.check_repeated(self.depth - 1)
            else:
                if not trail:
                    return {result: 1.0}
                if self.depth != len(trail):
                    self.check_repeated(self.depth)
                last = trail[-1]
                found[result] = found.get(result, 0.0) + last.chance * last.weights[last.index]
                if (index := next(last.left, None)) is not None:
                    last.index = index
                    continue
            if not self._advance():
                return found
        return None

    def check_repeated(self, depth: int) -> None:
        if depth < len(self.trail):
            raise NotRepeatableError

    def _is_plainly_vast(self, run: Run) -> bool:
        """Whether a few random runs all make as many draws, and are each far less likely than one in the limit."""
        samples = [self.sample(run, [], 97 * seed)[1] for seed in range(8)]
        return len(set(map(len, samples))) == 1 and max(map(math.prod, samples)) < 1e-3 / MOST_RUNS

    def sample(self, run: Run, path: list[Choice], seed: int) -> tuple[Any, list[float]]:
        """The result of a run whose further draws a seed fixes, and the probability of each of those."""
        chances: list[float] = []

        def choose(weights: Weights) -> int:
            if len(chances) > 100 * MOST_DRAWS:
                raise Refusal(f"the loop at {current_line()} draws without end")
            uniform = UNIFORMS[(seed + len(chances)) % len(UNIFORMS)]
            index = min(bisect_right(list(accumulate(weights)), uniform), len(weights) - 1)
            chances.append(weights[index])
            return index

        return self.repeat(run, path, choose), chances

    def is_hopeless(self, runs: int) -> bool:
        """Whether the runs so far are too small a share of the tree, both by its breadth and by probability."""
        if self.runs < self._next_estimate:
            return False
        self._next_estimate = self.runs + 1000
        self.on_many_runs()
        breadth, width, chance = 0.0, 1.0, 0.0
        for draw in self.trail:
            width /= len(draw.weights)
            breadth += width * draw.index
            chance += draw.chance * sum(draw.weights[: draw.index])
        return runs > max(ESTIMATED_AFTER, 2 * self.most_runs[self.method] * max(breadth, chance))

    def too_many(self, run: Run, method: str) -> Refusal:
        lines: list[str] = []

        def note(weights: Weights) -> int:
            lines.append(current_line())
            if len(lines) > 100:
                raise Abandoned
            return weights.index(max(weights))

        self.repeat(run, [], note)
        return Refusal(
            f"the draws of one call of {method} can fall in more than {self.most_runs[method]:,} ways, at "
            + " and at ".join(islice(dict.fromkeys(lines), 3)),
            "Draw fewer numbers, such as one binomial for many coins.",
        )

    def path(self) -> list[Choice]:
        return [(draw.weights, draw.index) for draw in self.trail]

    def repeat(self, run: Run, path: list[Choice], then: Callable[[Weights], int] | None = None) -> Any:
        """The result of a run with these draws, or None if it makes others. `then` chooses any further ones."""
        kept = self.trail, self.depth, self.draw_anew
        self.trail, self.depth = [Draw(weights, 1.0, (index,)) for weights, index in path], 0
        self.draw_anew, self.runs = then or _abandon, self.runs + 1
        try:
            result = run()
        except Abandoned:
            result = None
        made_all = self.depth >= len(path)
        self.trail, self.depth, self.draw_anew = kept
        return result if made_all else None


class NotRepeatableError(BaseException):
    """From one state and with the same draws, two runs went different ways."""


def _abandon(weights: Weights) -> int:
    raise Abandoned


class RejectionLoops:
    """Finds one distribution as `Branches` does, except that a run stops where it starts again."""

    def __init__(self, branches: Branches, run: Run, method: str, probes: int) -> None:
        self.branches, self.run, self.method, self.probes = branches, run, method, probes
        self.leaves: list[Leaf] = []
        self.has_loops, self.false_alarms = False, 0
        self.next_weights: Weights | None = None
        self.shuffler = random.Random(0)

    def distribution(self) -> tuple[dict[Any, float] | None, bool]:
        """It is None if a loop turns out to remember its rounds. Second is whether there were loops that do not."""
        branches = self.branches
        trail = branches.trail = []
        branches.draw_anew, branches._was_cut = self._draw_anew, False
        firsts: list[int] = []
        """Where the leaves under each draw of the trail begin."""
        for runs in range(1, branches.most_runs[self.method]):
            result = self._next_result()
            firsts += [len(self.leaves)] * (len(trail) - len(firsts))
            if result is not None:
                self.leaves.append(Leaf(branches.path(), result, branches._chance()))
            if branches.is_hopeless(runs):
                break
            chances, more = [draw.chance for draw in trail], branches._advance()
            while len(firsts) > len(trail):
                first = firsts.pop()
                if self.has_loops and not self._close_loop(len(firsts), first, chances[len(firsts)]):
                    return None, False
            if not more:
                found: dict[Any, float] = {}
                for leaf in self.leaves:
                    found[leaf.result] = found.get(leaf.result, 0.0) + leaf.chance
                return found, self.has_loops
        raise branches.too_many(self.run, self.method)

    def _draw_anew(self, weights: Weights) -> int:
        """Stop the run if this may be an earlier draw again, since finding that out takes another run."""
        if not self._like(weights):
            return self.branches._first_value(weights)
        self.next_weights = weights
        raise Abandoned

    def _like(self, weights: Weights) -> list[Again]:
        """The recent draws that this one may be again. After many false alarms, a round must first come twice."""
        trail = self.branches.trail
        recent = range(len(trail) - 1, max(len(trail) - LONGEST_ROUND, 0) - 1, -1)
        depths = [depth for depth in recent if trail[depth].weights == weights]
        if self.false_alarms > 200 and not self.has_loops:
            values = [draw.index for draw in trail]
            depths = [depth for depth in depths if values[2 * depth - len(trail) : depth] == values[depth:]][:1]
        return list(map(Again, depths))

    def _next_result(self) -> Any:
        """That of the trail's run, or None if it is cut."""
        branches = self.branches
        while True:
            branches.depth, branches.runs, self.next_weights = 0, branches.runs + 1, None
            try:
                result = self.run()
            except Abandoned:
                if (weights := self.next_weights) is None:
                    branches.check_repeated(branches.depth - 1)
                    return None
            else:
                branches.check_repeated(branches.depth)
                return result
            for again in self._like(weights):
                if self._seems_to_repeat(branches.path(), again.depth):
                    self.has_loops = True
                    return again
                self.false_alarms += 1
            try:
                branches._first_value(weights)
            except Abandoned:
                return None

    def _seems_to_repeat(self, path: list[Choice], depth: int) -> bool:
        """Whether a few runs go on alike from a draw, from one round later, and from more than a fixed count allows."""
        sample = self.branches.sample
        for rounds in (*[1] * self.probes, 2, 65):
            seed = self.shuffler.getrandbits(32)
            if sample(self.run, path[:depth], seed) != sample(self.run, path[:depth] + path[depth:] * rounds, seed):
                return False
        return True

    def _close_loop(self, depth: int, first: int, chance: float) -> bool:
        """Share the probability of coming back to a draw among the other leaves under it, if that is right."""
        under = self.leaves[first:]
        rounds = [leaf for leaf in under if type(leaf.result) is Again and leaf.result.depth == depth]
        if not rounds:
            return True
        exits = [leaf for leaf in under if type(leaf.result) is not Again or leaf.result.depth != depth]
        leaving = 1 - math.fsum(leaf.chance for leaf in rounds) / chance
        if leaving < 1e-6 or not self._forgets(depth, rounds, exits, leaving):
            return False
        self.leaves[first:] = [Leaf(leaf.path, leaf.result, leaf.chance / leaving) for leaf in exits]
        return True

    def _forgets(self, depth: int, rounds: list[Leaf], exits: list[Leaf], leaving: float) -> bool:
        """Whether ways out give the same results after rejected rounds, up to as many as have any likelihood."""
        exits = [leaf for leaf in exits if type(leaf.result) is not Again]
        most = min(math.ceil(math.log(CUT) / math.log1p(-min(leaving, 0.9))), MOST_DRAWS)
        counts = [most, most + 1, *range(2, 8), *[1] * max(len(rounds), len(exits))]
        for count, last, way_out in zip(counts, cycle(rounds), cycle(exits)):
            rejected = [*self.shuffler.choices(rounds, k=count - 1), last]
            path = way_out.path[:depth] + [choice for leaf in rejected for choice in leaf.path[depth:]]
            if self.branches.repeat(self.run, path + way_out.path[depth:]) != way_out.result:
                return False
        return bool(exits)
