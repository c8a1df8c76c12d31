"""Each way of drawing gives the distribution that theory, SciPy or counting by hand gives it."""

# ruff: noqa: NPY002

import bisect
import itertools
import math
import random
from random import randint
from random import random as imported_random

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

from gym_tdmc import NoModelError, TabularMDP, tabulate
from gym_tdmc.tabulating.branches import Branches
from gym_tdmc.tabulating.generators import GeneratorStandIn, RandomStateStandIn
from gym_tdmc.tabulating.uniform import Uniform


class Paid(gym.Env):
    """One step, which pays what `draw` gives."""

    observation_space = action_space = gym.spaces.Discrete(1)

    def __init__(self, draw):
        self.draw = draw

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, self.draw(self.np_random), True, False, {}


def distribution(draw):
    mdp = tabulate(Paid(draw)).unwrapped.mdp
    return dict(zip(mdp.rewards.tolist(), mdp.probabilities.tolist(), strict=True)), mdp.lost_probability


def evenly(values):
    values = list(values)
    return {value: values.count(value) / len(values) for value in values}


def law(frozen):
    return {k: frozen.pmf(k) for k in range(2000) if frozen.pmf(k) > 0}


def digits(values):
    return int("".join(map(str, values)))


def shuffled(shuffle, values):
    shuffle(values)
    return digits(values)


def thirds(u):
    if u < 0.2:
        return 0
    return 1 if u <= 0.7 else 2


def redrawn(rng):
    cell = rng.integers(10)
    while cell in (0, 1, 2, 5, 7, 9):
        cell = rng.integers(10)
    return cell


def placed(rng):
    """Three different free cells of a 3 x 3 board, whose top row is wall."""
    taken = []
    for _ in range(3):
        while True:
            row, column = random.randint(0, 2), random.randint(0, 2)
            if row > 0 and 3 * row + column not in taken:
                break
        taken.append(3 * row + column)
    return digits(taken)


def counted(rng):
    count = 0
    while rng.random() < 0.6:
        count += 1
    return count


def parity(rng):
    return counted(rng) % 2


def few_tries(rng):
    for _ in range(3):
        if (value := rng.integers(10)) < 2:
            return value
    return 9


def doubles(rng):
    """It remembers the last round: it ends on two sixes or two ones in a row, or else on a three."""
    last = 0
    while (roll := rng.choice([1, 3, 6], p=[0.02, 0.95, 0.03])) not in (last, 3):
        last = roll
    return roll


def recursive(rng):
    value = rng.integers(6)
    return value if value % 3 == 0 else recursive(rng)


