"""The user's own code: finding its module, and telling its errors from those of libraries."""

import contextlib
import importlib.machinery
import importlib.util
import inspect
import os
import re
import sys
import sysconfig
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym

from gym_tdmc.making import is_csv
from tdmc_agents.core.algorithms import algorithm
from tdmc_agents.measures.registry import MEASURES, measure_names, one_measure, register_measure
from tdmc_agents.run import Run

OUR_PACKAGES = ("gym_tdmc", "tdmc_agents", "tdmc_scripts")


def module_of(env: str) -> str | None:
    """The module that making an environment will import, unless that is ours."""
    module = "" if is_csv(env) else env.rpartition(":")[0]
    return None if module in ("", "gym_tdmc") else module


def find_users_env(env: str) -> None:
    """Let `gym.make` find `module:name`: an id that the module registers, or else something that it defines."""
    if (module := module_of(env)) is None:
        return
    name = env.rpartition(":")[2]
    source = getattr(_imported(module, f"{env!r} must be module:id", "Shop-v0"), name, None)
    if source is not None and not any(spec.name == name for spec in gym.registry.values()):
        is_maker = inspect.isclass(source) or inspect.isfunction(source)
        gym.register(name, env if is_maker else lambda **arguments: Run(env=source, env_args=arguments).make_env())


def find_users_measure(measure: str) -> str:
    """The registered name for `module:name`: one that the module registers, or else a measure that it defines."""
    module, _, name = measure.rpartition(":")
    if not module or measure in measure_names():
        return measure
    source = getattr(_imported(module, f"{measure!r} must be module:name", "profit"), name, None)
    if name in MEASURES or name not in measure_names():
        if not callable(source):
            raise ValueError(f"{module} neither registers nor defines a measure of its own that is called {name!r}")
        name, found = one_measure({name: source() if inspect.isclass(source) else source})
        register_measure(name, found)
    return name


def find_users_rule(name: str) -> Any:
    """The agent's class for a name, or for `module:Class`."""
    module, _, cls = name.rpartition(":")
    if not module:
        return algorithm(name)
    found = getattr(_imported(module, f"{name!r} must be module:Class", "MyRule"), cls, None)
    if not inspect.isclass(found):
        raise ValueError(f"{module} defines no class that is called {cls!r}")
    return found


def _imported(module: str, form: str, example: str) -> ModuleType:
    if not all(part and not set(part) & set("/\\:") for part in module.split(".")) or module.endswith(".py"):
        raise ValueError(f"{form}. For the file shop.py in the current folder, write shop:{example}.")
    _look_in_current_folder(module.partition(".")[0])
    return importlib.import_module(module)


def _look_in_current_folder(package: str) -> None:
    """The current folder comes last on the path, so it hides no library."""
    folder = os.getcwd()
    if (here := importlib.machinery.PathFinder.find_spec(package, [folder])) is None:
        return
    if folder not in sys.path:
        sys.path.append(folder)  # joblib hands the path to its workers
    found = importlib.util.find_spec(package)
    if here.origin and found and Path(found.origin or "").resolve() != Path(here.origin).resolve():
        warnings.warn(f"{package} is taken from {found.origin}. To use {here.origin}, rename it.", stacklevel=1)


@contextlib.contextmanager
def safe_path_for_workers() -> Iterator[None]:
    """Workers start as `python -m`, which would put the current folder ahead of every library."""
    was_set = "PYTHONSAFEPATH" in os.environ
    os.environ.setdefault("PYTHONSAFEPATH", "1")
    try:
        yield
    finally:
        if not was_set:
            del os.environ["PYTHONSAFEPATH"]


def _places(packages: set[str]) -> list[Path]:
    modules = [sys.modules[name] for name in packages if name in sys.modules]
    places = [place for each in modules for place in getattr(each, "__path__", [getattr(each, "__file__", None)])]
    return [Path(place).resolve() for place in places if place]


def files_of(error: BaseException) -> list[Path]:
    """The source files that an error passed through. They are read from its text, which is all that a worker sends."""
    names = re.findall(r'^ *File "(.+)", line \d+', "".join(traceback.format_exception(error)), re.M)
    return [Path(name).resolve() for name in names if os.path.isabs(name)]


def is_ours(file: Path) -> bool:
    return any(map(file.is_relative_to, _places(set(OUR_PACKAGES))))


def is_users(file: Path) -> bool:
    """Whether a file is in no library, or in one that registered an environment."""
    if is_ours(file) or any(map(file.is_relative_to, _places({"gymnasium"}))):
        return False
    entry_points = [spec.entry_point for spec in gym.registry.values()]
    modules = [each if isinstance(each, str) else getattr(each, "__module__", "") for each in entry_points]
    if any(map(file.is_relative_to, _places({re.split("[.:]", module)[0] for module in modules}))):
        return True
    installed = {"site-packages", "dist-packages"} & set(file.parts)
    return not installed and not file.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())
