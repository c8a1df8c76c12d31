"""What the curvature at an optimum says: standard errors, and Laplace's approximation of the evidence.

log evidence = log p(choices, x) + (k / 2) log 2 pi - (1 / 2) log det H

H is minus the Hessian at the mode x. The mode is taken on a scale without bounds, where a Gaussian can fit.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from tdmc_agents.fitting.parameters import Array
from tdmc_agents.fitting.search import Posterior, nearest_peaks

STEP = 1e-3
FLAT = 1e-3
"""With less curvature than this, a standard error is over 30 in coordinates that span about 10."""


def curvature(posterior: Posterior, points: Array) -> Array:
    """Minus the Hessian at each subject's point, by central differences. At a bound it is taken just inside."""
    n, k = points.shape
    sizes = np.minimum(STEP, (posterior.high - posterior.low) / 4)
    eye, (first, second) = np.diag(sizes), np.triu_indices(k, 1)
    offsets = np.vstack([eye, eye[first] + eye[second]])
    centres = np.clip(points, posterior.low + sizes, posterior.high - sizes)
    heights = posterior(np.arange(n), centres[:, None] + np.vstack([np.zeros(k), offsets, -offsets]))
    with np.errstate(invalid="ignore"):
        falls = 2 * heights[:, :1] - heights[:, 1 : 1 + len(offsets)] - heights[:, 1 + len(offsets) :]
        result = falls[:, :k, None] * np.eye(k)
        result[:, first, second] = result[:, second, first] = (falls[:, k:] - falls[:, first] - falls[:, second]) / 2
    return result / np.outer(sizes, sizes)


def errors_of(curvatures: Array, on_bound: NDArray[np.bool_]) -> tuple[Array, NDArray[np.str_]]:
    """The standard error of each coordinate, with those on a bound held there, and a word on each Hessian."""
    eye = np.eye(curvatures.shape[1])
    inner = np.where(on_bound[:, None] | on_bound[..., None], eye, curvatures)
    is_finite = np.isfinite(inner.sum(axis=(1, 2)))
    sizes, directions = np.linalg.eigh(np.where(is_finite[:, None, None], inner, eye))
    least = sizes.min(axis=1, initial=1.0)
    verdicts = np.select([~is_finite, least < -10 * FLAT, least < FLAT], ["not finite", "indefinite", "singular"], "ok")
    shares, is_flat = directions**2, (sizes < FLAT)[:, None]
    variances = (shares / np.where(is_flat, np.inf, sizes[:, None])).sum(axis=2)
    unknown = on_bound | ((shares * is_flat).sum(axis=2) > 1e-4) | ~np.isin(verdicts, ("ok", "singular"))[:, None]
    return np.where(unknown, np.nan, np.sqrt(variances)), verdicts


def covariances_under_group(curvatures: Array, sds: Array) -> Array:
    """Each subject's posterior covariance, which in no direction is taken to exceed that of the group's prior."""
    sizes, directions = np.linalg.eigh(np.nan_to_num(curvatures * np.outer(sds, sds), posinf=0, neginf=0))
    return (directions / np.maximum(sizes, 1)[:, None]) @ directions.transpose(0, 2, 1) * np.outer(sds, sds)


def laplace(heights: Array, curvatures: Array) -> Array:
    """NaN where the Hessian is bad."""
    n, k = curvatures.shape[:2]
    is_good = errors_of(curvatures, np.zeros((n, k), bool))[1] == "ok"
    log_det = np.linalg.slogdet(np.where(is_good[:, None, None], curvatures, np.eye(k)))[1]
    return np.where(is_good, heights + k / 2 * math.log(2 * math.pi) - log_det / 2, np.nan)


def log_evidence(posterior: Posterior, points: Array, heights: Array, curvatures: Array) -> Array:
    """For each subject, from the optimum. Bounds alone stand for a uniform prior."""
    parameters = posterior.parameters
    if any(each.prior is None and each.high - each.low == math.inf for each in parameters):
        return np.full(len(points), np.nan)
    if any(each.scale == "natural" or each.prior is None for each in parameters):
        unbounded = [each.unbounded() for each in parameters]
        starts = [
            new.coordinate(old.value(column)) if old.scale == "natural" else column
            for old, new, column in zip(parameters, unbounded, points.T, strict=True)
        ]
        posterior = Posterior(posterior.likelihood, unbounded, posterior.whole)
        inside = np.clip(np.nan_to_num(np.stack(starts, axis=1), posinf=4, neginf=-4), posterior.low, posterior.high)
        points, heights = nearest_peaks(posterior, inside)
        curvatures = curvature(posterior, points)
    return laplace(heights, curvatures) - sum(each.log_prior_mass for each in parameters)
