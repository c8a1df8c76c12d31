"""Compiling a function with numba, and keeping the machine code on disk where that is safe."""

import contextlib
import functools
import hashlib
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba


@functools.cache
def source_digest(module_name: str) -> str:
    """A hash of a module's source, which numba's cache ignores when only a callee changes."""
    return hashlib.sha256(Path(sys.modules[module_name].__file__ or "").read_bytes()).hexdigest()


def compile_function(function: Any, signature: Any, key: str | None, **options: Any) -> Callable[..., Any]:
    """Compile `function` for one signature. With a `key`, which must change whenever the code does, it is cached."""
    own = types.FunctionType(function.__code__, function.__globals__, function.__name__, None, function.__closure__)
    # One file for each kernel and processor: processes that fill a shared index at once can mix up its entries.
    identity = f"{key} {signature} {numba.__version__} {llvmlite.binding.get_host_cpu_name()}"
    own.__qualname__ = f"{function.__name__}_{hashlib.sha256(identity.encode()).hexdigest()[:20]}"
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(own)
    if key is not None:
        with contextlib.suppress(RuntimeError):  # no writable folder: each process compiles for itself
            dispatcher.enable_caching()
    dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a function of arrays and numbers so that it compiles on first use, and is cached.

    It may call `numba.extending.register_jitable` functions of its own module. It should return one number or
    nothing, because Ctrl-C can crash numba while it builds a richer result.
    """

    @functools.cache
    def compiled(signature: tuple[Any, ...]) -> Callable[..., Any]:
        return compile_function(function, signature, source_digest(function.__module__))

    by_kinds: dict[tuple[Any, ...], Callable[..., Any]] = {}

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        kinds = tuple((a.dtype, a.ndim, a.flags.num) if hasattr(a, "flags") else type(a) for a in args)
        if kinds not in by_kinds:
            by_kinds[kinds] = compiled(tuple(numba.typeof(a) for a in args))
        return by_kinds[kinds](*args)

    return call
