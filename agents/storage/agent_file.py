"""What goes into a saved agent. `docs/saving.md` describes the format."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from gym_tdmc.checks import checked_number
from gym_tdmc.compiler.fields import Table
from gym_tdmc.compiler.struct import Struct, check_stored, saved_fields, state_of
from gym_tdmc.spaces import Indexer, described_space
from tdmc_agents.core.algorithms import ALGORITHMS, check_settings
from tdmc_agents.core.budget import Budget
from tdmc_agents.core.episodes import COLUMNS, Episodes
from tdmc_agents.core.reserved import is_library
from tdmc_agents.drivers.position import StoredWorld
from tdmc_agents.storage import names
from tdmc_agents.storage.archives import File, read_archive, write_archive
from tdmc_agents.storage.encoding import decode, encode
from tdmc_agents.storage.migrations import MIGRATIONS

if TYPE_CHECKING:
    from tdmc_agents.bases.agent import Agent

A = TypeVar("A", bound="Agent")
KIND, VERSION = "gym-tdmc agent", 2
BASES = ("Agent", "ControlAgent", "PredictionAgent")


def with_suffix(path: str | os.PathLike[str]) -> Path:
    """Where `save` writes, when it is given this path."""
    return Path(path) if Path(path).suffix else Path(f"{os.fspath(path)}.zip")


def _row_counts(agent: Struct) -> dict[str, str]:
    """For each table with only some rows in use, the path of their count. A file has just those rows."""
    tables = ((path, field) for path, _, field in saved_fields(agent) if isinstance(field, Table))
    return {path: path.removesuffix(field.name) + field.used for path, field in tables if field.used}


def _stored_names(agent: Agent) -> dict[str, str]:
    """The name in a file of each field that is stored, by its path."""
    listed = {path: name for name, path in names.AGENT.items()}
    left_out = {*agent._keywords, *names.REBUILT, *_row_counts(agent).values()}
    return {path: listed.get(path, path) for path, _, _ in saved_fields(agent) if path not in left_out}


def save(agent: Agent, path: File) -> None:
    position, fields = agent._position, state_of(agent)
    members = {f"agent/{name}": fields[path] for path, name in _stored_names(agent).items()}
    if world := position.world(agent):
        members |= {f"world/{name}": world.state[path] for name, path in names.WORLD.items() if path in world.state}
    members |= {f"episodes/{name}": getattr(agent.episodes, name) for name in COLUMNS}
    tables = {name: value for name, value in agent.settings.items() if isinstance(value, np.ndarray)}
    members |= {f"settings/{name}": table for name, table in tables.items()}
    header = {
        "class": type(agent).__name__,
        "settings": encode({name: value for name, value in agent.settings.items() if name not in tables}),
        "observation_space": agent._observations.describe(),
        "action_space": agent._actions.describe() | {"dtype": str(agent.action_space.dtype)},
        "budget": agent.budget and {"steps": agent.budget.steps, "episodes": agent.budget.episodes},
        "env": position.recipe,
        "env_seed": position.next_seed,
        "world": world and {"class": world.kind, "id": world.id},
        "observing": position.observing,
        "last_backend": agent.last_backend,
        "numbers": {name: value for name, value in members.items() if not isinstance(value, np.ndarray)},
    }
    arrays = {name: value for name, value in members.items() if isinstance(value, np.ndarray)}
    write_archive(with_suffix(path) if isinstance(path, str | os.PathLike) else path, KIND, VERSION, header, arrays)


def _class_for(cls: type[A], name: Any, path: File) -> type[A]:
    if cls.__name__ == name:
        return cls
    named = {algorithm.__name__: algorithm for algorithm in ALGORITHMS.values()}
    if cls.__name__ in BASES and issubclass(named.get(str(name), object), cls):
        return named[name]
    raise ValueError(f"{path} holds a {name} agent, so open it with {name}.load and not {cls.__name__}.load")


def _check_ranges(members: Mapping[str, Any], n_states: int, n_actions: int) -> None:
    """Refuse numbers that no run leaves. A member that is not there passes."""
    state, action, count = (0, n_states - 1), (0, n_actions - 1), (0, np.inf)
    ranges = {
        **dict.fromkeys(("steps.states", "traces.states", "model.states", "model.next_states"), state),
        **dict.fromkeys(("steps.actions", "traces.actions", "model.actions"), action),
        **dict.fromkeys(("num_timesteps", "num_episodes", "episode.length", "visit_counts"), count),
        **dict.fromkeys(("progress_per_step", "progress_per_episode"), (0, 1)),
        **dict.fromkeys(("model.weights", "model.totals"), (0, 2.0**63)),
        **dict.fromkeys(("episode.action", "episode.next_action"), (-1, n_actions - 1)),
        "episode.state": (-1, n_states - 1),
        "queue.items": (0, n_states * n_actions - 1),
    }
    for name, (low, high) in ranges.items():
        values = np.ravel(members.get(name, ()))
        for value in values[~((low <= values) & (values <= high))][:1]:
            raise ValueError(f"{name} holds {value}, and must be from {low:g} to {high:g}")
    if "random.increment_low" in members and not members["random.increment_low"] % 2:
        raise ValueError("random.increment_low is even, which it is in no PCG64 stream")
    if "action_masks" in members and not members["action_masks"].any(axis=-1).all():
        raise ValueError("action_masks leaves a state with no action")


def _agent_state(agent: Agent, members: dict[str, Any]) -> dict[str, Any]:
    """What `restore` needs: the members by their paths, over the fields of the new agent."""
    stored_names = _stored_names(agent)
    ours = next(base for base in type(agent).__mro__ if is_library(base))._fields  # type: ignore[attr-defined]
    if unknown := members.keys() - stored_names.values():
        raise ValueError(f"the class has no place for {', '.join(sorted(unknown))}")
    for path, name in stored_names.items():
        if name not in members and name in names.AGENT and path.partition(".")[0] in ours:
            raise ValueError(f"{name} is missing")
    state = {path: members[name] for path, name in stored_names.items() if name in members}
    counts: dict[str, int] = {}
    for table, count in _row_counts(agent).items():
        if table in state and counts.setdefault(count, len(state[table])) != len(state[table]):
            raise ValueError(f"{table} has {len(state[table])} rows, and the tables beside it have {counts[count]}")
    return state_of(agent) | state | counts


def _read(agent: Agent, header: dict[str, Any], members: dict[str, Any]) -> None:
    def section(prefix: str) -> dict[str, Any]:
        return {name.removeprefix(prefix): value for name, value in members.items() if name.startswith(prefix)}

    agent._observations = Indexer(described_space(header["observation_space"]))
    agent._actions = Indexer(described_space(header["action_space"]))
    settings = decode(header["settings"]) | section("settings/")
    check_settings(type(agent), settings)
    agent._build(settings)
    for side in ("agent/", "world/"):
        _check_ranges(section(side), agent.n_states, agent.n_actions)
    agent._restore(_agent_state(agent, section("agent/")))
    for name, dtype in COLUMNS.items():
        check_stored(f"episodes/{name}", members[f"episodes/{name}"], np.dtype(dtype))
    agent.episodes, agent.last_backend = Episodes(**section("episodes/")), header["last_backend"]
    if budget := header["budget"]:
        agent.budget = Budget.of(budget["steps"], budget["episodes"])

    position, seed = agent._position, header["env_seed"]
    position.next_seed = seed if seed is None or seed > 2**62 else checked_number("env_seed", seed, int, 0)
    position.stored_recipe, position.observing = header["env"], bool(header["observing"])
    if world := header["world"]:
        state = {names.WORLD[name]: value for name, value in section("world/").items()}
        position.stored = StoredWorld(world["class"], world["id"], state)
    elif not position.observing:
        position.abandon(agent)


def load(cls: type[A], path: File, env: Any, settings: dict[str, Any]) -> A:
    if isinstance(path, str | os.PathLike):
        if not Path(path).is_file() and Path(f"{path}.zip").is_file():
            path = f"{path}.zip"
        if Path(path).suffix == ".npy":
            raise ValueError(
                f"{path} holds a bare table, and not an agent. To start from it, write "
                f"{'QLearning' if cls.__name__ in BASES else cls.__name__}(env, initial_q=np.load(path))."
            )
    header, arrays = read_archive(path, KIND, VERSION, MIGRATIONS)
    cls = _class_for(cls, header.get("class"), path)
    check_settings(cls, settings)
    agent = cls.__new__(cls)
    try:
        _read(agent, header, header["numbers"] | arrays)
    except (AttributeError, IndexError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"{path} does not hold a valid {cls.__name__}: {error}") from error
    for name, value in settings.items():
        setattr(agent, name, value)
    if env is not None:
        agent.set_env(env)
    return agent
