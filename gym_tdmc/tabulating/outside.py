"""The variables of modules and classes that an environment's code names. A copy shares them with its original."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, MutableMapping
from typing import Any

from gym_tdmc.any_env.contents import NOT_ENTERED, named_globals
from gym_tdmc.any_env.layers import NO_PART_IN_A_STEP
from gym_tdmc.any_env.registry import in_library
from gym_tdmc.any_env.uses import functions_of
from gym_tdmc.compiler.origins import home_of, in_our_packages, release_of


class Namespace(MutableMapping[str, Any]):
    """Some names in a class, or in the dict of a module, seen as a dict."""

    def __init__(self, owner: Any, names: set[str]) -> None:
        self.owner, self.names = owner, names
        self.values_by_name = vars(owner) if isinstance(owner, type) else owner

    def __getitem__(self, name: str) -> Any:
        return self.values_by_name[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if isinstance(self.owner, type):
            type.__setattr__(self.owner, name, value)
        else:
            self.owner[name] = value

    def __delitem__(self, name: str) -> None:
        if isinstance(self.owner, type):
            type.__delattr__(self.owner, name)
        else:
            del self.owner[name]

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self.names & self.values_by_name.keys()))

    def __len__(self) -> int:
        return len(self.names & self.values_by_name.keys())


def _is_data(value: Any) -> bool:
    return not (callable(value) or hasattr(type(value), "__get__") or isinstance(value, (*NOT_ENTERED, Iterator)))


def namespaces(layers: list[Any]) -> list[Namespace]:
    classes = [cls for layer in layers for cls in type(layer).__mro__[:-1] if not in_library(cls)]
    classes = [cls for cls in dict.fromkeys(classes) if cls.__module__ not in ("abc", "typing")]
    members = [(cls, name, member) for cls in classes for name, member in vars(cls).items()]
    functions = [
        each for _, name, member in members if not name.startswith(NO_PART_IN_A_STEP) for each in functions_of(member)
    ]
    functions += [value for layer in layers for value in vars(layer).values() if inspect.isfunction(value)]
    homes = {cls.__module__.partition(".")[0] for cls in classes}
    modules: dict[int, Namespace] = {}
    for function in functions:
        home = home_of(function)
        if home.partition(".")[0] in homes or not (in_our_packages(home) or release_of(home)):
            scope = modules.setdefault(id(function.__globals__), Namespace(function.__globals__, set()))
            for name, value in named_globals(function).items():
                if inspect.isfunction(value) and value not in functions:
                    functions.append(value)
                elif _is_data(value):
                    scope.names.add(name)
    own = [
        Namespace(
            cls,
            {
                name
                for name, value in vars(cls).items()
                if not name.startswith("__") and name not in ("_abc_impl", "_fields") and _is_data(value)
            },
        )
        for cls in classes
    ]
    return [each for each in (*own, *modules.values()) if each.names]
