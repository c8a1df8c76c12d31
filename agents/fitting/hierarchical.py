"""Estimating the group together with its subjects, by expectation-maximisation (Huys and others 2011).

On a scale without bounds, each setting is normal in the group. The E-step finds each subject's mode m and covariance C
under that prior. The M-step moves towards

    mean = the mean of m;  variance = [sum of (m - mean)^2 + C, plus SMALL_SD^2] / (subjects + 1)

The one added subject keeps a variance that the data say little about from falling to 0. Plain EM creeps there, so the
mean takes a Newton step and the variance MacKay's, both of which have the same fixed point.
"""

from __future__ import annotations

import dataclasses
import functools
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tdmc_agents.fitting.crew import Columns, Crew
from tdmc_agents.fitting.fits import FitWarning
from tdmc_agents.fitting.laplace import covariances_under_group, curvature, errors_of
from tdmc_agents.fitting.likelihood import Likelihood
from tdmc_agents.fitting.parameters import Array, Normal, Parameter
from tdmc_agents.fitting.search import AGREEMENT, Posterior, nearest_peaks, peaks

if TYPE_CHECKING:
    import pandas as pd

SMALL_SD = 0.25
TOLERANCE = 1e-3
MOST_ITERATIONS = 500


def _under(parameters: Sequence[Parameter], means: Array, sds: Array) -> list[Parameter]:
    return [
        dataclasses.replace(each, prior=Normal(mean, sd), prior_is_natural=False)
        for each, mean, sd in zip(parameters, means.tolist(), sds.tolist(), strict=True)
    ]


def _searched(likelihood: Likelihood, parameters: Sequence[Parameter], starts: int | None) -> Columns:
    found = peaks(Posterior(likelihood, parameters, {}), starts)
    return {"points": found.points, "heights": found.heights}


def _expectation(likelihood: Likelihood, parameters: Sequence[Parameter], points: Array, curvatures: Array) -> Columns:
    posterior = Posterior(likelihood, parameters, {})
    points, heights = nearest_peaks(posterior, points, curvatures)
    covariances = covariances_under_group(
        curvature(posterior, points), np.array([each.prior.sd for each in parameters])
    )
    return {"points": points, "heights": heights, "curvatures": np.linalg.inv(covariances)}


def _information(curvatures: Array, sds: Array) -> Array:
    """What the subjects' choices say about the group's mean (Louis 1982)."""
    precision = np.diag(sds**-2)
    return (precision - precision @ np.linalg.inv(curvatures) @ precision).sum(axis=0)


def fit_group(
    crew: Crew, parameters: Sequence[Parameter], starts: int | None
) -> tuple[list[Parameter], Array, pd.DataFrame]:
    """The parameters with the group as their prior, each subject's mode under it, and the table of `Fits.group`."""
    unbounded = [each.unbounded() for each in parameters]
    ranges = np.array([each.spread(np.array([0.0, 1.0])) for each in unbounded])
    means, sds = ranges.mean(axis=1), np.ptp(ranges, axis=1) / 4
    broad = _under(unbounded, means, sds)
    first = [
        wide if given.prior is None else own for given, own, wide in zip(parameters, unbounded, broad, strict=True)
    ]
    points = crew.map(functools.partial(_searched, parameters=first, starts=starts))["points"]
    means, sds = points.mean(axis=0), np.maximum(points.std(axis=0), 0.5)
    curvatures, pace, last = np.tile(np.diag(sds**-2), (len(points), 1, 1)), 1.0, np.zeros(2 * len(means))

    for _ in range(MOST_ITERATIONS):
        group = _under(unbounded, means, sds)
        found = crew.map(functools.partial(_expectation, parameters=group), points=points, curvatures=curvatures)
        points, curvatures = found["points"], found["curvatures"]
        gaps, information = points - means, _information(curvatures, sds)
        shift = np.linalg.solve(information + np.diag(0.1 / sds**2), gaps.sum(axis=0) / sds**2)
        variances = ((gaps**2).sum(axis=0) + SMALL_SD**2) / (np.diag(information) * sds**2 + 1)
        step = np.append(shift, np.log(variances / sds**2) / 2)
        pace = pace / 2 if step @ last < 0 else min(pace * 1.2, 1.0)
        last = step * pace / max(2 * np.abs(step).max(), 1)
        if np.abs(last).max() < TOLERANCE:
            # Under the group that has been found, a subject may have a higher peak elsewhere.
            searched = crew.map(functools.partial(_searched, parameters=group, starts=starts))
            is_higher = searched["heights"] > found["heights"] + AGREEMENT
            if not is_higher.any():
                break
            points[is_higher], pace = searched["points"][is_higher], 1.0
        means, sds = means + last[: len(means)], sds * np.exp(last[len(means) :])
    else:
        warnings.warn(
            f"The group's estimate was still changing after {MOST_ITERATIONS} iterations. Fix a setting that the "
            "choices say little about.",
            FitWarning,
            stacklevel=3,
        )
    return group, points, _table(group, information)


def _table(group: Sequence[Parameter], information: Array) -> pd.DataFrame:
    import pandas as pd

    errors, rows = errors_of(information[None], np.zeros((1, len(group)), bool))[0][0], {}
    for each, error in zip(group, errors, strict=True):
        unit, mean = each.size if each.scale == "linear" else 1.0, each.prior.mean
        rows[each.name] = (
            *(each.scale, unit * mean, unit * error, unit * each.prior.sd),
            *each.value(mean + 1.96 * np.array([0, -error, error])),
        )
    columns = ["scale", "mean", "mean_se", "sd", "median", "low", "high"]
    return pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("setting")
