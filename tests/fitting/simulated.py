"""Choices drawn by plain code that shares nothing with the library, and their likelihood by the same code."""

import numpy as np
import pandas as pd
from scipy.special import log_softmax


def bandit(rates, betas, n_trials=150, seed=0):
    """Rescorla-Wagner subjects on two arms, whose chances of 0.8 and 0.2 swap every 30 trials."""
    rng, rows = np.random.default_rng(seed), []
    for subject, (rate, beta) in enumerate(zip(rates, betas, strict=True), start=1):
        q = [0.0, 0.0]
        for trial in range(n_trials):
            choice = int(rng.random() < 1 / (1 + np.exp(beta * (q[0] - q[1]))))
            reward = int(rng.random() < (0.8 if choice == trial // 30 % 2 else 0.2))
            q[choice] += rate * (reward - q[choice])
            rows.append((subject, trial + 1, choice + 1, reward))
    return pd.DataFrame(rows, columns=["subject", "trial", "choice", "reward"])


def log_chances(trials, rate, beta):
    """Of each of one subject's choices. `rate` and `beta` can be arrays of one shape, which comes last."""
    rate, beta = np.broadcast_arrays(rate, beta)
    q, logs = np.zeros((2, *rate.shape)), []
    for choice, reward in zip(trials.choice - 1, trials.reward, strict=True):
        logs.append(log_softmax(beta * q, axis=0)[choice])
        q[choice] += rate * (reward - q[choice])
    return np.array(logs)


def of_one(**columns):
    return pd.DataFrame({"subject": 1, **columns})
