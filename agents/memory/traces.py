"""`Traces`: the eligibility traces of the episode in progress."""

import numpy as np

from gym_tdmc.compiler.fields import Size, Table, Variable
from gym_tdmc.compiler.struct import Struct

FAINTEST_TRACE = 1e-6
"""A trace below this is dropped, so that a step costs in proportion to the live traces and not to the table."""


class Traces(Struct):
    """The pairs whose eligibility trace is alive. Entry i is for `states[i]` and `actions[i]`."""

    capacity = Size()
    count = Variable(0)
    states = actions = Table("capacity", dtype=np.uint32, used="count")
    values = Table("capacity", used="count")

    def __init__(self, n_pairs: int) -> None:
        self.allocate(capacity=n_pairs)

    def clear(self) -> None:
        self.count = 0

    def mark(self, state: int, action: int, replacing: bool) -> None:
        """Add 1 to a pair's trace or, if `replacing`, set it to 1."""
        for i in range(self.count):
            if (self.states[i] == state) & (self.actions[i] == action):
                self.values[i] = 1.0 if replacing else self.values[i] + 1.0
                return
        self.states[self.count], self.actions[self.count], self.values[self.count] = state, action, 1.0
        self.count += 1

    def decay(self, factor: float) -> None:
        kept = 0
        for i in range(self.count):
            value = self.values[i] * factor
            self.states[kept], self.actions[kept], self.values[kept] = self.states[i], self.actions[i], value
            kept += value >= FAINTEST_TRACE
        self.count = kept
