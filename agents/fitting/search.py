"""Finding the highest point of each subject's posterior, and its curvature there.

A likelihood has plateaus, where a rate or beta is 0, and often several peaks. So many points are screened, and the best
of them climb side by side, with each step of all of them in one compiled call. SciPy's L-BFGS-B finishes from the top.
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

AGREEMENT = 0.01
"""Starts agree if they end within this of the best log posterior."""
GRADIENT_STEP = 1e-6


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
        flat = points.reshape(math.prod(points.shape[:-1]), len(self.parameters))
        values = self.values(flat)
        total = self.likelihood.at(places.repeat(len(flat) // max(len(places), 1)), values)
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


def climb(
    posterior: Posterior, places: NDArray[np.int64], points: Array, tolerance: float, curvatures: Array | None = None
) -> tuple[Array, Array]:
    """Take BFGS steps from each point, within the bounds, until one promises less than `tolerance`."""
    points, heights, (n, k) = points.copy(), posterior(places, points), points.shape
    slopes, reach, eye = posterior.gradients(places, points, heights), np.ones(n), np.eye(k)
    curvatures = np.tile(eye, (n, 1, 1)) if curvatures is None else curvatures.copy()
    going = np.flatnonzero(np.isfinite(heights))
    for _ in range(40 + 20 * k):
        here, slope = points[going], slopes[going]
        movable = ~(((here <= posterior.low) & (slope < 0)) | ((here >= posterior.high) & (slope > 0)))
        system = np.where(movable[:, None] & movable[..., None], curvatures[going], eye) + 1e-9 * eye
        step = np.linalg.solve(system, (slope * movable)[..., None])[..., 0]
        is_worth_it = ((step * slope).sum(axis=1) > tolerance) & (reach[going] > 1e-5)
        going, here, step = going[is_worth_it], here[is_worth_it], step[is_worth_it]
        if not len(going):
            break
        length = np.abs(step).max(axis=1)
        there = here + step * np.minimum(reach[going] / length, 1)[:, None]
        there = np.clip(there, posterior.low, posterior.high)
        height = posterior(places[going], there)
        rose = height > heights[going]
        reach[going] = np.where(rose, np.minimum(2 * reach[going], 2), np.minimum(reach[going], length) / 4)

        moved, step = going[rose], (there - here)[rose]
        slope = posterior.gradients(places[moved], there[rose], height[rose])
        curvatures[moved] = _updated(curvatures[moved], step, slopes[moved] - slope)
        points[moved], heights[moved], slopes[moved] = there[rose], height[rose], slope
    return points, heights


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

    bounds, options = Bounds(posterior.low, posterior.high), {"gtol": 1e-4, "ftol": 1e-10}
    found = minimize(cost, point, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return (found.x, -found.fun) if -found.fun > height else (point, height)


class Peaks(NamedTuple):
    """For each subject: the best point, its log posterior, and how many of the starts reached it."""

    points: Array
    heights: Array
    agreeing: NDArray[np.int64]


@functools.cache
def even_shares(n: int, k: int) -> Array:
    """Points that cover the unit cube evenly, and are the same on every call."""
    from scipy.stats import qmc

    return qmc.Sobol(k, seed=0).random_base2(math.ceil(math.log2(n)))[:n]


def usual_starts(k: int) -> int:
    return 2 + 2 * k if k else 1


def peaks(posterior: Posterior, starts: int, known: Array | None = None) -> Peaks:
    """`known` has a point for each subject, which takes the place of their last start."""
    places, k = np.arange(len(posterior.likelihood.choices.spans)), len(posterior.parameters)
    if k == 0:
        nothing = np.empty((len(places), 0))
        return Peaks(nothing, posterior(places, nothing), np.ones_like(places))
    shares = even_shares(16 * starts, k)
    screened = np.stack([each.spread(column) for each, column in zip(posterior.parameters, shares.T, strict=True)], 1)
    heights = posterior(places, np.broadcast_to(screened, (len(places), *screened.shape)))
    chosen = np.argsort(-heights, axis=1, kind="stable")[:, :starts]
    points = screened[chosen]
    if known is not None:
        points[:, -1] = known
    points, heights = climb(posterior, places.repeat(starts), points.reshape(-1, k), 1e-4)
    points, heights = points.reshape(-1, starts, k), heights.reshape(-1, starts)
    best, top = points[places, heights.argmax(axis=1)], heights.max(axis=1)
    for place in places[np.isfinite(top)]:
        best[place], top[place] = finish(posterior, place, best[place], top[place])
    return Peaks(best, top, np.maximum((heights >= top[:, None] - AGREEMENT).sum(axis=1), 1))
