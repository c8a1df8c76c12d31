"""What ends an attempt to tabulate, and saying where in the environment's code the cause is."""

import linecache
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import FrameType

USE_SIMULATOR = "An agent can learn on it as it is, and for compiled speed you can write it as a gym_tdmc.Simulator."
USE_FOLLOWED = "Draw from self.np_random, np.random or random instead."
PYTHONS_OWN = (str(Path(traceback.__file__).parent), "<frozen")
GO_BETWEENS = ("gym_tdmc.tabulating.", "gymnasium.spaces.", "gymnasium.envs.toy_text.utils.", "numpy.", "scipy.")


class NoModelError(ValueError):
    """An environment's model is not known, and cannot be found."""


class Refusal(BaseException):
    """The reason why there is no model. It is no `Exception`, so that the environment's own handlers let it pass."""

    def __init__(self, reason: str, advice: str = "", is_local: bool = False) -> None:
        self.is_local = is_local
        """Whether it is the fault of one step, and says nothing of the others."""
        super().__init__(" ".join(filter(None, (f"{reason}.", advice, USE_SIMULATOR))))


class StartAgain(BaseException):
    """Something has been learned about the environment's attributes, without which the search so far is of no use."""


def is_go_between(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__", "")
    in_python = frame.f_code.co_filename.startswith(PYTHONS_OWN)
    return f"{module}.".startswith(GO_BETWEENS) or (in_python and module.partition(".")[0] in sys.stdlib_module_names)


def line_of(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The first of some frames, from the inside out, that is the environment's own code."""
    for frame, number in frames:
        if not is_go_between(frame):
            file = frame.f_code.co_filename
            text = linecache.getline(file, number, frame.f_globals).strip()
            return f"line {number} of {Path(file).name}" + (f" (`{text}`)" if text else "")
    return "its code"


def current_line() -> str:
    return line_of(traceback.walk_stack(sys._getframe()))


def line_that_raised(error: BaseException) -> str:
    return line_of(reversed(list(traceback.walk_tb(error.__traceback__))))


def listed(names: Iterable[str]) -> str:
    *first, last = map(repr, names)
    return f"{', '.join(first)} and {last}" if first else last
