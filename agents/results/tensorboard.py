"""Many seeds in TensorBoard, as one run."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tdmc_agents.logs.logger import Logger, write_hyperparameters

if TYPE_CHECKING:
    from tdmc_agents.results.runs import Runs

TAGS = {
    "return": "rollout/ep_rew_mean",
    "length": "rollout/ep_len_mean",
    "episodes": "time/episodes",
    "seconds": "time/time_elapsed",
    "score": "eval/mean_reward",
}


def write_aggregate(runs: Runs, folder: Path) -> None:
    """The mean of each curve, or a regret's median, under SB3's tag. The ends of its 95% interval, where it has one,
    are under `<tag>_low` and `<tag>_high`."""
    logger = Logger(folder)
    write_hyperparameters(logger, {"algo": runs.name, "seeds": len(runs), **runs.settings})
    for curves in map(runs.pooled_curves, runs.curve_names):
        if curves.values.ndim == 2:
            tag, steps = TAGS.get(curves.name, f"eval/{curves.name}"), runs.mean_steps(curves.x).round().astype(int)
            for step, *numbers in zip(steps, *curves.scale.estimate(curves.values), strict=True):
                for suffix, number in zip(("", "_low", "_high"), numbers, strict=True):
                    if np.isfinite(number):
                        logger.record(tag + suffix, number)
                logger.dump(step)
    logger.close()
