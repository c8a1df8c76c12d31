"""`Stream`: NumPy's PCG64 generator as a struct, giving the same numbers from the same state."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gym_tdmc.compiler.fields import Variable
from gym_tdmc.compiler.hints import rarely
from gym_tdmc.compiler.samplers import BETA, BINOMIAL, EXPONENTIAL, GAMMA, GEOMETRIC, INTEGERS, NORMAL, POISSON
from gym_tdmc.compiler.sequences import count_of, option_of, tolerance_of
from gym_tdmc.compiler.struct import Struct

MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
WORD, HALF = 2**64 - 1, 2**32 - 1
LARGEST_POISSON = 2.0**63 - 10 * 2.0**31.5


def signed(bits: int) -> int:
    """The low 64 bits, as a signed word."""
    return ((bits + 2**63) & WORD) - 2**63


def advance(high: int, low: int, step_high: int, step_low: int) -> tuple[int, int, int]:
    """The two halves of the next 128-bit state, and its output. Compiled code uses its twin in `intrinsics`."""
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


def _is_negative(value: float) -> bool:
    """As NumPy judges a scale: -0.0 is, and NaN is not."""
    return math.copysign(1.0, value) < 0 and value == value


class Stream(Struct):
    """A random stream. But for `pick`, its draws and its errors are those of `np.random.Generator`, one at a time."""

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

    def become(self, other: Stream) -> None:
        """Take over the state of another stream."""
        self.high, self.low, self.step_high, self.step_low = other.high, other.low, other.step_high, other.step_low
        self.has_half, self.half = other.has_half, other.half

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

    def pick(self, n: int) -> int:
        """One of 0 to n - 1, from one `random()`. It is quicker than `integers`."""
        return int(self.random() * n)

    def uniform(self, low: float = 0.0, high: float = 1.0) -> float:
        span = float(high) - float(low)
        if rarely(not math.isfinite(span)):
            raise OverflowError("high - low range exceeds valid bounds")
        if rarely(_is_negative(span)):
            raise ValueError("high - low < 0")
        return float(low) + span * self.random()

    def integers(self, low: int, high: int | None = None) -> int:
        """One of `low` to `high - 1` or, given one number, of 0 to `low - 1`."""
        if high is None:
            return self._between(0, int(low))
        return self._between(int(low), int(high))

    def _between(self, low: int, high: int) -> int:
        if rarely(low >= high):
            if low == 0:
                raise ValueError("high <= 0")
            raise ValueError("low >= high")
        if rarely(float(high) - float(low) >= 2.0**30):
            return INTEGERS(self, low, high)
        n = high - low
        while n > 1:  # Lemire's method, on half-words
            if self.has_half:
                scaled = self.half * n
            else:
                self.high, self.low, word = advance(self.high, self.low, self.step_high, self.step_low)
                self.half = (word >> 32) & HALF
                scaled = (word & HALF) * n
            self.has_half = not self.has_half
            if scaled & HALF >= n or scaled & HALF >= 2**32 % n:
                return low + (scaled >> 32)
        return low

    def choice(self, a: Any, size: None = None, p: Any = None) -> Any:
        """One of some numbers or, given one number, of 0 to `a - 1`. `p` has their probabilities."""
        count = count_of(a, size)
        if rarely(count <= 0):
            raise ValueError("a must be a positive integer, or hold at least one item")
        if p is None:
            return option_of(a, self._between(0, count))
        if rarely(len(p) != count):
            raise ValueError("a and p must have same size")
        return option_of(a, self._weighted(p))

    def _weighted(self, chances: Any) -> int:
        total, least = 0.0, 0.0
        for chance in chances:
            total, least = total + float(chance), min(least, float(chance))
        if rarely(total != total):
            raise ValueError("Probabilities contain NaN")
        if rarely(least < 0):
            raise ValueError("Probabilities are not non-negative")
        if rarely(abs(total - 1) > tolerance_of(chances)):
            raise ValueError("Probabilities do not sum to 1")
        draw, below, place = self.random(), 0.0, 0
        for chance in chances:
            below += float(chance)
            place += below / total <= draw
        return place

    def normal(self, loc: float = 0.0, scale: float = 1.0) -> float:
        if rarely(_is_negative(scale)):
            raise ValueError("scale < 0")
        return NORMAL(self, loc, scale)

    def exponential(self, scale: float = 1.0) -> float:
        if rarely(_is_negative(scale)):
            raise ValueError("scale < 0")
        return EXPONENTIAL(self, scale)

    def gamma(self, shape: float, scale: float = 1.0) -> float:
        if rarely(_is_negative(shape)):
            raise ValueError("shape < 0")
        if rarely(_is_negative(scale)):
            raise ValueError("scale < 0")
        return GAMMA(self, shape, scale)

    def beta(self, a: float, b: float) -> float:
        if rarely(a <= 0):
            raise ValueError("a <= 0")
        if rarely(b <= 0):
            raise ValueError("b <= 0")
        return BETA(self, a, b)

    def poisson(self, lam: float = 1.0) -> int:
        if rarely(not lam >= 0):
            raise ValueError("lam < 0 or lam is NaN")
        if rarely(lam > LARGEST_POISSON):
            raise ValueError("lam value too large")
        return POISSON(self, lam)

    def binomial(self, n: int, p: float) -> int:
        if rarely(not 0 <= p <= 1):
            raise ValueError("p < 0, p > 1 or p is NaN")
        if rarely(int(n) < 0):
            raise ValueError("n < 0")
        return BINOMIAL(self, int(n), p)

    def geometric(self, p: float) -> int:
        """The number of trials up to the first success, which it counts."""
        if rarely(not 0 < p <= 1):
            raise ValueError("p <= 0, p > 1 or p contains NaNs")
        return GEOMETRIC(self, p)
