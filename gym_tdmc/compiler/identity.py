"""Which code is this? A digest of loaded code with all that it calls and reads, the same in every process.

Only objects in memory are read, never a file. There are three kinds of code:

- A user's is followed from name to name, afresh on each call.
- Ours is read a whole module at a time, once in each process, with every module of ours that it imports from.
- An installed library is told by its version.
"""

import builtins
import copyreg
import dis
import enum
import functools
import hashlib
import importlib.metadata
import importlib.util
import numbers
import random
import re
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from gym_tdmc.compiler.fields import Variable
from gym_tdmc.compiler.struct import Struct, StructClass

OUR_PACKAGES = ("gym_tdmc", "tdmc_agents")
DEPENDENCIES = ("gymnasium", "llvmlite", "numba", "numpy")
"""These count as libraries wherever they are installed."""
GYMNASIUMS_TASKS = re.compile(r"gymnasium\.envs\.(?!registration)")
"""These are followed as a user's code is, because people edit them in place."""
BOOKKEEPING = ("ALGORITHMS", "edits", "_abc_impl")
"""Names whose values change as classes are defined, and decide no result."""
HIDDEN_READS = frozenset({"eval", "exec", "globals", "__import__", "import_module"})
COMPUTED_NAMES = frozenset({"getattr", "vars", "__dict__", "attrgetter"})

PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...)})
FREEZABLE = (tuple, numbers.Number, str, slice, enum.Enum, np.ndarray, np.generic, np.dtype, types.ModuleType)
DESCRIPTORS = (types.GetSetDescriptorType, types.MemberDescriptorType)
HEAP_TYPE = 1 << 9


@dataclass(frozen=True)
class Identity:
    digest: str
    unknown: str
    """What could not be identified, if anything. Then the digest must not be used to find anything on disk."""
    has_users_code: bool
    parts: dict[str, Any]
    """The digest of each global and class attribute that was read, with the innermost first."""

    def difference(self, other: "Identity") -> str:
        """The name of something that differs between the two, for a message."""
        names = (name for name in self.parts | other.parts if self.parts.get(name) != other.parts.get(name))
        return next(names, "the code or a library's version")


def digest(*facts: Any) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def _home(function: types.FunctionType) -> str:
    return function.__globals__.get("__name__", "")


def _in_our_packages(module: str) -> bool:
    return module.partition(".")[0] in OUR_PACKAGES


def is_ours(function: types.FunctionType) -> bool:
    """Whether it was written in this library. A library's decorator, such as `contextmanager`, changes nothing."""
    wrapped = getattr(function, "__wrapped__", None)
    if isinstance(wrapped, types.FunctionType) and _release(_home(function)):
        return is_ours(wrapped)
    return _in_our_packages(_home(function))


