"""The settings that are free: their bounds, their priors, and the coordinates in which they are searched.

A setting has a *value*, which the agent gets. Its prior is a density on a *scale*, which is the value itself unless a
transform is asked for, and the estimate is the mode on that scale. The search moves a *coordinate*, in which a step of
1 is a large change wherever it is taken, and which reaches both bounds.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import special

from gym_tdmc.checks import one_of
from tdmc_agents.fitting.likelihood import Likelihood

Array: TypeAlias = NDArray[np.float64]

NEAR = 0.01
"""A coordinate is the logarithm of the distance to a bound, down to about this share of the setting's usual size."""
FAR = 1e6
"""An infinite bound is searched up to this many times the usual size."""


@dataclass(frozen=True)
class Free:
    """A free setting in full. Without `low` and `high`, the bounds are those of the setting and of its prior.

    `prior` is one of SciPy's distributions, and a density on `scale`. That is "natural" for the value itself, "logit"
    or "probit" for its place between the bounds, or "log" for its distance above `low`.
    """

    low: float | None = None
    high: float | None = None
    prior: Any = None
    scale: str = "natural"


FreeSettings: TypeAlias = Mapping[str, Any] | Iterable[str]
"""Names, or a mapping from each to (low, high), to one of SciPy's distributions, or to a `Free`."""


@dataclass(frozen=True)
class Normal:
    """A prior that is quick to make, with a mean and a deviation."""

    mean: float
    sd: float

    def logpdf(self, x: Array) -> Array:
        return -0.5 * ((x - self.mean) / self.sd) ** 2 - math.log(self.sd * math.sqrt(2 * math.pi))

    def ppf(self, share: Array) -> Array:
        return self.mean + self.sd * special.ndtri(share)


@dataclass(frozen=True)
class _Uniform:
    width: float

    def logpdf(self, x: Array) -> Array:
        return np.full(np.shape(x), -math.log(self.width))


@dataclass(frozen=True)
class Parameter:
    """A `Free` that has been checked. `size` is the order of magnitude that its values usually have."""

    name: str
    low: float
    high: float
    prior: Any = None
    scale: str = "natural"
    size: float = 1.0
    whole: bool = False
    prior_is_natural: bool = True
    """If so, and the scale is not, the prior is carried over to the scale by the change of variable."""

    @functools.cached_property
    def _gaps(self) -> tuple[float, float]:
        """How far beyond each bound the coordinate would be infinite."""
        width = self.high - self.low
        return NEAR * min(width, self.size), NEAR * width * (1 if width <= self.size else 100)

    @functools.cached_property
    def _shape(self) -> str:
        if self.scale != "natural":
            return self.scale
        return "signed" if self.low < 0 else "between" if self.high < math.inf else "above"

    def value(self, coordinate: Array) -> Array:
        low, high, (below, above) = self.low, self.high, self._gaps
        match self._shape:
            case "logit":
                return low + (high - low) * special.expit(coordinate)
            case "probit":
                return low + (high - low) * special.ndtr(coordinate)
            case "log":
                return np.minimum(low + np.exp(coordinate), high)
            case "linear":
                return np.minimum(self.size * coordinate, high)
            case "signed":
                value = self.size / 4 * np.sinh(coordinate)
            case "above":
                value = low - below + np.exp(coordinate)
            case _:
                value = low - below + (high - low + below + above) * special.expit(coordinate)
        return np.minimum(np.maximum(value, low), high)

    def coordinate(self, value: Any) -> Array:
        low, high, (below, above) = self.low, self.high, self._gaps
        with np.errstate(divide="ignore"):
            match self._shape:
                case "logit":
                    return special.logit((value - low) / (high - low))
                case "probit":
                    return special.ndtri((value - low) / (high - low))
                case "log":
                    return np.log(value - low)
                case "linear":
                    return value / self.size
                case "signed":
                    return np.arcsinh(4 * value / self.size)
                case "above":
                    return np.log(value - low + below)
                case _:
                    return np.log((value - low + below) / (high - value + above))

    def slope(self, coordinate: Array) -> Array:
        """The derivative of the value by the coordinate."""
        low, high, (below, above) = self.low, self.high, self._gaps
        match self._shape:
            case "probit":
                return (high - low) * np.exp(Normal(0, 1).logpdf(coordinate))
            case "log" | "above":
                return np.exp(coordinate)
            case "linear":
                return np.full(np.shape(coordinate), self.size)
            case "signed":
                return self.size / 4 * np.cosh(coordinate)
            case shape:
                width = high - low if shape == "logit" else high - low + below + above
                return width * special.expit(coordinate) * special.expit(-coordinate)

    def log_prior(self, coordinate: Array, value: Array) -> Array:
        if self.scale == "natural":
            return self.prior.logpdf(value)
        if self.prior_is_natural:
            return self.prior.logpdf(value) + np.log(self.slope(coordinate))
        return self.prior.logpdf(coordinate)

    @functools.cached_property
    def limits(self) -> Array:
        """The least and the greatest coordinate."""
        if self.scale != "natural":
            most = {"logit": 25.0, "probit": 7.0, "log": 25.0, "linear": FAR}[self.scale]
            return np.clip(self.coordinate(np.array([self.low, self.high])), -most, most)
        ends = np.array([self.low, self.high])
        ends = np.where(
            np.isinf(ends), np.sign(ends) * FAR * self.size + np.nan_to_num(ends[::-1], posinf=0, neginf=0), ends
        )
        if self.prior is not None:  # a density can be 0 or infinite at the end of its support
            ends += np.where(np.isfinite(self.prior.logpdf(ends)), 0, [1, -1]) * 1e-9 * min(ends[1] - ends[0], 1)
        return self.coordinate(ends)

    def spread(self, shares: Array) -> Array:
        """Coordinates that cover the likely values, for numbers from 0 to 1. Those two give the outermost."""
        if quantile := getattr(self.prior, "ppf", None) or getattr(self.prior, "icdf", None):
            shares = NEAR + (1 - 2 * NEAR) * shares
            if not self.prior_is_natural:
                return np.clip(quantile(shares), *self.limits)
            below, within = self.prior.cdf(self.low), math.exp(self.log_prior_mass)
            return np.clip(
                self.coordinate(np.clip(quantile(below + within * shares), self.low, self.high)), *self.limits
            )
        low = self.low if self.low > -math.inf else min(self.high, 0) - 2 * self.size
        high = self.high if self.high < math.inf else max(low, 0) + (2 if low < 0 else 20) * self.size
        margin = NEAR * min(high - low, self.size)
        first, last = self.coordinate(np.array([low + margin, high - margin]))
        spread = first + (last - first) * shares
        if self._shape == "signed" and high > 0:
            near_first, near_last = np.clip(self.coordinate(np.array([-2, 2]) * self.size), first, last)
            spread = np.where((shares == 0) | (shares == 1), spread, near_first + (near_last - near_first) * shares)
        return np.clip(spread, *self.limits)

    @property
    def log_prior_mass(self) -> float:
        """How much of the prior lies within the bounds."""
        if self.prior is None or isinstance(self.prior, Normal | _Uniform):
            return 0.0
        ends = np.array([self.low, self.high])
        return math.log(np.ptp(self.prior.cdf(ends if self.prior_is_natural else self.coordinate(ends))))

    def unbounded(self) -> Parameter:
        """The same setting and prior, on a scale that has no bounds. Finite bounds alone become a uniform prior."""
        if self.scale == "natural":
            scale = "linear" if self.low == -math.inf else "log" if self.high == math.inf else "logit"
            return dataclasses.replace(self, scale=scale, prior_is_natural=True).unbounded()
        if self.prior is None and self.high - self.low < math.inf:
            return dataclasses.replace(self, prior=_Uniform(self.high - self.low), prior_is_natural=True)
        return self


