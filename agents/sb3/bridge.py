"""Our environments and log entries in SB3's forms."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray
from stable_baselines3.common.logger import Image, Logger, TensorBoardOutputFormat
from stable_baselines3.common.vec_env import DummyVecEnv

from tdmc_agents.logs.tensorboard import hyperparameter_summary


def as_vec_env(env: Any) -> Any:
    """One environment as a `VecEnv`. Several copies stay in the vector environment that they came in."""
    return DummyVecEnv([lambda: env]) if isinstance(env, gym.Env) else env


def record_image(logger: Logger, key: str, pixels: NDArray[np.uint8]) -> None:
    logger.record(key, Image(pixels, "HWC"), exclude=("stdout", "log", "json", "csv"))


def write_hyperparameters(logger: Logger, settings: Mapping[str, Any]) -> None:
    for output in logger.output_formats:
        if isinstance(output, TensorBoardOutputFormat):
            output.writer._get_file_writer().add_summary(hyperparameter_summary(settings), 0)
