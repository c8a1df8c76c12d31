"""What goes into a saved agent. `docs/saving.md` describes the format."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from gym_tdmc.compiler.struct import restore, state_of
from gym_tdmc.spaces import Indexer, described_space
from tdmc_agents.core.budget import Budget
from tdmc_agents.core.declaration import ALGORITHMS
from tdmc_agents.core.encoding import decode, encode
from tdmc_agents.core.episodes import COLUMNS, Episodes
from tdmc_agents.core.files import File, read_archive, write_archive

if TYPE_CHECKING:
    from tdmc_agents.core.agent import Agent

A = TypeVar("A", bound="Agent")
KIND, VERSION = "gym-tdmc agent", 1
BASES = ("Agent", "ControlAgent", "PredictionAgent")


def save(agent: Agent, path: File) -> None:
    if isinstance(path, str | os.PathLike) and not Path(path).suffix:
        path = f"{os.fspath(path)}.zip"
    identity, world = agent._world_state() or (None, {})
    state = {f"agent/{name}": value for name, value in state_of(agent).items() if name not in agent.keywords}
    state |= {f"world/{name}": value for name, value in world.items()}
    state |= {f"episodes/{name}": getattr(agent.episodes, name) for name in COLUMNS}
    header = {
        "class": type(agent).__name__,
        "settings": encode(agent.settings),
        "observation_space": agent._observations.describe(),
        "action_space": agent._actions.describe(),
        "budget": agent.budget and dataclasses.asdict(agent.budget),
        "env": agent.env_recipe,
        "env_seed": agent._env_seed,
        "world": identity,
        "observing": agent._observing,
        "last_backend": agent.last_backend,
        "numbers": {name: value for name, value in state.items() if not isinstance(value, np.ndarray)},
    }
    write_archive(path, KIND, VERSION, header, {n: v for n, v in state.items() if isinstance(v, np.ndarray)})


def _class_for(cls: type[A], name: Any, path: File) -> type[A]:
    if cls.__name__ == name:
        return cls
    named = {algorithm.__name__: algorithm for algorithm in ALGORITHMS.values()}
    if cls.__name__ in BASES and issubclass(named.get(name, object), cls):
        return named[name]
    raise ValueError(f"{path} holds a {name} agent, so open it with {name}.load and not {cls.__name__}.load")


def load(cls: type[A], path: File, env: Any, settings: dict[str, Any]) -> A:
    if isinstance(path, str | os.PathLike) and not Path(path).is_file() and Path(f"{path}.zip").is_file():
        path = f"{path}.zip"
    header, arrays = read_archive(path, KIND, VERSION)
    cls = _class_for(cls, header.get("class"), path)
    cls.check_keywords(settings)
    agent = cls.__new__(cls)
    try:
        state = header["numbers"] | arrays

        def section(prefix: str) -> dict[str, Any]:
            return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}

        agent._observations = Indexer(described_space(header["observation_space"]))
        agent._actions = Indexer(described_space(header["action_space"]))
        saved_settings = decode(header["settings"])
        cls.check_keywords(saved_settings)
        agent._build(saved_settings)
        restore(
            agent, {name: value for name, value in state_of(agent).items() if name in cls.keywords} | section("agent/")
        )
        agent.episodes = Episodes(**section("episodes/"))
        agent.budget = header["budget"] and Budget(**header["budget"])
        agent._env_seed, agent.last_backend = header["env_seed"], header["last_backend"]
        agent._stored_recipe, agent._observing = header["env"], bool(header["observing"])
        if header["world"] is not None:
            agent._stored_world = header["world"], section("world/")
        elif not agent._observing:
            agent._abandon_episode()
    except (AttributeError, IndexError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"{path} does not hold a valid {cls.__name__}: {error}") from error
    for name, value in settings.items():
        setattr(agent, name, value)
    if env is not None:
        agent.set_env(env)
    return agent
