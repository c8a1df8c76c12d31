"""Settings that are known to work, for an agent on an environment. They are data, in `presets.toml`."""

from __future__ import annotations

import copy
import dataclasses
import functools
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

from gym_tdmc.checks import one_of
from gym_tdmc.making import GRID_ARGUMENTS, make_env
from tdmc_agents.bases.control import EPSILON_KEYWORDS
from tdmc_agents.core.algorithms import algorithm
from tdmc_agents.storage.parsing import parse

PRESET_NAMES = ("tuned", "classic")
RIVALS = ((("exploration",), EPSILON_KEYWORDS), (("edges",), ("bins", "low", "high")))
"""Two ways to say one thing. An override in one way removes what the preset says in the other."""


def _overlaid(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    displaced: set[str] = set()
    for pair in RIVALS:
        for given, other in (pair, pair[::-1]):
            if changes.keys() & given:
                displaced.update(other)
    return {**{key: value for key, value in base.items() if key not in displaced}, **changes}


@dataclass(frozen=True)
class Preset:
    """Arguments for `gym_tdmc.making.make_env`, the agent's keywords, and the budget that they were chosen for."""

    env_args: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    total_timesteps: int | None = None
    total_episodes: int | None = None
    own: bool = False
    """False if the agent gets only what all agents get on this environment: a grid, a discount and a budget."""
    sweep: str | None = None
    """The file in `benchmarks/sweeps` whose winner this is."""

    @property
    def budget(self) -> dict[str, Any]:
        """The budget as arguments of `learn`."""
        return {"total_timesteps": self.total_timesteps, "total_episodes": self.total_episodes}

    def updated(
        self,
        env_args: Mapping[str, Any] | None = None,
        settings: Mapping[str, Any] | None = None,
        total_timesteps: int | None = None,
        total_episodes: int | None = None,
    ) -> Preset:
        """A copy with these in place of the preset's own. Either kind of budget replaces the whole budget."""
        if total_timesteps is None and total_episodes is None:
            total_timesteps, total_episodes = self.total_timesteps, self.total_episodes
        return dataclasses.replace(
            self,
            env_args=_overlaid(self.env_args, env_args or {}),
            settings=_overlaid(self.settings, settings or {}),
            total_timesteps=total_timesteps,
            total_episodes=total_episodes,
        )


@functools.cache
def _entries() -> dict[str, list[dict[str, Any]]]:
    return tomllib.loads(resources.files("tdmc_agents").joinpath("presets.toml").read_text(encoding="utf-8"))


def list_presets(name: str = "tuned") -> list[tuple[str, str]]:
    """Each (agent, environment) that has a preset of its own."""
    entries = _entries()[one_of("The preset", name, PRESET_NAMES)]
    pairs = ((algo, env) for entry in entries for env in entry["envs"] for algo in entry.get("algos", ()))
    return list(dict.fromkeys(pairs))


def find_preset(algo: Any, env_name: str, name: str = "tuned") -> Preset | None:
    """The preset for an agent, given as a name or a class, on the environment with this id, or None."""
    algo = algo if isinstance(algo, str) else algo.name
    preset = None
    for entry in _entries()[one_of("The preset", name, PRESET_NAMES)]:
        if env_name.removeprefix("gym_tdmc:") in entry["envs"] and algo in entry.get("algos", [algo]):
            entry = copy.deepcopy(entry)
            # A network reads continuous observations as they are.
            env_args = {k: v for k, v in entry.get("env_args", {}).items() if algo != "dqn" or k not in GRID_ARGUMENTS}
            settings = {k: parse(v) if isinstance(v, str) else v for k, v in entry.get("settings", {}).items()}
            budget = entry.get("total_timesteps"), entry.get("total_episodes")
            preset = (preset or Preset()).updated(env_args, settings, *budget)
            preset = dataclasses.replace(preset, own="algos" in entry, sweep=entry.get("sweep"))
    return preset


def required_preset(algo: Any, env_name: str, name: str = "tuned") -> Preset:
    """As `find_preset`, with an error that says what there is in place of None."""
    if (preset := find_preset(algo, env_name, name)) is not None:
        return preset
    known = list_presets(name)
    algos = [each for each, env in known if env == env_name]
    choices = f"the agents {', '.join(algos)}" if algos else ", ".join(dict.fromkeys(env for _, env in known))
    raise ValueError(f"There is no {name} preset for {getattr(algo, 'name', algo)} on {env_name}, only for {choices}.")


def from_preset(
    algo: Any, env_name: str, *, preset: str = "tuned", env_args: Mapping[str, Any] | None = None, **overrides: Any
) -> Any:
    """The agent, with its environment as `agent.env`. `overrides` are its keywords, such as `seed`.

    Schedules stretch over any budget. The one that they were tuned for is `find_preset(...).budget`.
    """
    cls = algorithm(algo)
    chosen = required_preset(cls, env_name, preset).updated(env_args, overrides)
    return cls(make_env(env_name, **chosen.env_args), **chosen.settings)
