"""The one way to get an environment, from whatever a caller has."""

import os
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from gym_tdmc.any_env.arguments import checked_env_arguments
from gym_tdmc.any_env.interface import check_interface
from gym_tdmc.any_env.layers import Env
from gym_tdmc.any_env.vectors import is_vector
from gym_tdmc.envs.tabular import TabularEnv
from gym_tdmc.mdp.model import EnvSource, TabularMDP
from gym_tdmc.wrappers import Discretize

GRID_ARGUMENTS = ("bins", "low", "high", "edges")
CSV_ARGUMENTS = ("start", "max_episode_steps", "render_mode")


def is_csv(name: Any) -> bool:
    """Whether it names a file of transitions, and not an id."""
    if not isinstance(name, str):
        return isinstance(name, os.PathLike)
    return name.lower().endswith((".csv", ".tsv", ".txt")) or (name not in gym.registry and Path(name).is_file())


def _table_env(source: Any, arguments: dict[str, Any]) -> Env:
    is_model = isinstance(source, TabularMDP)
    allowed = CSV_ARGUMENTS[1:] if is_model else CSV_ARGUMENTS
    for key in arguments.keys() - allowed:
        raise TypeError(f"A {'model' if is_model else 'CSV'} takes the arguments {', '.join(allowed)}, and not {key!r}")
    mdp = source if is_model else TabularMDP.from_csv(source, start=arguments.get("start"))
    env = TabularEnv(mdp, arguments.get("render_mode"))
    limit = arguments.get("max_episode_steps")
    return env if limit is None or limit == -1 else gym.wrappers.TimeLimit(env, limit)


def make_env(source: EnvSource, /, **arguments: Any) -> Any:
    """The environment that `source` stands for. One that exists already, a vector one too, is returned as it is.

    `bins`, `low`, `high` and `edges` go to `Discretize`, and the other arguments to whatever makes the environment.
    """
    grid = {key: arguments.pop(key) for key in GRID_ARGUMENTS if key in arguments}
    arguments = checked_env_arguments(None if is_csv(source) else source, arguments)
    env: Any
    if isinstance(source, TabularMDP) or is_csv(source):
        env = _table_env(source, arguments)
    elif isinstance(source, str | EnvSpec):
        env = gym.make(source, **arguments)
    elif callable(source) and (isinstance(source, type) or not hasattr(source, "step")):
        env = source(**arguments)
    elif arguments:
        raise TypeError(f"{source} is made already, so it cannot take {next(iter(arguments))}. Give its id or class.")
    else:
        env = source
    if not is_vector(env):
        check_interface(env)
    return Discretize(env, **grid) if grid else env
