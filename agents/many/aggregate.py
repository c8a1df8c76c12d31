"""Many seeds in TensorBoard, as one run."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tdmc_agents.core.logger import Logger, write_hyperparameters
from tdmc_agents.many.statistics import estimate

if TYPE_CHECKING:
    from tdmc_agents.many.runs import Runs

TAGS = {
    "return": "rollout/ep_rew_mean",
    "length": "rollout/ep_len_mean",
    "episodes": "time/episodes",
    "seconds": "time/time_elapsed",
    "score": "eval/mean_reward",
}


def write_aggregate(runs: Runs, folder: Path) -> None:
    """The mean of each curve under SB3's tag, and the ends of its 95% interval under `<tag>_low` and `<tag>_high`."""
    logger, steps = Logger(folder), np.append(0, runs.mean_steps().round()).astype(int)
    write_hyperparameters(logger, {"algo": runs.name, "seeds": len(runs), **runs.settings})
    for curves in map(runs.curves, runs.curve_names):
        if curves.values.ndim == 2:
            tag = TAGS.get(curves.name, f"eval/{curves.name}")
            for step, *numbers in zip(steps[-len(curves.x) :], *estimate(curves.values), strict=True):
                for suffix, number in zip(("", "_low", "_high"), numbers, strict=True):
                    if not np.isnan(number):
                        logger.record(tag + suffix, number)
                logger.dump(step)
    logger.close()