THIRDS, ORDERS = {0: 0.2, 1: 0.5, 2: 0.3}, evenly(map(digits, itertools.permutations([1, 2, 3])))
DICE = evenly(a + b for a in range(1, 7) for b in range(1, 7))
SIXES = 0.03**2 * 1.02 / (1 - 0.02 * 0.03)
ONES = 0.02**2 * 1.03 / (1 - 0.02 * 0.03)
EXACT = {
    "less": (lambda rng: rng.random() < 0.25, {1: 0.25, 0: 0.75}),
    "greater, from the other side": (lambda rng: np.float64(0.25) >= rng.random(), {1: 0.25, 0: 0.75}),
    "compared twice": (lambda rng: thirds(rng.random()), THIRDS),
    "scaled": (lambda rng: 10 - 4 * rng.uniform(1, 3) > 5, {1: 0.125, 0: 0.875}),
    "size of it": (lambda rng: abs(rng.uniform(-1, 3)) < 0.5, {1: 0.25, 0: 0.75}),
    "whole part": (lambda rng: int(rng.uniform(-1.5, 2.5)), {-1: 0.125, 0: 0.5, 1: 0.25, 2: 0.125}),
    "rounded": (lambda rng: round(rng.random() * 2), {0: 0.25, 1: 0.5, 2: 0.25}),
    "numpy's floor": (lambda rng: np.floor(rng.random() * 3), evenly(range(3))),
    "running sums": (lambda rng: np.argmax(np.cumsum([0.2, 0.5, 0.3]) > rng.random()), THIRDS),
    "searchsorted": (lambda rng: np.searchsorted([0.2, 0.7], rng.random()), THIRDS),
    "bisect": (lambda rng: bisect.bisect([0.2, 0.7], rng.random()), THIRDS),
    "several uniforms": (lambda rng: (rng.random(3) < 0.2).sum(), law(stats.binom(3, 0.2))),
    "integers": (lambda rng: rng.integers(2, 5), evenly([2, 3, 4])),
    "with the endpoint": (lambda rng: rng.integers(2, endpoint=True), evenly([0, 1, 2])),
    "two dice": (lambda rng: rng.integers(1, 7, size=2).sum(), DICE),
    "two bounds": (lambda rng: digits(rng.integers(1, [2, 4])), evenly([11, 12, 13])),
    "choice": (lambda rng: rng.choice([5, 7, 7]), {5: 1 / 3, 7: 2 / 3}),
    "weighted choice": (lambda rng: rng.choice(3, p=[0.2, 0.5, 0.3]), THIRDS),
    "choice of rows": (lambda rng: digits(rng.choice([(1, 2), (3, 4)])), evenly([12, 34])),
    "without replacement": (lambda rng: digits(rng.choice([1, 2, 3], 3, replace=False)), ORDERS),
    "weights without replacement": (
        lambda rng: rng.choice(3, 2, replace=False, p=[0.5, 0.25, 0.25])[1],
        {0: 1 / 3, 1: 1 / 3, 2: 1 / 3},
    ),
    "binomial": (lambda rng: rng.binomial(30, 0.1), law(stats.binom(30, 0.1))),
    "hypergeometric": (lambda rng: rng.hypergeometric(4, 6, 7), law(stats.hypergeom(10, 4, 7))),
    "multinomial": (lambda rng: rng.multinomial(4, [0.2, 0.5, 0.3])[1], law(stats.binom(4, 0.5))),
    "shuffle": (lambda rng: shuffled(rng.shuffle, [1, 2, 3]), ORDERS),
    "shuffle of an array": (lambda rng: shuffled(rng.shuffle, np.array([1, 2, 3])), ORDERS),
    "permutation": (lambda rng: digits(rng.permutation(3) + 1), ORDERS),
    "np.random.rand": (lambda _: thirds(np.random.rand()), THIRDS),
    "np.random.sample": (lambda _: thirds(np.random.sample()), THIRDS),
    "np.random.randint": (lambda _: np.random.randint(1, 7, 2).sum(), DICE),
    "np.random.choice": (lambda _: np.random.choice(3, p=[0.2, 0.5, 0.3]), THIRDS),
    "np.random.shuffle": (lambda _: shuffled(np.random.shuffle, [1, 2, 3]), ORDERS),
    "random.random": (lambda _: thirds(random.random()), THIRDS),
    "random.uniform": (lambda _: thirds(random.uniform(0, 10) / 10), THIRDS),
    "random.randrange": (lambda _: random.randrange(0, 10, 5), evenly([0, 5])),
    "random.choice": (lambda _: random.choice([5, 7, 7]), {5: 1 / 3, 7: 2 / 3}),
    "random.choices": (lambda _: random.choices(range(3), weights=[2, 5, 3])[0], THIRDS),
    "random.choices, evenly": (lambda _: sum(random.choices(range(1, 7), k=2)), DICE),
    "random.sample": (lambda _: digits(random.sample([1, 2, 3], 3)), ORDERS),
    "random.shuffle": (lambda _: shuffled(random.shuffle, [1, 2, 3]), ORDERS),
    "random.getrandbits": (lambda _: random.getrandbits(2), evenly(range(4))),
    "imported by name": (lambda _: randint(1, 6) + 1 + int(imported_random() * 6), DICE),
    "three generators": (lambda rng: rng.integers(2) + np.random.randint(2) + randint(0, 1), law(stats.binom(3, 0.5))),
    "scipy": (lambda rng: stats.binom.rvs(3, 0.2, random_state=rng), law(stats.binom(3, 0.2))),
    "scipy's global": (lambda _: stats.binom.rvs(3, 0.2), law(stats.binom(3, 0.2))),
    "drawn again": (redrawn, evenly([3, 4, 6, 8])),
    "three loops": (placed, evenly(map(digits, itertools.permutations(range(3, 9), 3)))),
    "recursion": (recursive, evenly([0, 3])),
    "a few tries": (few_tries, {0: 0.244, 1: 0.244, 9: 0.512}),
}
CUT = {
    "poisson": (lambda rng: rng.poisson(4.5), law(stats.poisson(4.5))),
    "a large mean": (lambda _: np.random.poisson(900), law(stats.poisson(900))),
    "two means": (lambda rng: rng.poisson([1, 2]).sum(), law(stats.poisson(3))),
    "geometric": (lambda rng: rng.geometric(0.3), law(stats.geom(0.3))),
    "negative binomial": (lambda rng: rng.negative_binomial(3, 0.4), law(stats.nbinom(3, 0.4))),
    "a loop that counts": (counted, law(stats.geom(0.4, loc=-1))),
    "a loop that flips": (parity, {0: 1 / 1.6, 1: 0.6 / 1.6}),
    "a loop that remembers": (doubles, {1: ONES, 6: SIXES, 3: 1 - ONES - SIXES}),
}


