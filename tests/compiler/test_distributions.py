"""A stream's draws and errors are those of NumPy's generator, compiled and as Python."""

import math
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gym_tdmc.compiler.fields import Part, Size, Table
from gym_tdmc.compiler.native import Native
from gym_tdmc.compiler.stream import Stream
from gym_tdmc.compiler.struct import Struct
from tdmc_agents import QLearning

NAN, INF = math.nan, math.inf
CASES = {
    "normal": [(0, 1), (-3.5, 0), (1e300, 1e-300), (NAN, 1), (0, NAN), (0, INF), (0, -1), (0, -0.0)],
    "uniform": [(0, 1), (-0.3, 0.7), (2, 2), (1, 0), (0, INF), (NAN, 1), (-1e308, 1e308)],
    "exponential": [(1,), (0,), (1e-9,), (NAN,), (-2,), (-0.0,)],
    "gamma": [(0, 1), (1e-3, 2), (0.5, 1), (1, 3), (1.01, 1), (300, 0.1), (2, 0), (NAN, 1), (-1, 1), (1, -1)],
    "beta": [(1e-200, 2e-200), (1e-4, 1e-3), (0.5, 0.5), (1, 1), (0.2, 7), (40, 3), (0, 1), (1, 0), (-1, -1)],
    "poisson": [(0,), (1e-9,), (0.6,), (9.99,), (10,), (11.5,), (1e4,), (1e17,), (-1,), (NAN,), (1e19,), (INF,)],
    "geometric": [(1,), (0.9,), (1 / 3,), (0.33,), (1e-6,), (1e-300,), (0,), (1.1,), (NAN,)],
    "binomial": [
        *((0, 0.5), (5, 0), (5, 1), (1, 0.3), (60, 0.5), (61, 0.5), (100, 0.8), (1000, 0.4), (1000, 0.93)),
        *((10**12, 1e-11), (10**17, 1e-17), (10**9, 0.5), (-1, 0.5), (3, -0.1), (3, 1.1), (3, NAN)),
    ],
    "integers": [
        *((0, 1), (7, 8), (0, 2), (-5, 8), (0, 2**30 - 1), (0, 3 * 2**28), (0, 2**30), (-3, 2**31), (0, 3 * 2**30)),
        *(
            (0, 2**32 - 1),
            (0, 2**32),
            (0, 2**32 + 1),
            (-(2**63), 2**63 - 1),
            (2**62, 2**62 + 3),
            (0, 0),
            (3, 3),
            (4, 2),
        ),
    ],
}
NAMES = list(CASES)


class Drawer(Struct):
    """A user's code, which is compiled with Python's arithmetic."""

    rng = Part[Stream]()
    n = Size()
    reals = Table("n")
    wholes = Table("n", dtype=np.int64)
    chances = Table(4)
    narrow = Table(3, dtype=np.float32)

    def __init__(self, seed, n):
        self.allocate(n=n)
        self.rng = Stream().read(np.random.PCG64(seed))

    def draw(self, kind: int, x: float, y: float, i: int, j: int) -> int:
        for k in range(self.n):
            if kind == 0:
                self.reals[k] = self.rng.normal(x, y)
            elif kind == 1:
                self.reals[k] = self.rng.uniform(x, y)
            elif kind == 2:
                self.reals[k] = self.rng.exponential(x)
            elif kind == 3:
                self.reals[k] = self.rng.gamma(x, y)
            elif kind == 4:
                self.reals[k] = self.rng.beta(x, y)
            elif kind == 5:
                self.wholes[k] = self.rng.poisson(x)
            elif kind == 6:
                self.wholes[k] = self.rng.geometric(x)
            elif kind == 7:
                self.wholes[k] = self.rng.binomial(i, y)
            elif kind == 8:
                self.wholes[k] = self.rng.integers(i, j)
            else:
                self.wholes[k] = self.rng.choice(i, p=self.chances)
        return 0

    def in_every_form(self) -> int:
        for k in range(self.n):
            self.reals[k] = every_form(self.rng, self.narrow)
        return 0


