"""Model recovery beside Wilson and Collins's, and what borrowing rewards does to the check of behaviour.

    python benchmarks/recovery.py [--only models | borrowing]

It fails if a share of the first part misses its tolerance.
"""

import argparse
import sys

import numpy as np
from scipy import stats

from gym_tdmc.text import aligned
from tdmc_agents.fitting import Candidate, check_behaviour, fit, recover_models, simulate

PUBLISHED = {"random": 0.97, "win-stay": 0.96, "delta": 0.94, "kernel": 0.93, "both": 0.72}
"""Wilson and Collins (2019), Figure 5: the share of 100 data sets that BIC gave to the model that made them."""
TOLERANCE = 0.1
RATE, BETA, POSITIVE = (0, 1), stats.expon(1), (0, np.inf)
DELTA, KERNEL = {"learning_rate": RATE, "beta": BETA}, {"kernel_rate": RATE, "kernel_beta": BETA}


def _delta_rule(true: dict, **fixed: float) -> Candidate:
    free = {name: POSITIVE if values is BETA else RATE for name, values in true.items()}
    return Candidate("rescorla-wagner", true, free, initial_q=0.5, **fixed)


MODELS = {
    "random": Candidate("random-choice", {"bias": stats.logistic()}),  # a uniform probability of the first option
    "win-stay": Candidate("win-stay-lose-shift", {"epsilon": RATE}),
    "delta": _delta_rule(DELTA),
    "kernel": _delta_rule(KERNEL, learning_rate=0, beta=0),
    "both": _delta_rule(DELTA | KERNEL),
}
TASKS = {
    "Fixed arms": ("TDMC-Bandit-v0", {}),
    "Arms that swap every 40 trials": ("TDMC-Bandit-v0", {"reverse_every": 40}),
    "Arms that swap every 10 trials": ("TDMC-Bandit-v0", {"reverse_every": 10}),
    "Four drifting arms": ("TDMC-Bandit-v0", {"arms": 4, "drift": 0.05}),
    "Two-step": ("TDMC-TwoStep-v0", {}),
}


def models() -> bool:
    recovery = recover_models(MODELS, 100, env="TDMC-Bandit-v0", env_args={"arms": [0.2, 0.8]}, trials=1000)
    ours = {name: recovery.confusion.loc[name, name] for name in MODELS}
    rows = [[name, f"{ours[name]:.2f}", f"{share:.2f}"] for name, share in PUBLISHED.items()]
    print(f"{recovery}\n\n{aligned([['model', 'here', 'published'], *rows])}\n")
    return all(abs(ours[name] - share) <= TOLERANCE + 1e-9 for name, share in PUBLISHED.items())


def borrowing() -> None:
    """The true model at its true settings, simulated with borrowed rewards and in the task itself."""
    rows = [["task", "mean reward", "worst point of its curve", "worst stay probability"]]
    for name, (env, env_args) in TASKS.items():
        algo = "two-step-hybrid" if name == "Two-step" else "rescorla-wagner"
        choices = simulate(algo, env, 200, 200, env_args=env_args, learning_rate=0.3, beta=5)
        fits = fit(algo, choices, [], learning_rate=0.3, beta=5)
        pair = check_behaviour(fits, 20), check_behaviour(fits, 20, env=env, env_args=env_args)
        curves = [each.curves.query("source != 'data' and measure == 'reward'")["value"] for each in pair]
        stays = [each.stays.query("source != 'data'")["value"] for each in pair]
        gaps = [curves[0] - curves[1], stays[0] - stays[1]]
        rows.append([name, f"{gaps[0].mean():+.3f}", *(f"{max(each, key=abs):+.3f}" for each in gaps)])
    print(f"Borrowed rewards less the task's own, for 200 subjects of 200 trials:\n{aligned(rows)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["models", "borrowing"])
    only = parser.parse_args().only
    agrees = only == "borrowing" or models()
    if only != "models":
        borrowing()
    sys.exit(0 if agrees else "A share is further from the published one than the tolerance")
