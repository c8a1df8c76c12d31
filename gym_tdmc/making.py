"""An environment from a name and arguments, as a command line or a settings file gives them."""

from typing import Any

import gymnasium as gym

from gym_tdmc.envs.tabular import TabularEnv
from gym_tdmc.mdp import TabularMDP
from gym_tdmc.stack import Env
from gym_tdmc.wrappers import Discretize

GRID_ARGUMENTS = ("bins", "low", "high", "edges")
CSV_ARGUMENTS = ("start", "max_episode_steps", "render_mode")


def is_csv(name: str) -> bool:
    return name.lower().endswith((".csv", ".tsv", ".txt"))


def make_env(name: str | gym.envs.registration.EnvSpec, **arguments: Any) -> Env:
    """Make the environment with an id or a spec, or the one in a CSV file.

    `bins`, `low`, `high` and `edges` go to `Discretize`, and the other arguments to `gym.make`.
    """
    grid = {key: arguments.pop(key) for key in GRID_ARGUMENTS if key in arguments}
    env: Env
    if isinstance(name, str) and is_csv(name):
        for key in arguments.keys() - CSV_ARGUMENTS:
            raise TypeError(f"A CSV takes the arguments {', '.join(CSV_ARGUMENTS)}, and not {key!r}")
        env = TabularEnv(TabularMDP.from_csv(name, start=arguments.get("start")), arguments.get("render_mode"))
        if (limit := arguments.get("max_episode_steps")) not in (None, -1):
            env = gym.wrappers.TimeLimit(env, limit)
    else:
        env = gym.make(name, **arguments)
    return Discretize(env, **grid) if grid else env
