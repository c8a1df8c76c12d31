"""The finished jobs of sweeps on disk, one file each, found by everything that decides their results."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import hashlib
import importlib.metadata
import json
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.envs.registration import load_env_creator
from numpy.typing import ArrayLike

from gym_tdmc.any_env.layers import Env, layers
from gym_tdmc.any_env.randomness import GlobalStreams
from gym_tdmc.compiler.identity import Identity, digest, identify
from gym_tdmc.making import is_csv
from tdmc_agents.core.algorithms import default_settings
from tdmc_agents.many.jobs import Job, registered_spec
from tdmc_agents.storage.archives import read_archive, write_archive
from tdmc_agents.storage.encoding import encode
from tdmc_agents.sweeps.trial import Trial

if TYPE_CHECKING:
    import pandas as pd

KIND, VERSION = "gym-tdmc sweep job", 1

_version = functools.cache(importlib.metadata.version)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def identify_agent(algo: Any) -> Identity:
    """An agent's class, with our code that trains and measures it."""
    return identify(algo, Job, Trial)


def identify_settings(settings: Mapping[str, Any]) -> Identity:
    """The functions and objects of a user's own among some settings. A description spells out the others."""
    own = {name: each for name, each in sorted(settings.items()) if not _is_spelled_out(each)}
    return identify(own)


def identify_env(env: Env) -> Identity:
    """The classes of an environment and its wrappers, and what made it."""
    spec = env.unwrapped.spec
    creator: Any = spec and spec.entry_point
    creator = load_env_creator(creator) if isinstance(creator, str) else creator
    return identify(creator, spec and sorted(spec.kwargs.items()), *map(type, layers(env)))


def _attributes(make: Callable[[], Env]) -> dict[tuple[int, str], Identity]:
    with GlobalStreams(np.random.SeedSequence(0)).entered(), contextlib.closing(make()) as env:
        env.reset(seed=0)
        return {
            (depth, name): identify(value)
            for depth, layer in enumerate(layers(env))
            for name, value in vars(layer).items()
            if name not in ("env", "spec", "_cached_spec")
        }


def env_contents(make: Callable[[], Env]) -> str:
    """A digest of all that a new environment holds after a reset, which covers the files that it has read by then.

    Of an attribute that differs between two of them, such as a clock or an unseeded simulator, only the code counts.
    """
    one, other = _attributes(make), _attributes(make)
    return digest(
        [(key, one[key].digest if one[key] == other[key] else one[key].parts) for key in sorted(one.keys() & other)]
    )


def describe_algo(algo: Any) -> dict[str, Any]:
    libraries = ["gym-tdmc", "gymnasium", "numpy"] + ["stable-baselines3", "torch"] * (not algo.tabular)
    return {
        "algo": algo.name,
        "defaults": _written(default_settings(algo)),
        "versions": {library: _version(library) for library in libraries},
    }


def describe_env(name: str, arguments: Mapping[str, Any], env: Env, make: Callable[[], Env]) -> dict[str, Any]:
    facts = {"env": name, "env_args": _written(arguments), "env_contents": env_contents(make)}
    if is_csv(name):
        return facts | {"env": Path(name).name}
    spec = registered_spec(env)
    wrappers = [[each.name, each.entry_point, _written(each.kwargs or {})] for each in spec.additional_wrappers]
    entry = spec.entry_point if isinstance(spec.entry_point, str) else getattr(spec.entry_point, "__name__", None)
    return facts | {"env_registered": [spec.id, entry, _written(spec.kwargs), spec.max_episode_steps, wrappers]}


def _is_spelled_out(value: Any) -> bool:
    """Whether its JSON says all there is to say about it."""
    if type(value) in (float, int, bool, str, type(None)):
        return True
    try:
        json.dumps(encode(value))
    except TypeError:
        return False
    return not identify(value).has_users_code


def _written(values: Mapping[str, Any]) -> dict[str, Any]:
    """Settings or arguments as JSON can hold them. A function or an object is given by its digest."""
    return {
        name: json.loads(json.dumps(encode(value)))
        if _is_spelled_out(value)
        else f"{type(value).__name__} {identify(value).digest}"
        for name, value in values.items()
    }


def describe(
    algo: dict[str, Any], env: dict[str, Any], settings: Mapping[str, Any], trial: Trial, code: Mapping[str, Identity]
) -> str:
    """All that decides a seed's result, as JSON. `algo` and `env` come from `describe_algo` and `describe_env`."""
    facts = {**algo, **env, **encode(dataclasses.asdict(trial))}
    facts["settings"] = facts.pop("defaults") | _written(settings)
    facts["code"] = {name: code[name].digest for name in ("agent", "environment")}
    return json.dumps(facts, sort_keys=True)


def _read(path: Path) -> tuple[dict[str, Any], dict[int, float]]:
    header, arrays = read_archive(path, KIND, VERSION)
    return header["point"], dict(zip(arrays["seeds"].tolist(), arrays["values"].tolist(), strict=True))


class StoreWarning(UserWarning):
    """Some results of a sweep cannot be stored, or cannot be left to its workers."""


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
