"""The finished jobs of sweeps on disk, one file each, found by everything that decides their results."""

from __future__ import annotations

import collections
import contextlib
import functools
import hashlib
import importlib.metadata
import json
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator
from numpy.typing import ArrayLike

from gym_tdmc.any_env.layers import Env, layers
from gym_tdmc.any_env.randomness import GlobalStreams
from gym_tdmc.compiler.identity import Identity, digest, identify
from gym_tdmc.compiler.struct import fields_of
from gym_tdmc.making import is_csv
from tdmc_agents.core.algorithms import default_settings
from tdmc_agents.run import Run
from tdmc_agents.storage.archives import read_archive, write_archive
from tdmc_agents.storage.encoding import encode

if TYPE_CHECKING:
    import pandas as pd

KIND, VERSION = "gym-tdmc sweep job", 1
IRRELEVANT = ("spec", "_cached_spec", "_np_random", "_np_random_seed")
"""The attributes that tell how an environment was made, and those that every seed sets anew."""

_version = functools.cache(importlib.metadata.version)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def identify_settings(settings: Mapping[str, Any]) -> Identity:
    """The functions and objects of a user's own among some settings. A description spells out the others."""
    own = {name: each for name, each in sorted(settings.items()) if not _is_spelled_out(each)}
    return identify(own)


def _attributes(env: Env) -> dict[tuple[int, str], Any]:
    """What each layer holds, apart from the layer below."""
    return {
        (depth, name): value
        for depth, layer in enumerate(layers(env))
        for name, value in (vars(layer) | fields_of(layer)).items()
        if name not in IRRELEVANT and not (name == "env" and isinstance(layer, gym.Wrapper))
    }


def identify_env(run: Run) -> Identity:
    """The classes of a portable run's environment and wrappers, with what makes it or, for an object, all it holds."""
    if isinstance(run.env, gym.Env):
        return identify(*map(type, layers(run.env)), _attributes(run.env))
    with contextlib.closing(run.make_env()) as env:
        creator: Any = getattr(env.unwrapped.spec, "entry_point", None)
        creator = load_env_creator(creator) if isinstance(creator, str) else creator
        return identify(*map(type, layers(env)), creator, run.env, sorted(run.env_args.items()))


def _after_a_reset(run: Run) -> dict[tuple[int, str], Identity]:
    with GlobalStreams(np.random.SeedSequence(0)).entered(), contextlib.closing(run.make_env()) as env:
        env.reset(seed=0)
        return {key: identify(value) for key, value in _attributes(env).items()}


def env_contents(run: Run) -> str:
    """A digest of all that a new environment holds after a reset, which covers the files that it has read by then.

    Of an attribute that differs between two of them, such as a clock or an unseeded simulator, only the code counts.
    """
    one, other = _after_a_reset(run), _after_a_reset(run)
    return digest(
        [(key, one[key].digest if one[key] == other[key] else one[key].parts) for key in sorted(one.keys() & other)]
    )


def facts_of(run: Run, portable: Run, env: Env) -> dict[str, Any]:
    """The part of a description that points with one environment share. `portable` and `env` are `run.portable()`."""
    libraries = ["gym-tdmc", "gymnasium", "numpy"]
    if not run.algo.tabular:
        libraries += ["stable-baselines3", "torch"]
    name = str(run.env) if isinstance(run.env, str | os.PathLike) else type(env.unwrapped).__name__
    return {
        "algo": run.algo.name,
        "settings": _written(default_settings(run.algo)),
        "versions": {library: _version(library) for library in libraries},
        "env": Path(name).name if is_csv(run.env) else name,
        "env_args": _written(run.env_args),
        "env_contents": env_contents(portable),
    }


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


def describe(facts: Mapping[str, Any], settings: Mapping[str, Any]) -> str:
    """All that decides a seed's result, as JSON: some facts, with these settings in place of the defaults."""
    return json.dumps({**facts, "settings": facts["settings"] | _written(settings)}, sort_keys=True)


def _read(path: Path) -> tuple[dict[str, Any], dict[int, float]]:
    header, arrays = read_archive(path, KIND, VERSION)
    return header["point"], dict(zip(arrays["seeds"].tolist(), arrays["values"].tolist(), strict=True))


class StoreWarning(UserWarning):
    """Some results cannot be stored, or cannot be left to workers."""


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