def _as_free(name: str, given: Any) -> Free:
    if isinstance(given, Free) or given is None:
        return given or Free()
    if hasattr(given, "logpdf"):
        return Free(prior=given)
    if isinstance(given, tuple | list) and len(given) == 2:
        return Free(*given)
    raise TypeError(
        f"free[{name!r}] must be (low, high), a distribution such as scipy.stats.gamma(3), or a Free, not {given!r}. "
        f"To fix a setting, give it as a keyword: {name}=..."
    )


def _support(name: str, prior: Any) -> tuple[float, float]:
    try:
        low, high = map(float, prior.support())
        prior.logpdf(np.zeros(2))
    except (AttributeError, TypeError, ValueError):
        low = high = math.nan
    if not low < high:
        raise TypeError(
            f"The prior of {name} must be one of SciPy's continuous distributions with valid parameters, such as "
            f"scipy.stats.gamma(3), not {prior!r}"
        )
    return low, high


def _parameter(name: str, free: Free, likelihood: Likelihood) -> Parameter:
    scale = one_of(f"The scale of {name}", free.scale, ("natural", "logit", "probit", "log"))
    least, most, kind = likelihood.model.limits_of(name)
    low, high = float(least if free.low is None else free.low), float(most if free.high is None else free.high)
    if not least <= low < high <= most:
        raise ValueError(
            f"The bounds of {name} must satisfy {least:g} <= low < high <= {most:g}, not ({low:g}, {high:g})"
        )
    if free.prior is not None:
        start, end = _support(name, free.prior)
        if scale == "natural":
            low, high = max(low, start), min(high, end)
        elif math.isfinite(start) or math.isfinite(end):
            raise ValueError(f"On the {scale} scale, {name} needs a prior without bounds, such as scipy.stats.norm()")
        if low >= high or (scale == "natural" and not np.ptp(free.prior.cdf(np.array([low, high]))) > 0):
            raise ValueError(f"The prior of {name} lies outside its bounds. Give one that covers them.")
    if scale != "natural" and not math.isfinite(low if scale == "log" else high - low):
        raise ValueError(f"The {scale} scale needs finite bounds, and {name} has ({low:g}, {high:g}). Give Free some.")
    if kind is not float and (free.prior is not None or scale != "natural" or not high - low <= 100):
        raise ValueError(f"{name} is a whole number, so each value is tried. Give it (low, high), at most 100 apart.")
    return Parameter(
        name, low, high, free.prior, scale, likelihood.size_of(name), kind is not float, scale == "natural"
    )


def free_names(free: FreeSettings) -> list[str]:
    return list(dict.fromkeys([free] if isinstance(free, str) else free))


def parameters_of(free: FreeSettings, likelihood: Likelihood) -> list[Parameter]:
    given = free if isinstance(free, Mapping) else dict.fromkeys(free_names(free))
    return [_parameter(name, _as_free(name, each), likelihood) for name, each in given.items()]
