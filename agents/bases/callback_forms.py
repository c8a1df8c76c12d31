"""Everything that `learn` takes as a callback, as callbacks of ours."""

from collections.abc import Callable
from typing import Any

from tdmc_agents.core.callback import Callback


class Function(Callback):
    """A function of `(locals, globals)`, called on every step. As in SB3, learning goes on only if it returns true."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __str__(self) -> str:
        return getattr(self.function, "__name__", "function")

    def on_due(self) -> bool:
        return bool(self.function(self.locals, {}))


def as_callbacks(given: Any) -> list[Callback]:
    """Whatever `learn` takes as its callback, as a list of ours."""
    if given is None:
        return []
    if isinstance(given, list | tuple):
        return [callback for item in given for callback in as_callbacks(item)]
    if isinstance(given, Callback):
        return [given]
    if isinstance(given, type):
        raise TypeError(f"callback is the class {given.__name__}. Pass an instance of it.")
    if hasattr(given, "init_callback"):
        from tdmc_agents.sb3.callbacks import FromSB3

        return [FromSB3(given)]
    if callable(given):
        return [Function(given)]
    raise TypeError(f"callback must be a callback, a function or a list of them, not {given!r}")
