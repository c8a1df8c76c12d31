"""The estimates, against SciPy, hand work and their stated coverage."""

import tracemalloc

import numpy as np
import pytest
from scipy import stats

from tdmc_agents import estimate, probability_of_improvement
from tdmc_agents.many.statistics import share

REFERENCES = {"mean": np.mean, "median": np.median, "iqm": lambda x, axis=0: stats.trim_mean(x, 0.25, axis=axis)}


@pytest.mark.parametrize("statistic", REFERENCES)
@pytest.mark.parametrize("n", [2, 3, 4, 7, 50])
def test_the_value_is_the_statistic(statistic, n):
    values = np.random.default_rng(n).exponential(size=(n, 2, 3))
    np.testing.assert_allclose(estimate(values, statistic).value, REFERENCES[statistic](values, axis=0), rtol=1e-13)


@pytest.mark.parametrize("statistic", REFERENCES)
def test_the_interval_is_scipys_percentile_bootstrap(statistic):
    values = np.random.default_rng(1).exponential(size=201)
    theirs = stats.bootstrap([values], REFERENCES[statistic], n_resamples=20_000, method="percentile", rng=0)
    low, high = theirs.confidence_interval
    ours = estimate(values, statistic, resamples=20_000)
    assert (ours.low, ours.high) == pytest.approx((low, high), abs=0.05 * (high - low))


@pytest.mark.parametrize("statistic", REFERENCES)
def test_intervals_cover_the_truth_95_times_in_100(statistic):
    _, low, high = estimate(np.random.default_rng(2).normal(size=(200, 1000)), statistic)
    assert np.mean((low <= 0) & (high >= 0)) == pytest.approx(0.95, abs=0.021)  # three standard errors


def test_the_order_of_the_seeds_does_not_matter():
    values = np.random.default_rng(3).normal(size=30)
    assert estimate(values) == estimate(values[::-1])


def test_odd_values():
    assert estimate([0.1] * 7) == (0.1, 0.1, 0.1)
    assert np.isnan(estimate([1, np.nan, 3], "median")).all()
    assert f"{estimate([2.0]):.1f}" == "2.0"
    assert estimate([1, 2, 3, -np.inf]).value == -np.inf
    assert estimate([1, 2, 3, -np.inf], "iqm").value == 1.5
    assert estimate([[1, np.nan], [3, 4]]).value[0] == 2


def test_memory_does_not_grow_with_seeds_times_resamples():
    tracemalloc.start()
    estimate(np.arange(10_000), "iqm")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000 * 2000 * 8 / 2


def test_probability_of_improvement_is_mann_and_whitneys():
    assert probability_of_improvement([1, 2, 3], [2, 2]).value == 0.5
    assert probability_of_improvement([3, 4], [1, 2]) == (1, 1, 1)
    rng = np.random.default_rng(4)
    a, b = rng.integers(8, size=60) + 1, rng.integers(8, size=45)
    ours = probability_of_improvement(a, b)
    assert ours.value == pytest.approx(stats.mannwhitneyu(a, b).statistic / (60 * 45))

    def chance(x, y):
        return np.mean(np.sign(x[:, None] - y)) / 2 + 0.5

    theirs = stats.bootstrap([a, b], chance, n_resamples=5000, method="percentile", rng=0).confidence_interval
    assert (ours.low, ours.high) == pytest.approx(theirs, abs=0.015)
    assert np.isnan(probability_of_improvement([1], [0, 2]).low)


@pytest.mark.parametrize("successes", [0, 1, 13, 20])
def test_a_share_has_the_exact_binomial_interval(successes):
    expected = stats.binomtest(successes, 20).proportion_ci(method="exact")
    assert share(np.arange(20) < successes) == pytest.approx((successes / 20, *expected))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: estimate([]), "at least one seed"),
        (lambda: estimate([1, 2], "average"), "mean, median, iqm"),
        (lambda: estimate([1, 2], confidence=95), "between 0 and 1"),
        (lambda: estimate([1, 2], resamples=0), "at least 1"),
        (lambda: share([]), "at least one seed"),
        (lambda: probability_of_improvement([1, np.nan], [1]), "NaN"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