def _with_inner(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _with_inner(constant)


def names_in(code: types.CodeType) -> Iterator[str]:
    """The global and attribute names that a function and its inner functions use."""
    return (name for each in _with_inner(code) for name in each.co_names)


@functools.lru_cache(maxsize=512)
def _users_methods(cls: type, edits: int) -> list[types.FunctionType]:
    members = (member for base in cls.__mro__ for member in vars(base).values())
    functions = (getattr(member, "fget", None) or getattr(member, "__func__", member) for member in members)
    return [member for member in functions if isinstance(member, types.FunctionType) and not is_ours(member)]


def users_methods(cls: type) -> list[types.FunctionType]:
    """The methods of a class that were written outside this library."""
    if all(isinstance(base, StructClass) for base in cls.__mro__[:-1]):
        return _users_methods(cls, StructClass.edits)
    return _users_methods.__wrapped__(cls, 0)  # nothing counts the edits to a plain mixin


def _is_standard(package: str, file: str | None) -> bool:
    """Whether it is Python's own, and not a user's file of the same name."""
    elsewhere = file and file.endswith(".py") and not PurePath(file).is_relative_to(PurePath(random.__file__).parent)
    return package in sys.stdlib_module_names and not elsewhere


def _is_installed(file: str | None) -> bool:
    return bool({"site-packages", "dist-packages"}.intersection(PurePath(file or "").parts))


@functools.lru_cache(maxsize=1024)
def _release(module: str) -> str | None:
    """The version of the library that a loaded module belongs to, or None if it is no library's."""
    package = module.partition(".")[0]
    if package in OUR_PACKAGES or package not in sys.modules or GYMNASIUMS_TASKS.match(module):
        return None
    names = vars(sys.modules[package])
    if _is_standard(package, names.get("__file__")):
        return sys.implementation.cache_tag
    if "__version__" in names and (package in DEPENDENCIES or _is_installed(names.get("__file__"))):
        return str(names["__version__"])
    return None


@functools.cache
def _installed_release(package: str) -> str | None:
    """As `_release`, for a package that a function imports when it is called. It may not be loaded yet."""
    if package in sys.modules:
        file = getattr(sys.modules[package], "__file__", None)
    else:
        file = getattr(importlib.util.find_spec(package), "origin", None)
    if _is_standard(package, file) or package in DEPENDENCIES or _is_installed(file):
        return " ".join(each.version for each in importlib.metadata.distributions(name=package))
    return None


def _library_name(value: Any) -> tuple[str, ...] | None:
    """Where a library offers this very object, if one does."""
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    modules = ("numpy", "scipy.special") if isinstance(value, np.ufunc) else (getattr(value, "__module__", None),)
    for module in modules:
        if isinstance(name, str) and isinstance(module, str) and (release := _release(module)):
            built_in = isinstance(value, type) and not value.__flags__ & HEAP_TYPE
            if built_in or getattr(sys.modules.get(module), name, None) is value:
                return module, name, release
    return None


class _Code(NamedTuple):
    digest: str
    names: frozenset[str]
    globals: list[str]
    imports: list[str]


def _operands(code: types.CodeType, operation: str, shift: int = 0) -> Iterator[str]:
    """The names that one kind of instruction uses. `dis` takes twenty times as long to find them."""
    operations, arguments, wanted = code.co_code[::2], code.co_code[1::2], dis.opmap[operation]
    place = -1
    while (place := operations.find(wanted, place + 1)) >= 0:
        high = arguments[place - 1] if operations[place - 1] == dis.EXTENDED_ARG else 0
        yield code.co_names[(high << 8 | arguments[place]) >> shift]


def _constant(value: Any) -> Any:
    if isinstance(value, types.CodeType):
        return _code(value).digest
    return ["set", *sorted(map(repr, value))] if isinstance(value, frozenset) else value


@functools.lru_cache(maxsize=4096)
def _code(code: types.CodeType) -> _Code:
    """What a function does and what it looks up, without its file, its lines or its name."""
    arguments = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    whole = list(_with_inner(code))
    loaded = [name for each in whole for name in (*_operands(each, "LOAD_GLOBAL", 1), *_operands(each, "LOAD_NAME"))]
    return _Code(
        digest(code.co_code, code.co_exceptiontable, arguments, names, *map(_constant, code.co_consts)),
        frozenset(names_in(code)),
        list(dict.fromkeys(loaded)),
        [name for each in whole for name in _operands(each, "IMPORT_NAME")],
    )


def _is_working_state(name: str, value: Any) -> bool:
    """In our own code, a cache or a lock has a lower-case name, and a constant does not."""
    is_code = callable(value) or isinstance(value, types.ModuleType)
    return name.islower() and not is_code and type(value) not in PLAIN and not isinstance(value, tuple)


class _Reader:
    """Reads what Python could reach from some values. `read` gives a short fact that stands for all of one value."""

    def __init__(self) -> None:
        self.facts: dict[int, tuple[Any, Any]] = {}
        self.parts: dict[str, Any] = {}
        self.names: set[str] = set()
        self.namespaces: list[tuple[str, Mapping[str, Any]]] = []
        """Only those of their entries count whose names some function uses."""
        self.our_modules: set[str] = set()
        self.unknown = self.place = ""
        self.has_users_code = self.computes_names = False
        self.depth = 0

    def identify(self, values: Iterable[Any]) -> Identity:
        facts = self.read_all(values), self.read_namespaces()
        whole = digest(sys.implementation.cache_tag, facts, _our_code(frozenset(self.our_modules)))
        return Identity(whole, self.unknown, self.has_users_code, self.parts)

    def give_up(self, reason: str) -> str:
        self.unknown = self.unknown or f"{self.place or 'a value'} cannot be identified, because {reason}"
        return reason

    def read_namespaces(self) -> list[Any]:
        """Reading an entry can bring new names and new namespaces, so this goes round until it brings none."""
        facts: dict[tuple[int, str], Any] = {}
        count = -1
        while self.namespaces and len(facts) != count:
            count = len(facts)
            for number, (owner, namespace) in enumerate(self.namespaces):
                for name in sorted(self.wanted(namespace)):
                    if (number, name) not in facts:
                        facts[number, name] = self.read_entry(owner, name, namespace[name])
        return list(facts.items())

    def wanted(self, namespace: Mapping[str, Any]) -> Iterable[str]:
        if self.computes_names and not _in_our_packages(namespace["__name__"]):
            return [name for name in namespace if not name.startswith("__")]
        return self.names.intersection(namespace)

    def read_entry(self, owner: str, name: str, value: Any) -> Any:
        if name in BOOKKEEPING and (name == "_abc_impl" or _in_our_packages(owner)):
            return None
        outer, self.place = self.place, f"{owner}.{name}"
        fact = self.parts[f"{owner}.{name}"] = self.read(value)
        self.place = outer
        return fact

    def read_all(self, values: Iterable[Any]) -> list[Any]:
        return [value if type(value) in PLAIN else self.read(value) for value in values]

    def read(self, value: Any) -> Any:
        if type(value) in PLAIN:
            return value
        if id(value) not in self.facts:
            # What a cycle finds when it comes back. Holding the value keeps its id from being given to another.
            self.facts[id(value)] = value, ["within", self.depth]
            self.depth += 1
            self.facts[id(value)] = value, [digest(self.describe(value))]
            self.depth -= 1
        return self.facts[id(value)][1]

    def describe(self, value: Any) -> Any:
        kind = type(value)
        if kind is types.FunctionType:
            return (_release(_home(value)) and _library_name(value)) or self.function(value)
        if kind is tuple or kind is list:
            return kind.__name__, self.read_all(value)
        if kind is dict or kind is types.MappingProxyType:
            return "dict", self.read_all(value), self.read_all(value.values())
        if kind is set or kind is frozenset:
            return "set", sorted(map(repr, self.read_all(value)))
        if isinstance(value, types.ModuleType):
            return self.module(value)
        if isinstance(value, type):
            return self.cls(value)
        if kind is np.ndarray or isinstance(value, np.generic):
            data = self.read(value.tolist()) if value.dtype.hasobject else hashlib.sha256(value.tobytes()).digest()
            return kind.__name__, value.shape, value.dtype if value.dtype.names else value.dtype.str, data
        if isinstance(value, np.dtype):
            return value
        if isinstance(value, enum.Enum):
            return self.read_all((kind, value.name, value.value))
        return (callable(value) and _library_name(value)) or self.holder(value) or self.instance(value)

    def function(self, function: types.FunctionType) -> Any:
        code, home = _code(function.__code__), _home(function)
        cells = {}
        if function.__closure__:
            cells = dict(zip(function.__code__.co_freevars, map(_contents, function.__closure__), strict=True))
        if _in_our_packages(home):
            cells = {name: value for name, value in cells.items() if not _is_working_state(name, value)}
            outside = self.our_globals(function, code)
        else:
            outside = _release(home) or self.users_globals(function, code)
        keywords = {**(function.__kwdefaults__ or {}), **vars(function)}
        held = (*cells.values(), *(function.__defaults__ or ()), *keywords.values())
        kinds = [
            getattr(kind, "__name__", kind) for kind in function.__annotations__.values() if type(kind) in (str, type)
        ]
        return code.digest, outside, kinds, list(keywords), self.read_all(held)

    def our_globals(self, function: types.FunctionType, code: _Code) -> Any:
        self.our_modules.add(_home(function))
        return _home(function)

    def globals(self, function: types.FunctionType, code: _Code) -> list[Any]:
        self.names |= code.names
        home, scope = _home(function), function.__globals__
        return [(name, self.read_entry(home, name, scope[name])) for name in code.globals if name in scope]

    def users_globals(self, function: types.FunctionType, code: _Code) -> Any:
        if not GYMNASIUMS_TASKS.match(_home(function)):
            self.has_users_code = True
            self.computes_names |= not COMPUTED_NAMES.isdisjoint(code.names)
        for name in sorted(HIDDEN_READS & code.names):
            if name in code.globals or name == "import_module":
                self.give_up(f"{function.__name__} calls {name}()")
        package = function.__globals__.get("__package__") or ""
        return self.globals(function, code), [self.imported(name, package) for name in code.imports]

    def imported(self, name: str, package: str) -> Any:
        """An import inside a function. If the run loads a user's module, the identity changes, as it should."""
        parents = [package.rsplit(".", level)[0] for level in range(package.count(".") + 1)] if package else []
        relative = [f"{parent}.{name}".rstrip(".") for parent in parents]
        top = name.partition(".")[0]
        release = _installed_release(top) if top and top not in OUR_PACKAGES else None
        candidates = relative if release is not None else [name, top, *relative]
        return release, self.read_all(sys.modules.get(candidate) for candidate in candidates)

    def module(self, module: types.ModuleType) -> Any:
        if release := _release(module.__name__):
            return module.__name__, release
        if _in_our_packages(module.__name__):
            self.our_modules.add(module.__name__)
        return self.namespace(module.__name__, vars(module))

    def namespace(self, owner: str, entries: Mapping[str, Any]) -> Any:
        self.namespaces.append((owner, entries))
        return "namespace", len(self.namespaces)

    def cls(self, cls: type) -> Any:
        name: Any = _library_name(cls)
        if _in_our_packages(cls.__module__) and getattr(sys.modules[cls.__module__], cls.__name__, None) is cls:
            self.our_modules.add(cls.__module__)
            name = cls.__module__, cls.__name__
        if name is None:
            self.has_users_code |= not GYMNASIUMS_TASKS.match(cls.__module__)
            return self.members(cls)
        replaced = [
            each for each in users_methods(cls) if not (_release(each.__module__ or "") and _release(_home(each)))
        ]
        return name, self.read_all(replaced)

    def members(self, cls: type) -> Any:
        if not cls.__flags__ & HEAP_TYPE:
            return self.give_up(f"{cls.__name__} is machine code without a version")
        owner = f"{cls.__module__}.{cls.__name__}"
        members = [
            (name, self.read_entry(owner, name, member))
            for name, member in sorted(vars(cls).items())
            # Python and pickle keep notes on a class under such names, some of them only once it has been used.
            if not name.startswith("__") or callable(getattr(member, "__func__", member))
        ]
        return cls.__name__, self.read_all((type(cls), *cls.__bases__)), members

    def holder(self, value: Any) -> Any:
        """The things that hold a function, and that pickle would tell by name or not at all."""
        if isinstance(value, types.MethodType | types.BuiltinMethodType):
            streams = (random.random.__self__, np.random.random.__self__)  # type: ignore[attr-defined]
            if any(value.__self__ is stream for stream in streams):  # a run seeds these, so their state is no input
                return type(value.__self__).__name__, value.__name__
            return value.__name__, self.read_all((value.__self__, getattr(value, "__func__", None)))
        if isinstance(value, staticmethod | classmethod):
            return type(value).__name__, self.read(value.__func__)
        if isinstance(value, property):
            return "property", self.read_all((type(value), value.fget, value.fset))
        if isinstance(value, functools.cached_property):
            return "cached", self.read(value.func)
        if isinstance(value, DESCRIPTORS):
            return value.__name__
        if type(value).__module__.startswith("numba.") or type(value).__name__ == "_lru_cache_wrapper":
            options = tuple(sorted(getattr(value, "targetoptions", {}).items()))
            return hasattr(value, "__wrapped__") and (self.read(value.__wrapped__), self.read(options))
        return None

    def instance(self, value: Any) -> Any:
        """Any other object is what pickle would make it again from."""
        kind = type(value)
        if isinstance(value, Struct):  # whose words hold addresses
            numbers = {name: getattr(value, name) for name, f in value._fields.items() if isinstance(f, Variable)}
            return self.read_all((kind, numbers, value.__getstate__() | {"_words": None}))
        if any(value is stream for stream in (sys.stdout, sys.stderr)):
            return "output"
        try:
            reducer: Any = copyreg.dispatch_table.get(kind)
            recipe = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:
            return self.give_up(f"it holds a {kind.__name__}")
        if isinstance(recipe, str):
            module = getattr(value, "__module__", None) or ""
            return (recipe, _release(module) or self.give_up(f"{recipe} is machine code without a version"))
        make, arguments, state, items, pairs = (*recipe, None, None, None)[:5]
        if type(state) is dict:
            ours = _in_our_packages(kind.__module__)
            derived = [name for name in state if ours and type(getattr(kind, name, None)) is functools.cached_property]
            state = sorted(((name, state[name]) for name in state.keys() - derived), key=lambda pair: str(pair[0]))
        return self.read_all((kind, make, arguments, state, list(items or ()), list(pairs or ())))


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # a variable that has no value yet
        return ...


class _ModuleReader(_Reader):
    """Reads all of one of our modules, since much that it gives numba is registered there and never named again."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.by_id = {id(value): value for scope in (builtins, sys.modules[name]) for value in vars(scope).values()}

    def read_all(self, values: Iterable[Any]) -> list[Any]:
        """In a table that finds functions by their ids, each id stands for its function."""
        return super().read_all(self.by_id.get(value, value) if type(value) is int else value for value in values)

    def module(self, module: types.ModuleType) -> Any:
        if _in_our_packages(module.__name__):
            self.our_modules.add(module.__name__)
        return module.__name__, _release(module.__name__)

    def cls(self, cls: type) -> Any:
        if cls.__module__ == self.name:
            return self.members(cls)
        if _in_our_packages(cls.__module__):
            self.our_modules.add(cls.__module__)
        return cls.__module__, cls.__qualname__, _release(cls.__module__)

    def instance(self, value: Any) -> Any:
        if _in_our_packages(type(value).__module__) or isinstance(value, functools.partial | dict | list | tuple):
            return super().instance(value)
        # Numba's and LLVM's objects change inside as they are used, but their text does not.
        return value.name if isinstance(value, PurePath) else re.sub(r" at 0x\w+", "", repr(value))


@functools.cache
def _our_module(name: str) -> tuple[str, frozenset[str]]:
    """The digest of one of our modules, and the others that it takes something from."""
    reader, facts = _ModuleReader(name), []
    for key, value in sorted(vars(sys.modules[name]).items()):
        is_submodule = isinstance(value, types.ModuleType) and value.__name__ == f"{name}.{key}"
        if not key.startswith("__") and not is_submodule and not _is_working_state(key, value):
            facts.append((key, reader.read_entry(name, key, value)))
    return digest(facts), frozenset(reader.our_modules)


@functools.cache
def _our_code(modules: frozenset[str]) -> str:
    found, waiting = {}, list(modules)
    while waiting:
        if (name := waiting.pop()) not in found:
            found[name], used = _our_module(name)
            waiting += used
    return digest(sorted(found.items()))


class _CompiledReader(_Reader):
    """Reads only what numba could freeze into machine code: no list, dict or instance, and no unnamed method."""

    def describe(self, value: Any) -> Any:
        if not callable(value) and not isinstance(value, (*FREEZABLE, staticmethod, classmethod, property)):
            return type(value).__name__
        return super().describe(value)

    def instance(self, value: Any) -> Any:
        known, self.unknown = self.unknown, ""
        fact = super().instance(value)
        # Within this process, such a thing as a C function can still be told from another by its address.
        fact, self.unknown = (id(value) if self.unknown else fact), known or self.unknown
        return fact

    def wanted(self, namespace: Mapping[str, Any]) -> Iterable[str]:
        return self.names.intersection(namespace)

    def module(self, module: types.ModuleType) -> Any:
        release = _release(module.__name__)
        return (module.__name__, release) if release else self.namespace(module.__name__, vars(module))

    def imported(self, name: str, package: str) -> Any:
        return name

    def cls(self, cls: type) -> Any:
        if name := _library_name(cls):
            return name
        members = self.read_all(cls.__members__.values()) if isinstance(cls, enum.EnumType) else None
        entries = self.namespace(f"{cls.__module__}.{cls.__name__}", vars(cls))
        return cls.__name__, entries, members, self.read_all(cls.__bases__)


class _RuleReader(_CompiledReader):
    """Stops at our code, which stays the same within a process. It runs before each call into a user's rule."""

    def function(self, function: types.FunctionType) -> Any:
        return (_home(function), function.__qualname__) if is_ours(function) else super().function(function)

    def cls(self, cls: type) -> Any:
        if _in_our_packages(cls.__module__):
            return cls.__module__, cls.__qualname__, self.read_all(users_methods(cls))
        return super().cls(cls)


_first_seen: dict[tuple[str, str], Any] = {}


class _KernelReader(_CompiledReader):
    """Follows our functions too."""

    def our_globals(self, function: types.FunctionType, code: _Code) -> Any:
        for name in code.globals:
            key, value = (_home(function), name), function.__globals__.get(name)
            # Each of our functions is compiled once in a process, so it may still hold the earlier value.
            if _first_seen.setdefault(key, value) is not value:
                _first_seen[key] = object()
                self.give_up(f"{name} has been replaced")
        return self.globals(function, code)


def identify(*values: Any) -> Identity:
    """The identity of functions, classes, modules and data, with all that Python could reach from them."""
    try:
        return _Reader().identify(values)
    except Exception as error:  # data can be nested too deeply, and any object can fail when it is looked at
        return Identity("", f"the code cannot be identified, because reading it raised {error!r}", True, {})


def identify_compiled(*values: Any, methods: Iterable[str] = ()) -> Identity:
    """The identity of the machine code that some functions, or these `methods` of some classes, would become."""
    reader = _KernelReader()
    reader.names.update(methods)
    return reader.identify(values)


def users_digest(cls: type) -> str:
    """As `identify_compiled`, for only the user's methods of a class, and quick. It is empty if there are none."""
    methods = users_methods(cls)
    if not methods:
        return ""
    reader = _RuleReader()
    return digest(reader.read_all(methods), reader.read_namespaces())
