"""Which model is the most common among the subjects, when each may follow another.

The shares of the models have a flat Dirichlet prior, and their posterior is found by variational Bayes (Stephan and
others 2009). A model's exceedance is the probability that its share is the largest. The omnibus risk is the probability
that all shares are equal, and protects it (Rigoux and others 2014):

    protected exceedance = (1 - risk) exceedance + risk / models
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from tdmc_agents.fitting.parameters import Array

if TYPE_CHECKING:
    import pandas as pd


def _chance_of_largest(counts: Array, model: int) -> float:
    """A Dirichlet draw is a set of gamma draws, divided by their sum."""
    from scipy.integrate import quad

    def others_are_below(quantile: float) -> float:
        return special.gammainc(np.delete(counts, model), special.gammaincinv(counts[model], quantile)).prod()

    # Without full_output, SciPy warns that a very small integral may diverge. A bounded function's cannot.
    return quad(others_are_below, 0, 1, epsabs=1e-7, epsrel=1e-7, full_output=True)[0]


def exceedance(log_evidence: Any) -> pd.DataFrame:
    """From a table with a row for each subject and a column for each model, a row for each model.

    Its columns are frequency, the expected share of subjects; exceedance; protected_exceedance; and omnibus_risk.
    """
    import pandas as pd

    table = pd.DataFrame(log_evidence)
    evidence = table.to_numpy(np.float64)
    n, k = evidence.shape
    if n < 1 or k < 2:
        raise ValueError(f"Give a row for each subject and a column for each of two or more models, not {n} by {k}")
    for row, column in np.argwhere(~(evidence < np.inf) | np.isneginf(evidence).all(axis=1)[:, None])[:1]:
        raise ValueError(
            f"The log evidence of {table.columns[column]} for subject {table.index[row]} is {evidence[row, column]}. "
            "Leave out that subject or that model."
        )
    evidence, counts = evidence - evidence.max(axis=1, keepdims=True), np.ones(k)
    for _ in range(100_000):
        before, counts = counts, 1 + special.softmax(evidence + special.digamma(counts), axis=1).sum(axis=0)
        if np.abs(counts - before).max() < 1e-9:
            break

    log_shares = special.digamma(counts) - special.digamma(counts.sum())
    divergence = special.gammaln(counts.sum()) - special.gammaln([*counts, k]).sum() + (counts - 1) @ log_shares
    if_they_differ = special.logsumexp(evidence + log_shares, axis=1).sum() - divergence
    if_equal = special.logsumexp(evidence, axis=1).sum() - n * np.log(k)
    risk, largest = (
        special.expit(if_equal - if_they_differ),
        np.array([_chance_of_largest(counts, i) for i in range(k)]),
    )
    columns = {"frequency": counts / counts.sum(), "exceedance": largest}
    columns |= {"protected_exceedance": (1 - risk) * largest + risk / k, "omnibus_risk": risk}
    return pd.DataFrame(columns, table.columns.rename("model"))
