"""A user's compiled code gives what Python gives, bit for bit, or an error. Python and NumPy are the reference."""

import collections

import numpy as np
import pytest
from comparing import assert_same_agents
from expressions import SCOPE, differences, holder, valid

from gym_tdmc import TabularEnv, TabularMDP
from gym_tdmc.compiler.native import CompileError, Native
from tdmc_agents import ControlAgent, QLearning, SARSALambda, Softmax, Table


def assert_agree(expressions, rounds, scope=SCOPE):
    found, compared = differences(expressions, rounds, scope=scope)
    assert found == {}
    assert compared > rounds * len(expressions) / 2


@pytest.mark.slow
def test_generated_expressions():
    assert_agree(valid(48, seed=0), rounds=100)


@pytest.mark.slow
def test_expressions_that_rules_use():
    assert_agree(
        [
            "2 ** -self.i",
            "self.x ** self.i",
            "self.x ** 2",
            "1 / self.i8[0]",
            "max(1, self.i8[0]) ** -0.5",
            "1 / self.i if self.i else 0",
            "self.row[self.i**self.j]",
            "len(range(self.i**2 % 50))",
            "~self.flag + ~self.b1[0]",
            "self.i < self.x",
            "self.i / self.j",
            "round(self.x, self.i) + round(self.f8[0], 2)",
            "self.f4[0] * 0.1",
            "(self.x, self.f8[0], 2)[self.i]",
            "np.count_nonzero(self.f8) ** -0.5",
            "self.row.size**-1",
        ],
        rounds=300,
    )


@pytest.mark.slow
def test_numpy_on_arrays():
    numbers = ["np.sum(self.row)", "self.grid[:, 1].mean()", "np.dot(self.row, self.other)", "np.max(self.f8)"]
    numbers += ["np.argmax(self.f8)", "max(self.f8)", "sum(self.f4)", "np.std(self.row)", "np.clip(self.x, 0, self.y)"]
    arrays = ["np.exp(self.row)", "self.row ** self.x", "self.f4 * 0.1", "(self.grid.T * 2).sum(axis=0)"]
    assert_agree(numbers + ["ARRAY " + each for each in arrays], rounds=60)


def accumulated(table, rate=0.1):
    total = 0
    for position, entry in enumerate(table):
        total += rate * entry - position**-1 if position else entry
    return total


def stored(table, value):
    copy = table.copy()
    copy[0] = value
    copy[1] += 1
    return copy[0] / 2 + copy[1]


def shifted(row, scale):
    copy = row.copy()
    copy[1:] += copy[:-1]
    copy *= scale
    copy -= scale * row
    return copy


def best_of(row):
    best, ties = None, [0]
    for action in range(len(row)):
        if best is None or row[action] > best:
            best, ties = row[action], [action]
        elif row[action] == best:
            ties.append(action)
    return ties[-1] + best


def forgetful(x):
    if x > 1:
        rate = 0.5
    return rate * x


def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)


def halves(number):
    return number // 2, number / 2


def unpacked(number):
    first, second = halves(number=number)
    return -first * second


def applied(function, x):
    return function(x)


def forgiving(x, y):
    try:
        return x / y
    except Exception:
        return -1.0


Pair = collections.namedtuple("Pair", "low high")
LIMITS = Pair(1, np.float32(2.5))
HELPERS = {**SCOPE, **{name: value for name, value in globals().items() if not name.startswith(("_", "@"))}}


@pytest.mark.slow
def test_statements_and_helper_functions():
    numbers = ["accumulated(self.f4)", "accumulated(self.f8, rate=self.i)", "stored(self.i4, self.x)"]
    numbers += ["stored(self.u1, self.i)", "best_of(self.f8)", "factorial(self.i % 20)", "unpacked(self.i)"]
    numbers += ["forgetful(self.x)", "np.array([entry**2 for entry in self.f8])[1]"]
    numbers += ["applied(math.log, self.x)", "forgiving(self.x, self.i)", "LIMITS.low**-1 * LIMITS.high * self.x"]
    assert_agree([*numbers, "ARRAY shifted(self.row, self.x)"], rounds=100, scope=HELPERS)


