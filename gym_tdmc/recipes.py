"""An environment as plain data, from which it can be made again without importing anything that the data names.

A recipe is JSON, except that the model of a `TabularEnv` stays the `TabularMDP` that it is, which all copies share.
`packed` turns that into JSON and arrays for a file.
"""

import dataclasses
import functools
import json
import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from gym_tdmc.any_env.attributes import acting_layers, alike, differences, settings_of
from gym_tdmc.any_env.copying import NotCopyableError, single_env
from gym_tdmc.any_env.layers import Env, layers, replaced_method
from gym_tdmc.any_env.registry import known_env, known_wrapper, recipe_name, recipe_wrappers
from gym_tdmc.envs.tabular import TabularEnv
from gym_tdmc.mdp.maps import GridLayout
from gym_tdmc.mdp.model import TabularMDP
from gym_tdmc.mdp.outcomes import OutcomeLists
from gym_tdmc.spaces import Indexer, described_space

MAKERS = ("gym_tdmc.", "gymnasium.envs.toy_text.", "gymnasium.envs.classic_control.")
SPACES = ("state_space", "action_space")


class _NoRecipeError(ValueError):
    pass


def _as_json(value: Any) -> str:
    try:
        return json.dumps(value, default=lambda array: array.tolist())
    except (AttributeError, TypeError):
        raise _NoRecipeError from None


def _make(env_id: str, arguments: dict[str, Any], render_mode: str | None = None) -> Env:
    spec = gym.registry.get(env_id)
    if spec is None or not str(spec.entry_point).startswith(MAKERS):
        raise _NoRecipeError(f"The environment {env_id!r} is not one that is made from a file. Give it yourself.")
    return gym.make(spec.id, max_episode_steps=-1, render_mode=render_mode, **arguments)


@functools.lru_cache(maxsize=2)
def _unedited(env_id: str, arguments: str) -> list[Any]:
    """The layers that an id's entry point makes. They are only read."""
    with warnings.catch_warnings(action="ignore"):
        return acting_layers(_make(env_id, json.loads(arguments)))


def _by_name(wrapper: Any) -> list[Any]:
    read = known_wrapper(type(wrapper)).arguments
    if read is None or (arguments := read(wrapper)) is None:
        raise _NoRecipeError
    return [recipe_name(type(wrapper)), arguments]


def _by_id(base: Any, wrappers: list[Any]) -> dict[str, Any]:
    """The id, its arguments and the numbers edited since. The wrappers that the id brings leave `wrappers`."""
    if base.spec is None:
        raise _NoRecipeError
    arguments = {name: value for name, value in base.spec.kwargs.items() if name != "render_mode"}
    *brought, unedited = _unedited(base.spec.id, _as_json(arguments))
    if type(base) is not type(unedited) or not alike(wrappers[len(wrappers) - len(brought) :], brought):
        raise _NoRecipeError
    # An attribute that the class knows nothing of is a note of the user's.
    edits = {name: settings_of(base).get(name) for name in differences(base, unedited) if hasattr(unedited, name)}
    if not all(type(value) in (bool, int, float, str, np.float64) for value in edits.values()):
        raise _NoRecipeError
    del wrappers[len(wrappers) - len(brought) :]
    return {"id": base.spec.id, "kwargs": arguments} | ({"edits": edits} if edits else {})


def _recipe(env: Env) -> dict[str, Any]:
    *wrappers, base = acting_layers(env)
    if known_env(type(base)).twin is None or any(map(replaced_method, layers(env))):
        raise _NoRecipeError
    named = json.loads(_as_json([_by_name(wrapper) for wrapper in reversed(wrappers)]))
    try:
        recipe = json.loads(_as_json(_by_id(base, wrappers)))
    except _NoRecipeError:
        if type(base) is not TabularEnv:
            raise
        recipe = {"model": base.mdp}
    return recipe | {"wrappers": named[len(named) - len(wrappers) :]}


def recipe_of(env: Any) -> dict[str, Any] | None:
    """How to make an environment that behaves as this one does now, or None if data cannot say that."""
    try:
        return _recipe(single_env(env))
    except (_NoRecipeError, NotCopyableError):
        return None


def packed(recipe: dict[str, Any] | None) -> tuple[dict[str, Any] | None, dict[str, Any]]:
    """A recipe as JSON, and the arrays of its model by name."""
    if recipe is None or "model" not in recipe:
        return recipe, {}
    mdp = recipe["model"]
    arrays = mdp.lists._asdict() | {"start": mdp.start} | ({} if mdp.tries is None else {"tries": mdp.tries})
    fields = {each.name: getattr(mdp, each.name) for each in dataclasses.fields(mdp) if each.name not in arrays}
    if masked := fields.pop("masked"):
        arrays |= {f"masked.{name}": array for name, array in masked._asdict().items()}
    fields |= {name: Indexer(fields[name]).describe(exactly=True) for name in SPACES if fields[name] is not None}
    fields["grid"] = mdp.grid and dataclasses.asdict(mdp.grid)
    return recipe | {"model": json.loads(_as_json(fields))}, arrays


def unpacked(recipe: dict[str, Any] | None, arrays: Mapping[str, Any]) -> dict[str, Any] | None:
    """The reverse of `packed`. The model is checked as any new one is. Its arrays may be lists in the JSON too."""
    if recipe is None or "model" not in recipe:
        return recipe
    fields = recipe["model"] | dict(arrays)
    if any(name.startswith("masked.") for name in fields):
        fields["masked"] = OutcomeLists(*(fields.pop(f"masked.{name}") for name in OutcomeLists._fields))
    fields |= {name: described_space(fields[name]) for name in SPACES if fields.get(name)}
    fields["grid"] = GridLayout(**fields["grid"]) if fields.get("grid") else None
    return recipe | {"model": TabularMDP(**fields)}


def from_recipe(recipe: dict[str, Any], render_mode: str | None = None) -> Env:
    env: Env
    if "model" in recipe:
        env = TabularEnv(recipe["model"], render_mode)
    else:
        env = _make(recipe["id"], recipe["kwargs"], render_mode)
        for name, value in recipe.get("edits", {}).items():
            if name.startswith("__") or not np.isscalar(getattr(env.unwrapped, name, None)):
                raise ValueError(f"{recipe['id']} has no number called {name!r}. Give the environment yourself.")
            setattr(env.unwrapped, name, value)
    for name, kwargs in recipe["wrappers"]:
        if name not in recipe_wrappers:
            raise ValueError(
                f"No wrapper called {name} has been declared. Declare it, or give the environment yourself."
            )
        env = recipe_wrappers[name](env, **kwargs)
    return env
