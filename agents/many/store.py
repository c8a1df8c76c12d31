"""The finished jobs of sweeps on disk, one file each, found by everything that decides their results."""

from __future__ import annotations

import collections
import dataclasses
import functools
import hashlib
import importlib.metadata
import inspect
import json
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.envs.registration import load_env_creator
from numpy.typing import ArrayLike

from gym_tdmc.compiler.identity import OUR_PACKAGES
from gym_tdmc.making import is_csv
from gym_tdmc.stack import Env, layers
from tdmc_agents.core.agent import Agent
from tdmc_agents.core.encoding import encode
from tdmc_agents.core.files import read_archive, write_archive
from tdmc_agents.many.criterion import Trial
from tdmc_agents.many.parallel import default_settings, registered_spec

if TYPE_CHECKING:
    import pandas as pd

KIND, VERSION = "gym-tdmc sweep job", 1
VERSIONED = (*OUR_PACKAGES, "gymnasium", "stable_baselines3", "builtins", "typing", "abc")
"""The packages whose code is told by a version number. Anyone else's is told by its source."""

_version = functools.cache(importlib.metadata.version)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _sources(classes: Iterable[type], *functions: Any) -> dict[str, str]:
    """A hash of the file of each function, class and base class that the user wrote."""
    sources = {}
    for code in {*functions, *(base for cls in classes for base in cls.__mro__)}:
        if code.__module__.partition(".")[0] not in VERSIONED:
            try:
                name = f"{code.__module__}.{code.__qualname__}"
                sources[name] = _digest(Path(inspect.getfile(code)).read_bytes())
            except (AttributeError, OSError, TypeError) as error:
                raise TypeError(
                    f"{code!r} is not defined in a file, so a store could not tell when it changes. "
                    "Define it in a module, or sweep without a store."
                ) from error
    return sources


def describe_algo(algo: Any) -> dict[str, Any]:
    libraries = ["gym-tdmc", "gymnasium", "numpy"] + ["stable-baselines3", "torch"] * (not issubclass(algo, Agent))
    return {
        "algo": algo.name,
        "algo_source": _sources([algo]),
        "defaults": default_settings(algo),
        "versions": {library: _version(library) for library in libraries},
    }


def describe_env(name: str, arguments: Mapping[str, Any], env: Env) -> dict[str, Any]:
    facts: dict[str, Any] = {"env": name, "env_args": dict(arguments)}
    if is_csv(name):
        return facts | {"env": Path(name).name, "env_contents": _digest(Path(name).read_bytes())}
    spec = registered_spec(env)
    creator: Any = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    wrappers = [dataclasses.asdict(wrapper) for wrapper in spec.additional_wrappers]
    facts["env_source"] = _sources(map(type, layers(env)), creator)
    entry = spec.entry_point if isinstance(spec.entry_point, str) else creator.__qualname__
    return facts | {"env_registered": [spec.id, entry, spec.kwargs, spec.max_episode_steps, wrappers]}


def _unstorable(value: Any) -> None:
    raise TypeError(
        f"{value!r} cannot be stored, so a store could not tell when it changes. "
        "Use numbers, text, lists and the built-in schedules, or sweep without a store."
    )


def describe(algo: dict[str, Any], env: dict[str, Any], settings: Mapping[str, Any], trial: Trial) -> str:
    """All that decides a seed's result, as JSON. `algo` and `env` come from `describe_algo` and `describe_env`."""
    facts = {**algo, **env, **dataclasses.asdict(trial)}
    facts["settings"] = facts.pop("defaults") | dict(settings)
    return json.dumps(encode(facts), sort_keys=True, default=_unstorable)


def _read(path: Path) -> tuple[dict[str, Any], dict[int, float]]:
    header, arrays = read_archive(path, KIND, VERSION)
    return header["point"], dict(zip(arrays["seeds"].tolist(), arrays["values"].tolist(), strict=True))


class Store:
    """A folder that any number of sweeps can share, at the same time too."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.files = collections.defaultdict(list)
        for path in self.folder.glob("*-*.zip"):
            self.files[path.name.partition("-")[0]].append(path)

    def find(self, description: str) -> dict[int, float]:
        """The result of each seed that has one."""
        found: dict[int, float] = {}
        for path in self.files.get(_digest(description.encode()), ()):
            try:
                point, results = _read(path)
                if json.dumps(point, sort_keys=True) != description:
                    raise ValueError(f"{path} holds the results of other settings")
                found |= results
            except ValueError as error:
                warnings.warn(f"{error}. It is left out.", stacklevel=2)
        return found

    def add(self, description: str, seeds: Sequence[int], values: ArrayLike) -> None:
        arrays = {"seeds": np.array(seeds, "<i8"), "values": np.array(values, "<f8")}
        key = _digest(description.encode())
        path = self.folder / f"{key}-{_digest(arrays['seeds'].tobytes())[:16]}.zip"
        write_archive(path, KIND, VERSION, {"point": json.loads(description)}, arrays)


def read_store(folder: str | os.PathLike[str]) -> pd.DataFrame:
    """Every result in a store, from any release: one row for each point and seed."""
    import pandas as pd

    rows = {}
    for path in sorted(path for path in Path(folder).iterdir() if path.suffix == ".zip"):
        point, results = _read(path)
        for seed, value in results.items():
            rows[path.name.partition("-")[0], seed] = {**point, "seed": seed, "result": value}
    return pd.json_normalize(list(rows.values()), max_level=1)