@pytest.mark.parametrize(
    ("written", "error", "message", "advised", "value"),
    [
        ("10 ** (self.i * 10)", OverflowError, "Use floats", "10.0 ** (self.i * 10)", 1e20),
        ("self.u1[0] + 200", OverflowError, r"int\(\) of", "int(self.u1[0]) + 200", 300),
        ("self.i8[0] ** -1", ValueError, "exponent as a float", "self.i8[0] ** -1.0", 0.25),
        ("np.full(1, 2 ** -self.i)[0]", TypeError, r"2\.0 \*\* -k", "np.full(1, 2.0 ** -self.i)[0]", 0.25),
        ("self.b1[0] - self.b1[1]", CompileError, r"int\(\) around", "int(self.b1[0]) - int(self.b1[1])", 0),
        ("[self.x][0] * self.f4[0]", CompileError, r"float\(\) or", "float([self.x][0]) * self.f4[0]", 1.5),
    ],
)
def test_an_error_shows_the_line_and_its_advice_works(written, error, message, advised, value):
    def run(expression):
        struct = holder([expression])
        struct.i, struct.x, struct.u1[0], struct.i8[0], struct.f4[0] = 2, 0.5, 100, 4, 3
        Native(struct, "run")(0, False)
        return struct.real[0]

    with pytest.raises(error, match=f"(?s){message}.*line 4"):
        run(written)
    assert run(advised) == value


def one_step():
    return TabularEnv(TabularMDP.from_outcomes([0], [0], [1], [1], [1]))


class Halving(ControlAgent):
    k: int = 3
    n: int = 7

    def update(self, state, action, reward, next_state, terminated):
        future = 0.0 if terminated else self.max_value(next_state)
        td_error = reward + self.gamma**self.n * future - self.q_table[state, action]
        self.q_table[state, action] += 2**-self.k * td_error / (self.n // self.n)
        return td_error


@pytest.mark.slow
def test_a_negative_power_of_two_is_a_step_size():
    assert Halving(one_step()).learn(2).q_table[0, 0] == 1 - (7 / 8) ** 2


@pytest.mark.parametrize("backend", [pytest.param("compiled", marks=pytest.mark.slow), "python"])
def test_a_division_by_zero_in_a_rule_is_pythons_error(backend):
    with pytest.raises(ZeroDivisionError):
        Halving(one_step(), n=0, backend=backend).learn(1)


class Curious(SARSALambda):
    """Overrides hooks that our own loops call, and calls our methods with its own kinds of number."""

    single = Table("n_states", "n_actions", dtype=np.float32)

    def preference(self, state, action):
        return self.q_table[state, action] + 0.1 * max(1, self.visit_counts[state, action]) ** -0.5

    def step_size(self, state, action):
        return 0.5 * (self.state_visits(state) + 1) ** -0.3

    def update(self, state, action, reward, next_state, terminated):
        self.single[state, action] += 0.1 * (reward + 0.9 * self.best_value(self.single, next_state))
        weights = np.exp(self.q_table[state] - self.q_table[state].max())
        bonus = np.dot(weights / weights.sum(), self.q_table[state]) * 10**-3 + float(self.single[state, action]) / 99
        return SARSALambda.update(self, state, action, reward + bonus, next_state, terminated)


@pytest.mark.slow
def test_hooks_and_parents_methods_agree_with_python():
    compiled, python = (Curious("TDMC-RandomMDP-v0", seed=1, backend=b).learn(1500) for b in ("compiled", "python"))
    assert compiled.single.any()
    assert_same_agents(compiled, python)


class Single(QLearning):
    liking = Table("n_states", "n_actions", dtype=np.float32, fill=0.1)

    def preference(self, state, action):
        return self.liking[state, action] * action


@pytest.mark.slow
def test_our_methods_treat_a_hooks_float32_as_python_does():
    compiled, python = (Single("FrozenLake-v1", exploration=Softmax(0.7), backend=b) for b in ("compiled", "python"))
    assert np.array_equal(compiled.learn(1).chances, python.learn(1).chances)
    assert compiled.chances.all()
