"""Giving each SB3 model the global random streams, and PyTorch's threads, to itself while it works."""

import contextlib
import random
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

_turn = threading.RLock()
_in_use: list["Isolation"] = []


def _exchange(states: tuple[Any, ...], threads: int) -> tuple[tuple[Any, ...], int]:
    before = (random.getstate(), np.random.get_state(), torch.get_rng_state()), torch.get_num_threads()  # noqa: NPY002
    random.setstate(states[0])
    np.random.set_state(states[1])  # noqa: NPY002
    torch.set_rng_state(states[2])
    torch.set_num_threads(threads)
    return before


class Isolation:
    """SB3 draws from the global streams, so models in one process would change each other's results, and the user's."""

    def __init__(self) -> None:
        generator = torch.Generator()
        generator.seed()
        self.states: tuple[Any, ...] = (
            random.Random().getstate(),
            np.random.RandomState().get_state(),
            generator.get_state(),
        )

    @contextlib.contextmanager
    def entered(self, threads: int) -> Iterator[None]:
        """Inside, the global streams are this object's. Other threads of the process wait for their turn."""
        with _turn:
            if _in_use[-1:] == [self]:
                yield
                return
            outside = _exchange(self.states, threads)
            _in_use.append(self)
            try:
                yield
            finally:
                _in_use.pop()
                self.states = _exchange(*outside)[0]
