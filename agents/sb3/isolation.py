"""Giving each SB3 model the global random streams, and PyTorch's threads, to itself while it works."""

from typing import Any

import numpy as np
import torch

from gym_tdmc.any_env.randomness import GlobalStreams


class Isolation(GlobalStreams):
    """SB3 draws from the global streams, so models in one process would change each other's results, and the user's."""

    def __init__(self) -> None:
        super().__init__(np.random.SeedSequence())
        generator = torch.Generator()
        generator.seed()
        self.states = (*self.states, generator.get_state(), 1)

    def with_threads(self, threads: int) -> "Isolation":
        self.states = (*self.states[:-1], threads)
        return self

    def exchange(self, states: tuple[Any, ...]) -> tuple[Any, ...]:
        before = (*super().exchange(states), torch.get_rng_state(), torch.get_num_threads())
        torch.set_rng_state(states[2])
        torch.set_num_threads(states[3])
        return before
