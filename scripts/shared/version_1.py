"""The environment that a description meant to release 0.1.0, for the runs and the agents that it stored."""

import functools
from typing import Any

import gymnasium as gym

from gym_tdmc.any_env.arguments import env_parameter_types, is_flag
from gym_tdmc.any_env.layers import Env
from gym_tdmc.making import is_csv, make_env
from gym_tdmc.mdp.csv_reader import read_csv
from gym_tdmc.mdp.model import TabularMDP
from tdmc_agents.run import Run
from tdmc_scripts.shared.own_code import module_of


class RunOfVersion1(Run):
    """Its CSV is numbered in the old way, and its arguments reach the environment unchecked and unconverted."""

    def make_env(self) -> Env:
        env, arguments = str(self.env), dict(self.env_args)
        if is_csv(env):
            return make_env(read_csv(TabularMDP.from_outcomes, env, arguments.pop("start", None), 1), **arguments)
        return make_env(functools.partial(gym.make, env), **arguments)


def with_true_flags(env: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """The flags as they acted: is_slippery=no was a run on slippery ice. A user's own code may have read the word."""
    known = env_parameter_types(None if is_csv(env) or module_of(env) else env)
    flags = [name for name, value in arguments.items() if value is not None and is_flag(known.get(name, set()))]
    return arguments | {name: bool(arguments[name]) for name in flags}


def _fit(agent: Any, run: Run) -> tuple[bool, bool]:
    """Whether a run's CSV has as many states as the agent, and whether it has the labels that the agent knows."""
    try:
        env: Any = run.make_env().unwrapped
    except ValueError:
        return False, False
    known = (agent.env_recipe or {}).get("model", env.mdp)
    same = (getattr(known, kind) == getattr(env.mdp, kind) for kind in ("state_names", "action_names"))
    return env.observation_space == agent.observation_space, all(same)


def as_agent_knows(agent: Any, run: Run) -> Run:
    """The run, with its CSV read in the old way if that suits the agent better.

    The version of the agent's file cannot tell, since an old agent that has learned more is saved in the new format.
    """
    if not is_csv(run.env) or all(fit := _fit(agent, run)):
        return run
    old = RunOfVersion1(**vars(run))
    return old if _fit(agent, old) > fit else run