@pytest.mark.parametrize(("draw", "expected"), EXACT.values(), ids=EXACT)
def test_finite_draws_lose_nothing(draw, expected):
    found, lost = distribution(draw)
    assert found == pytest.approx(expected, rel=1e-11, abs=0)
    assert lost == 0


@pytest.mark.parametrize(("draw", "expected"), CUT.values(), ids=CUT)
def test_endless_draws_say_what_they_lose(draw, expected):
    found, lost = distribution(draw)
    assert found == pytest.approx({value: expected[value] for value in found}, abs=2e-10)
    assert math.fsum(chance for value, chance in expected.items() if value not in found) <= lost + 1e-14
    assert 0 < lost < 1e-10


@pytest.mark.parametrize(
    "space",
    [gym.spaces.Discrete(3, start=1), gym.spaces.MultiDiscrete([2, 3]), gym.spaces.MultiBinary(2)],
    ids=str,
)
def test_a_sample_of_a_space_is_followed(space):
    class Sampling(Paid):
        noise = space

        def __init__(self):
            self.action_space = gym.spaces.Tuple([space])

        def step(self, action):
            return 0, digits(np.ravel(self.action_space.sample()[0])), True, False, {}

    mdp = TabularMDP.from_env(Sampling())
    assert mdp.probabilities == pytest.approx(1 / mdp.n_actions)
    assert len(set(mdp.rewards)) == mdp.n_actions


CALLS = [
    ("integers", (3,), {}),
    ("integers", (1, 4), {"dtype": int}),
    ("integers", (3,), {"dtype": "int8", "size": (2, 1)}),
    ("randint", (3,), {}),
    ("randint", (1, 3, 2), {}),
    ("choice", (3,), {}),
    ("choice", (["a", "b"],), {}),
    ("choice", ([0.5, 1.5], 2), {}),
    ("choice", ([None, {}],), {}),
    ("choice", (3, 1), {"replace": False}),
    ("binomial", (3, 0.5), {}),
    ("binomial", (np.int64(3), 0.5), {}),
    ("binomial", ([3, 2], 0.5), {}),
    ("poisson", (), {}),
    ("poisson", (np.array(2.0),), {}),
    ("poisson", (2, 1), {}),
    ("geometric", (0.5,), {}),
    ("multinomial", (2, [0.5, 0.5], 2), {}),
    ("permutation", ([0.5, 1],), {}),
    ("permutation", (0,), {}),
]


@pytest.mark.parametrize(("name", "args", "keywords"), CALLS, ids=str)
def test_stand_ins_give_numpys_types(name, args, keywords):
    for real, stand_in in (
        (np.random.default_rng(0), GeneratorStandIn),
        (np.random.RandomState(0), RandomStateStandIn),
    ):
        if hasattr(real, name):
            ours, theirs = (getattr(each, name)(*args, **keywords) for each in (stand_in(Branches(), Uniform), real))
            if ours not in (None, {}) if name == "choice" and not np.ndim(ours) else True:
                assert (type(ours), np.shape(ours)) == (type(theirs), np.shape(theirs))
                assert np.asarray(ours).dtype == np.asarray(theirs).dtype


@pytest.mark.parametrize(
    "draw",
    [lambda rng: rng.integers(0), lambda rng: rng.choice(2, p=[0.5, 0.4]), lambda rng: rng.poisson(-1)],
)
def test_bad_arguments_get_numpys_error(draw):
    with pytest.raises(ValueError, match=r".") as real:
        draw(np.random.default_rng(0))
    with pytest.raises(NoModelError, match=f"raised ValueError: {str(real.value)[:7]}.*test_draws.py"):
        distribution(draw)


CONTINUOUS = {
    "normal": lambda rng: rng.normal(),
    "paid": lambda rng: rng.random(),
    "a function of it": lambda rng: math.sin(rng.random()) > 0.5,
    "numpy's function of it": lambda rng: np.exp(rng.uniform()) > 2,
    "numpy's function of several": lambda rng: np.exp(rng.random(2)).sum() > 2,
    "two compared": lambda rng: rng.random() < rng.random(),
    "np.random": lambda _: np.random.randn(),
    "random": lambda _: random.gauss(0, 1),
}


@pytest.mark.parametrize("name", CONTINUOUS)
def test_a_continuous_draw_is_refused_by_its_line(name):
    with pytest.raises(NoModelError, match=rf'test_draws.py \(`"{name}": lambda.*continuous.*Simulator'):
        distribution(CONTINUOUS[name])


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.integers(2**40),
        lambda rng: (rng.random((10, 10)) < 0.2).sum(),
        lambda rng: rng.permutation(20)[0],
    ],
)
def test_too_many_ways_are_refused_by_their_line(draw):
    with pytest.raises(NoModelError, match=r"(?=.*more than [\d,]+ (ways|values))(?=.*test_draws.py \(`lambda)"):
        distribution(draw)
