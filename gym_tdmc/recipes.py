"""An environment as plain data, from which it can be made again without importing anything that the data names."""

import json
from typing import Any

import gymnasium as gym

from gym_tdmc.dynamics.recorders import RECORDERS
from gym_tdmc.dynamics.world import CHECKING, DYNAMICS, SHAPING
from gym_tdmc.envs.cartpole import make_cartpole
from gym_tdmc.envs.tabular import TabularEnv
from gym_tdmc.mdp import TabularMDP
from gym_tdmc.stack import Env, class_name, layers

WRAPPERS: dict[str, Any] = {cls.__name__: cls for cls in SHAPING}
MODEL_FIELDS = ("n_states", "n_actions", "offsets", "next_states", "probabilities", "rewards", "terminated", "start")
NAMES = ("state_names", "action_names")
POLE = "TDMC-CartPole-v0"
MOST_OUTCOMES = 20_000
"""A model of the user's own goes into a recipe up to this size."""


def recipe_of(env: Any) -> dict[str, Any] | None:
    """How the environment was made, or None if it has parts that are not known. Later edits to it are not included."""
    if not isinstance(env, gym.Env):
        return None
    *wrappers, base = layers(env)
    recipe: dict[str, Any] = {"wrappers": []}
    if base.spec is not None and class_name(base) in DYNAMICS:
        recipe |= {"id": base.spec.id, "kwargs": {k: v for k, v in base.spec.kwargs.items() if k != "render_mode"}}
        # That id's entry point adds the grid, so the innermost wrapper must be the one that it would make.
        grid = getattr(wrappers.pop(), "edges", None) if base.spec.id == POLE and wrappers else None
        if base.spec.id == POLE and grid != make_cartpole(**recipe["kwargs"]).edges:
            return None
    elif type(base) is TabularEnv and len(base.mdp.rewards) <= MOST_OUTCOMES:
        recipe["model"] = {name: getattr(base.mdp, name) for name in MODEL_FIELDS + NAMES}
    else:
        return None
    for wrapper in reversed(wrappers):
        if type(wrapper) in WRAPPERS.values():
            recipe["wrappers"].append([type(wrapper).__name__, wrapper._saved_kwargs])
        elif type(wrapper) not in CHECKING and class_name(wrapper) not in RECORDERS:
            return None
    try:
        return json.loads(json.dumps(recipe, default=lambda array: array.tolist()))
    except (AttributeError, TypeError):  # an argument that is neither JSON nor an array
        return None


def from_recipe(recipe: dict[str, Any], render_mode: str | None = None) -> Env:
    env: Env
    if "model" in recipe:
        env = TabularEnv(TabularMDP(**{name: recipe["model"][name] for name in MODEL_FIELDS + NAMES}), render_mode)
    else:
        spec = gym.registry.get(recipe["id"])
        if spec is None or not str(spec.entry_point).startswith(
            ("gym_tdmc.", "gymnasium.envs.toy_text.", "gymnasium.envs.classic_control.")
        ):
            raise ValueError(f"The environment {recipe['id']!r} is not one that is made from a file. Give it yourself.")
        env = gym.make(spec.id, max_episode_steps=-1, render_mode=render_mode, **recipe["kwargs"])
    for name, kwargs in recipe["wrappers"]:
        env = WRAPPERS[name](env, **kwargs)
    return env