def every_form(rng, narrow):
    """Defaults, keywords, whole numbers for reals, and half-words that are left over between other draws."""
    total = rng.normal() + rng.integers(5) + rng.exponential() + rng.integers(2**31, high=2**32) + rng.gamma(2)
    total += rng.poisson() + rng.uniform(high=3) + rng.normal(scale=2) + rng.choice(3) + rng.choice((2, 0.5, 7))
    return total + rng.choice([-1, 1], p=(0.25, 0.75)) + rng.choice(3, p=narrow) + float(rng.choice(narrow))


def arguments(name, parameters):
    first, last = parameters[0], parameters[-1]
    whole = (first, last) if name == "integers" else (first, 0) if name == "binomial" else (0, 0)
    return NAMES.index(name), float(first), float(last), *whole


def assert_as_numpy(drawer, call, by_numpy, seed):
    generator = np.random.default_rng(seed)
    try:
        expected = np.array([by_numpy(generator) for _ in range(drawer.n)])
    except (ValueError, OverflowError) as error:
        with pytest.raises(type(error), match=re.escape(str(error).partition(".")[0])):
            call()
    else:
        call()
        np.testing.assert_array_equal(drawer.reals if expected.dtype.kind == "f" else drawer.wholes, expected)
    drawer.rng.write(after := np.random.PCG64())
    assert after.state == generator.bit_generator.state


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_each_branch_and_each_error_is_numpys(name):
    for seed, parameters in enumerate(CASES[name]):
        by_numpy = lambda generator: getattr(generator, name)(*parameters)  # noqa: B023, E731
        compiled, plain, given = Drawer(seed, 5000), Drawer(seed, 20), arguments(name, parameters)
        assert_as_numpy(compiled, lambda: Native(compiled, "draw")(*given), by_numpy, seed)  # noqa: B023
        assert_as_numpy(plain, lambda: plain.draw(*given), by_numpy, seed)  # noqa: B023


@pytest.mark.slow
@settings(max_examples=300)
@given(st.sampled_from(NAMES[:7]), st.floats(-1, 50), st.floats(-1, 50), st.integers(0, 2**32))
def test_any_parameters_give_numpys_numbers(name, x, y, seed):
    parameters, drawer = (x, y)[: len(CASES[name][0])], Drawer(seed, 30)
    call = lambda: Native(drawer, "draw")(*arguments(name, parameters))  # noqa: E731
    assert_as_numpy(drawer, call, lambda generator: getattr(generator, name)(*parameters), seed)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "chances"),
    [
        (4, [0.1, 0.2, 0.3, 0.4]),
        (4, [0, 1, 0, 0]),
        (4, [0.5, 0, 0.5 - 1e-9, 0]),
        (4, [0.5, 0, 0.5 - 1e-7, 0]),
        (4, [0.5, -0.5, 0.5, 0.5]),
        (4, [0.5, NAN, 0.5, 0]),
        (3, [0.25] * 4),
    ],
)
def test_a_weighted_choice_is_numpys(n, chances):
    for compiles in (True, False):
        drawer = Drawer(1, 500)
        drawer.chances = chances
        call = lambda: (Native(drawer, "draw") if compiles else drawer.draw)(9, 0.0, 0.0, n, 0)  # noqa: B023, E731
        assert_as_numpy(drawer, call, lambda generator: generator.choice(n, p=chances), 1)


@pytest.mark.slow
def test_defaults_and_keywords_are_numpys():
    for compiles in (True, False):
        drawer = Drawer(2, 100)
        drawer.narrow = narrow = np.array([0.1, 0.2, 0.7], np.float32)
        call = Native(drawer, "in_every_form") if compiles else drawer.in_every_form
        assert_as_numpy(drawer, call, lambda generator: every_form(generator, narrow), 2)  # noqa: B023


@pytest.mark.slow
def test_a_rule_draws_alike_on_every_backend():
    class Noisy(QLearning):
        def preference(self, state, action):
            return self.q_table[state, action] + self.rng.normal(0, self.rng.gamma(2, 0.1))

    compiled, plain = (Noisy("FrozenLake-v1", seed=0, backend=each).learn(300) for each in ("compiled", "python"))
    assert (compiled.visit_counts == plain.visit_counts).all()
    assert (compiled.visit_counts != QLearning("FrozenLake-v1", seed=0, backend="python").learn(300).visit_counts).any()
