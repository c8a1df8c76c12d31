"""`Stream`: NumPy's PCG64 generator as a struct, giving the same numbers from the same state."""

from __future__ import annotations

import numpy as np

from gym_tdmc.compiler.fields import Variable
from gym_tdmc.compiler.struct import Struct

MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
WORD, HALF = 2**64 - 1, 2**32 - 1


def signed(bits: int) -> int:
    """The low 64 bits, as a signed word."""
    return ((bits + 2**63) & WORD) - 2**63


def advance(high: int, low: int, step_high: int, step_low: int) -> tuple[int, int, int]:
    """The two halves of the next 128-bit state, and its output. Compiled code uses `inlining`'s twin of this."""
    state = ((high << 64) + (low & WORD)) * MULTIPLIER + (step_high << 64) + (step_low & WORD)
    folded, turn = ((state >> 64) ^ state) & WORD, (state >> 122) & 63
    return signed(state >> 64), signed(state), signed(folded >> turn | folded << (64 - turn))


def _fold(half: int) -> int:
    return half ^ (half >> 16)


def _scramble(half: int, key: int, multiplier: int) -> tuple[int, int]:
    next_key = (key * multiplier) & HALF
    return _fold(((half ^ key) * next_key) & HALF), next_key


def _join(high: int, low: int) -> int:
    """Two half-words as a signed word."""
    return (((high & HALF) ^ 2**31) - 2**31) << 32 | (low & HALF)


class Stream(Struct):
    """A random stream. `random`, `uniform` and `integers` draw exactly as `np.random.Generator`'s do."""

    high = Variable(0)
    low = Variable(0)
    step_high = Variable(0)
    step_low = Variable(1)
    has_half = Variable(False)
    half = Variable(0)

    def read(self, source: np.random.BitGenerator) -> Stream:
        """Take over the state of a NumPy PCG64."""
        state = source.state
        self.high, self.low = signed(state["state"]["state"] >> 64), signed(state["state"]["state"])
        self.step_high, self.step_low = signed(state["state"]["inc"] >> 64), signed(state["state"]["inc"])
        self.has_half, self.half = state["has_uint32"], state["uinteger"]
        return self

    def write(self, target: np.random.BitGenerator) -> None:
        """Hand the state to a NumPy PCG64."""
        target.state = {
            "bit_generator": "PCG64",
            "state": {
                "state": (self.high & WORD) << 64 | self.low & WORD,
                "inc": (self.step_high & WORD) << 64 | self.step_low & WORD,
            },
            "has_uint32": int(self.has_half),
            "uinteger": self.half,
        }

    def reseed(self, child: int) -> int:
        """Become `PCG64(SeedSequence(self.low))` or, if `child` is not negative, that of its spawned child.

        NumPy takes 15 microseconds for this, which is longer than a short run.
        """
        pool, key = [self.low & HALF, self.low >> 32, 0, 0], 0x43B0D7E5
        for i in range(4):
            pool[i], key = _scramble(pool[i], key, 0x931E8875)
        for source in range(4 + (child >= 0)):
            for target in range(4):
                if source != target:
                    word, key = _scramble(pool[source] if source < 4 else child, key, 0x931E8875)
                    pool[target] = _fold((0xCA01F9DD * pool[target] - 0x4973F715 * word) & HALF)
        halves, key = [0] * 8, 0x8B51F9DD
        for i in range(8):
            halves[i], key = _scramble(pool[i % 4], key, 0x58F38DED)
        self.step_high = _join(halves[5] << 1 | halves[4] >> 31, halves[4] << 1 | halves[7] >> 31)
        self.step_low = _join(halves[7] << 1 | halves[6] >> 31, halves[6] << 1 | 1)
        high, low, _ = advance(self.step_high, self.step_low, self.step_high, self.step_low)
        self.high, self.low, _ = advance(_join(halves[1], halves[0]), _join(halves[3], halves[2]), high, low)
        self.has_half, self.half = False, 0
        return 0

    def random(self) -> float:
        """A number from [0, 1)."""
        self.high, self.low, word = advance(self.high, self.low, self.step_high, self.step_low)
        return ((word >> 11) & (2**53 - 1)) * 2.0**-53

    def uniform(self, low: float, high: float) -> float:
        return low + (high - low) * self.random()

    def pick(self, n: int) -> int:
        """One of 0 to n - 1, from one `random()`. It is quicker than `integers`."""
        return int(self.random() * n)

    def integers(self, n: int) -> int:
        """One of 0 to n - 1, for 1 < n < 2**31, by Lemire's method on half-words."""
        while True:
            if self.has_half:
                scaled = self.half * n
            else:
                self.high, self.low, word = advance(self.high, self.low, self.step_high, self.step_low)
                self.half = (word >> 32) & HALF
                scaled = (word & HALF) * n
            self.has_half = not self.has_half
            if scaled & HALF >= 2**32 % n:
                return scaled >> 32
