"""Finding the highest point of each subject's posterior.

A likelihood has plateaus, where a rate or beta is 0, and often several peaks, some of them against a bound: a tiny rate
with the greatest beta, for one. So many points are screened, and the best of them climb. Two come from anywhere, and
one from each face of the box of bounds. A subject whose starts end on several peaks of much the same height gets more.

The starts of all subjects climb side by side, since one compiled call then takes a step for all. SciPy's optimizers
take one problem at a time, so L-BFGS-B gets only each subject's highest point, if that is not yet level.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tdmc_agents.fitting.likelihood import Likelihood
from tdmc_agents.fitting.parameters import Array, Parameter

FEW_SETTINGS = 2
"""With more, a start that is far behind may still be on its way to the highest peak, so none gives up."""
AGREEMENT = 0.01
"""Starts agree if they end within this of the best log posterior."""
GRADIENT_STEP = 1e-7
LEVEL = 1e-3
"""A point is an optimum if no slope within the bounds is steeper."""
SCREENED_A_START = 16
STEPS_ON_A_FACE = 3
SAME_PLACE = 0.5
"""A start that comes this near a higher one in every coordinate is taken to end where that does."""


class Posterior:
    """The log posterior by the coordinates of `parameters`. `whole` has values for the likelihood's other names."""

    def __init__(self, likelihood: Likelihood, parameters: Sequence[Parameter], whole: dict[str, float]) -> None:
        self.likelihood, self.parameters, self.whole = likelihood, parameters, whole
        self.low, self.high = np.reshape([each.limits for each in parameters], (-1, 2)).T

    def values(self, points: Array) -> Array:
        """A column for each of the likelihood's names."""
        columns = {each.name: each.value(column) for each, column in zip(self.parameters, points.T, strict=True)}
        values = np.empty((len(points), len(self.likelihood.names)))
        for column, name in enumerate(self.likelihood.names):
            values[:, column] = columns[name] if name in columns else self.whole[name]
        return values

    def __call__(self, places: NDArray[np.int64], points: Array) -> Array:
        """`points` has a row for each place, or an array of them."""
        if not len(places):
            return np.empty(points.shape[:-1])
        flat = points.reshape(math.prod(points.shape[:-1]), len(self.parameters))
        values = self.values(flat)
        total = self.likelihood.at(places.repeat(len(flat) // len(places)), values)
        for each, column in zip(self.parameters, flat.T, strict=True):
            if each.prior is not None:
                total += each.log_prior(column, values[:, self.likelihood.names.index(each.name)])
        return total.reshape(points.shape[:-1])

    def neighbours(self, points: Array) -> tuple[Array, Array]:
        """For each point, one a small step away along each coordinate, and those steps."""
        steps = np.where(points + GRADIENT_STEP > self.high, -GRADIENT_STEP, GRADIENT_STEP)
        return points[:, None] + steps[:, None] * np.eye(points.shape[1]), steps

    def gradients(self, places: NDArray[np.int64], points: Array, heights: Array) -> Array:
        around, steps = self.neighbours(points)
        with np.errstate(invalid="ignore"):
            slopes = (self(places, around) - heights[:, None]) / steps
        return np.where(np.isfinite(slopes), slopes, 0.0)


class Climb:
    """BFGS steps within the bounds, from `points` of shape (subjects, starts, coordinates), for those at `places`."""

    def __init__(
        self, posterior: Posterior, places: NDArray[np.int64], points: Array, curvatures: Array | None = None
    ) -> None:
        self.posterior, (n, self.n_starts, k) = posterior, points.shape
        self.places, self.points = places.repeat(self.n_starts), points.reshape(-1, k).copy()
        self.heights = posterior(self.places, self.points)
        self.slopes = posterior.gradients(self.places, self.points, self.heights)
        self.curvatures = np.tile(np.eye(k), (len(self.points), 1, 1)) if curvatures is None else curvatures.copy()
        self.reach, self.follows = np.ones(n * self.n_starts), np.arange(n * self.n_starts)

    def run(self, faces: NDArray[np.bool_] | None = None, patience: float = math.inf) -> tuple[Array, Array]:
        """Each subject's highest point, and the height at which each start ended.

        `faces` marks the coordinates that each start keeps at first. A start gives up when it is further behind its
        subject's best than it may yet gain, by a margin that shrinks by the factor `patience` on each step.
        """
        n_starts, k = self.n_starts, self.points.shape[1]
        going, heights = np.flatnonzero(np.isfinite(self.heights)), self.heights.reshape(-1, n_starts)
        for count in range(40 + 20 * k):
            held = faces[going % n_starts] if faces is not None and count < STEPS_ON_A_FACE else np.zeros((1, k), bool)
            steps = self._steps(going, held)
            promise = (steps * self.slopes[going]).sum(axis=1)
            behind = heights.max(axis=1)[going // n_starts] - self.heights[going]
            goes_on = (promise > np.clip(behind / 300, 1e-8, 0.01)) & (self.reach[going] > 1e-6) | held.any(axis=1)
            if patience < 1:
                goes_on &= (behind <= 2 * promise + 20 * patience**count) & ~self._joins(going)
            going, steps = going[goes_on], steps[goes_on]
            if not len(going):
                break
            self._move(going, steps)
            if held.any():
                self.reach[going] = np.maximum(self.reach[going], 0.25)
        while (self.follows != self.follows[self.follows]).any():
            self.follows = self.follows[self.follows]
        best = heights.argmax(axis=1) + n_starts * np.arange(len(heights))
        return self.points[best], self.heights[self.follows].reshape(-1, n_starts)

    def _steps(self, rows: NDArray[np.int64], held: NDArray[np.bool_]) -> Array:
        here, slopes, eye = self.points[rows], self.slopes[rows], np.eye(self.points.shape[1])
        movable = ~(held | np.where(slopes < 0, here <= self.posterior.low, here >= self.posterior.high))
        system = np.where(movable[:, None] & movable[..., None], self.curvatures[rows], eye) + 1e-9 * eye
        return np.linalg.solve(system, (slopes * movable)[..., None])[..., 0]

    def _joins(self, rows: NDArray[np.int64]) -> NDArray[np.bool_]:
        fellows = (rows - rows % self.n_starts)[:, None] + np.arange(self.n_starts)
        is_near = np.abs(self.points[fellows] - self.points[rows, None]).max(axis=2) < SAME_PLACE
        leads = is_near & (self.heights[fellows] > self.heights[rows, None])
        self.follows[rows] = np.where(leads.any(axis=1), fellows[:, 0] + leads.argmax(axis=1), rows)
        return self.follows[rows] != rows

    def _move(self, rows: NDArray[np.int64], steps: Array) -> None:
        posterior, here, reach = self.posterior, self.points[rows], self.reach[rows]
        lengths = np.abs(steps).max(axis=1) + 1e-300
        there = np.clip(here + steps * (np.minimum(reach, lengths) / lengths)[:, None], posterior.low, posterior.high)
        heights = posterior(self.places[rows], there)
        rose = heights > self.heights[rows]
        self.reach[rows] = np.where(rose, np.minimum(2 * reach, 2), np.minimum(reach, lengths) / 4)

        rows, here, there, heights = rows[rose], here[rose], there[rose], heights[rose]
        slopes = posterior.gradients(self.places[rows], there, heights)
        self.curvatures[rows] = _updated(self.curvatures[rows], there - here, self.slopes[rows] - slopes)
        self.points[rows], self.heights[rows], self.slopes[rows] = there, heights, slopes


def nearest_peaks(posterior: Posterior, points: Array, curvatures: Array | None = None) -> tuple[Array, Array]:
    """The peak above each subject's point, and its height."""
    points, heights = Climb(posterior, np.arange(len(points)), points[:, None], curvatures).run()
    return points, heights[:, 0]


def _updated(curvatures: Array, step: Array, fall: Array) -> Array:
    """The BFGS update with Powell's damping, which keeps it positive (Nocedal and Wright, procedure 18.2)."""
    expected = (curvatures * step[:, None]).sum(axis=2)
    before, seen = (expected * step).sum(axis=1) + 1e-300, (fall * step).sum(axis=1)
    share = 0.8 * before / np.maximum(before - seen, 0.8 * before)
    fall = share[:, None] * fall + (1 - share[:, None]) * expected
    added = fall[:, None] * fall[..., None] / ((fall * step).sum(axis=1) + 1e-300)[:, None, None]
    return curvatures + added - expected[:, None] * expected[..., None] / before[:, None, None]


def finish(posterior: Posterior, place: int, point: Array, height: float) -> tuple[Array, float]:
    """The optimum that SciPy reaches from a point."""
    from scipy.optimize import Bounds, minimize

    places = np.array([place])

    def cost(at: Array) -> tuple[float, Array]:
        around, steps = posterior.neighbours(at[None])
        costs = -posterior(places, np.vstack([at, around[0]])[None])[0]
        if not np.isfinite(costs).all():
            return (costs[0] if np.isfinite(costs[0]) else 100 - height), np.zeros(len(at))
        return costs[0], (costs[1:] - costs[0]) / steps[0]

    bounds, options = Bounds(posterior.low, posterior.high), {"gtol": LEVEL, "ftol": 1e-10}
    found = minimize(cost, point, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return (found.x, -found.fun) if -found.fun > height else (point, height)


class Peaks(NamedTuple):
    """For each subject: the best point, its log posterior, how many starts climbed, and how many of them reached it."""

    points: Array
    heights: Array
    starts: NDArray[np.int64]
    agreeing: NDArray[np.int64]


@functools.cache
def even_shares(n: int, k: int) -> Array:
    """Points that cover the unit cube evenly, and are the same on every call."""
    from scipy.stats import qmc

    return qmc.Sobol(k, seed=0).random_base2(math.ceil(math.log2(n)))[:n]


def _screened(posterior: Posterior, places: NDArray[np.int64], shares: Array) -> tuple[Array, Array]:
    points = np.stack([each.spread(column) for each, column in zip(posterior.parameters, shares.T, strict=True)], 1)
    return points, posterior(places, np.broadcast_to(points, (len(places), *points.shape)))


def _from_faces(posterior: Posterior, places: NDArray[np.int64], patience: float) -> tuple[Array, Array]:
    k = len(posterior.parameters)
    faces = np.vstack([np.zeros((2, k), bool), np.eye(k, dtype=bool).repeat(2, axis=0)])
    shares = even_shares(SCREENED_A_START * len(faces), k).reshape(-1, *faces.shape)
    shares = np.where(faces, np.arange(len(faces))[:, None] % 2, shares).reshape(-1, k)
    points, heights = _screened(posterior, places, shares)
    best = heights.reshape(len(places), -1, len(faces)).argmax(axis=1) * len(faces) + np.arange(len(faces))
    return Climb(posterior, places, points[best]).run(faces, patience)


def _from_inside(posterior: Posterior, places: NDArray[np.int64], n: int, patience: float) -> tuple[Array, Array]:
    shares = even_shares(2 * SCREENED_A_START * n, len(posterior.parameters))[SCREENED_A_START * n :]
    points, heights = _screened(posterior, places, shares)
    return Climb(posterior, places, points[np.argsort(-heights, kind="stable")[:, :n]]).run(patience=patience)


def _is_rugged(ends: Array) -> NDArray[np.bool_]:
    """Whether starts ended at three different heights within 1 of the best, or found nothing possible."""
    ranked = np.sort(np.maximum(ends, -1e300), axis=1)
    is_rival = (np.diff(ranked, axis=1) > 3 * AGREEMENT) & (ranked[:, :-1] > ranked[:, -1:] - 1)
    return (is_rival.sum(axis=1) >= 2) | ~np.isfinite(ends).any(axis=1)


def peaks(posterior: Posterior, starts: int | None = None, known: Array | None = None) -> Peaks:
    """With `starts`, that many more climb for every subject, and none gives up. `known` has one more for each."""
    places, k = np.arange(len(posterior.likelihood.choices.spans)), len(posterior.parameters)
    if k == 0:
        nothing, ones = np.empty((len(places), 0)), np.ones_like(places)
        return Peaks(nothing, posterior(places, nothing), ones, ones)
    best, ends = _from_faces(posterior, places, math.inf if starts or k > FEW_SETTINGS else 0.7)
    rounds = [] if known is None else [(places, *Climb(posterior, places, known[:, None]).run())]
    if starts:
        rounds.append((places, *_from_inside(posterior, places, starts, math.inf)))
    elif len(rugged := places[_is_rugged(ends)]):
        rounds.append((rugged, *_from_inside(posterior, rugged, ends.shape[1], 0.85)))
    for some, points, heights in rounds:
        is_higher = heights.max(axis=1) > np.nanmax(ends[some], axis=1)
        best[some[is_higher]] = points[is_higher]
        ends = np.pad(ends, [(0, 0), (0, heights.shape[1])], constant_values=np.nan)
        ends[some, -heights.shape[1] :] = heights
    top = np.nanmax(ends, axis=1)
    slopes = posterior.gradients(places, best, top)
    is_level = np.abs(np.clip(best + slopes, posterior.low, posterior.high) - best).max(axis=1) < LEVEL
    for place in places[np.isfinite(top) & ~is_level]:
        best[place], top[place] = finish(posterior, place, best[place], top[place])
    agreeing = np.maximum((ends >= top[:, None] - AGREEMENT).sum(axis=1), 1) * np.isfinite(top)
    return Peaks(best, top, (~np.isnan(ends)).sum(axis=1), agreeing)
