"""A `Simulator` as an ordinary Gymnasium environment. Nothing here is compiled."""

import copy
import inspect
import math
import pickle
from typing import ClassVar

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.utils.env_checker import check_env
from simulators import Boat, Queue, trace

from gym_tdmc import Simulator, Size, Table, Variable
from gym_tdmc.any_env.copying import copy_env, faithful
from gym_tdmc.compiler.struct import restore, state_of


class Shelf(Simulator):
    """Everything about it follows from its settings."""

    width: int = 3
    price: float = 2.0
    demand: tuple = (1, 2, 3)
    revenue = Variable(0.0)
    cash = Variable(0.0)
    wanted = Table("width", fill="demand")
    prices = Table("width", shared=True)
    action_space = Discrete(2)

    def setup(self):
        self.observation_space = Discrete(self.width)
        self.prices = np.arange(self.width) * self.price
        self.revenue, self.cash, self.label = 10 * self.price, self.price, f"at {self.price}"

    def initial(self):
        return 0

    def transition(self, action):
        self.cash += 1
        return 0, self.revenue + self.prices[1] + self.wanted[2], False


def showing(observation, space, actions=Discrete(2)):  # noqa: B008
    class Showing(Simulator):
        observation_space, action_space = space, actions

        def initial(self):
            return observation

        def transition(self, action):
            self.taken = action
            return observation, 0, 0

    return Showing()


@pytest.mark.parametrize("make", [Queue, Boat, Shelf])
def test_it_passes_gymnasiums_check(make):
    check_env(gym.make(gym.envs.registration.EnvSpec("Mine-v0", make)).unwrapped)


def test_its_draws_are_those_of_its_np_random():
    env, rng = Queue(arrival=2), np.random.default_rng(5)
    waiting = rng.integers(3)
    assert env.reset(seed=5) == (waiting, {})
    waiting += -min(waiting, rng.binomial(2, 0.99)) + rng.poisson(2)
    assert env.step(1) == (waiting, -waiting - 3.0, False, False, {})
    assert env.np_random.bit_generator.state == rng.bit_generator.state
    assert type(env.rng.integers(3)) is type(env.rng.choice([1, 2])) is int
    assert env.rng.integers(3, size=2).shape == env.rng.uniform(size=2).shape == env.rng.permutation(2).shape


@pytest.mark.parametrize(
    ("space", "given", "expected"),
    [
        (Discrete(3, start=-1), -1, -1),
        (Discrete(3), np.int8(2), 2),
        (Discrete(3), 2.0, 2),
        (Discrete(2), True, 1),
        (MultiDiscrete([2, 3], start=[5, -1]), (6, -1), [6, -1]),
        (MultiBinary(2), (True, 0), [1, 0]),
        (Box(0, 9, (2, 2), np.uint8), np.array([[1, 2], [3, 9]]), [[1, 2], [3, 9]]),
        (Box(0, 2**40, (2,), np.int64), [2**40, 0], [2**40, 0]),
        (Box(-1, 0.1, (1,)), 0.1, [np.float32(0.1)]),
        (Box(-np.inf, np.inf, (2,), np.float64), (0.1, 7), [0.1, 7]),
        (Tuple([Discrete(3), MultiDiscrete([2, 2])]), (2, (1, 0)), (2, [1, 0])),
        (Tuple([Discrete(3), Box(0, 1, (1,))]), (2, 0.5), (2, [0.5])),
    ],
)
def test_numbers_become_an_element_of_the_space(space, given, expected):
    env = showing(given, space)
    for observation in (env.reset()[0], env.step(0)[0]):
        assert observation in space
        np.testing.assert_equal(observation, expected)
        assert not np.shares_memory(observation, given) if isinstance(given, np.ndarray) else True


@pytest.mark.parametrize(
    ("space", "element", "expected", "wrong"),
    [
        (Discrete(3, start=-1), np.array(-1), -1, 2),
        (Discrete(2), np.int64(1), 1, 0.5),
        (MultiDiscrete([2, 3], start=[1, 0]), np.array([2, 2]), (2, 2), [0, 2]),
        (MultiBinary(2), np.array([1, 0], np.int8), (1, 0), "up"),
        (Box(-1, 1, (1,)), np.array([0.5], np.float32), (0.5,), [0.5, 0.5]),
    ],
)
def test_an_action_arrives_as_plain_numbers(space, element, expected, wrong):
    env = showing(0, Discrete(1), space)
    env.step(element)
    assert repr(env.taken) == repr(expected)
    with pytest.raises(ValueError, match="There is no action"):
        env.step(wrong)


def test_settings_are_keywords_that_are_checked():
    assert Queue(arrival=1).settings == {"arrival": 1.0, "cost": 3.0}
    assert str(inspect.signature(Queue)) == "(arrival=0.6, cost=3.0, render_mode=None)"
    with pytest.raises(ValueError, match="arrival must be between 0 and 10, not -1"):
        Queue(arrival=-1)
    with pytest.raises(TypeError, match="cost must be a number"):
        Queue().cost = "3"
    with pytest.raises(TypeError, match=r"no setting 'arival'. Did you mean 'arrival'"):
        Queue(arival=1)
    with pytest.raises(AttributeError, match="Did you mean 'arrival'"):
        Queue().arival = 1
    with pytest.raises(ValueError, match="no render_mode 'human'"):
        Queue(render_mode="human")
    Queue().note = Queue()._arival = 1


def test_a_subclass_changes_defaults_and_adds_settings():
    class Rush(Queue):
        arrival, service = 2, 0.5
        deadline: float = math.inf
        LANES: ClassVar[int] = 4
        name: str = "rush"

    env = Rush(name="noon")
    assert env.settings == {"arrival": 2, "cost": 3, "deadline": math.inf, "name": "noon"}
    assert (env.service, Rush.LANES, Queue().service) == (0.5, 4, 1)
    with pytest.raises(ValueError, match="between 0 and 10"):
        Rush(arrival=11)


def test_an_edited_setting_reaches_all_that_setup_works_out_from_it():
    env = Shelf()
    env.reset(seed=0)
    assert env.step(0)[1] == 20 + 2 + 3
    env.price, env.demand = 5, (0, 0, 9)
    assert (env.step(0)[1], env.label, env.cash) == (50 + 5 + 9, "at 5.0", 2 + 2)
    env.reset(seed=0)
    assert env.cash == 5
    with pytest.raises(AttributeError, match=r"Make a new simulator: Shelf\(width=1\)"):
        (narrow := Shelf(demand=0)).width = 1
    assert (narrow.width, Shelf(width=1, demand=0).observation_space) == (3, Discrete(1))


def test_a_seed_undoes_earlier_episodes_and_keeps_edits():
    env = Queue()
    first = trace(env)
    assert env.service < 1
    assert env.served.any()
    assert trace(env) == first
    shelf = Shelf()
    trace(shelf)
    shelf.wanted[2], shelf.revenue = 100, 0
    shelf.reset(seed=0)
    assert shelf.step(0)[1] == 102


def test_its_state_is_its_variables_and_tables():
    env = Queue()
    trace(env)
    state = copy.deepcopy(state_of(env))
    assert list(state) == ["waiting", "service", "served"]
    restore(other := Queue(), state)
    other.np_random = copy.deepcopy(env.np_random)
    assert [other.step(1) for _ in range(9)] == [env.step(1) for _ in range(9)]


@pytest.mark.parametrize(
    "copied",
    [
        copy.deepcopy,
        copy_env,
        lambda env: pickle.loads(pickle.dumps(env)),
        lambda e: pickle.loads(pickle.dumps(faithful(e))),
    ],
)
def test_a_copy_goes_on_as_the_original_does_and_shares_nothing(copied):
    env = gym.wrappers.TimeLimit(Queue(arrival=1), 500)
    trace(env)
    other, before = copied(env), copy.deepcopy(state_of(env.unwrapped))
    steps = [other.step(1) for _ in range(20)]
    np.testing.assert_equal(state_of(env.unwrapped), before)
    assert steps == [env.step(1) for _ in range(20)]
    assert trace(other) == trace(env)


def test_a_size_that_setup_works_out_makes_its_tables():
    class Maze(Queue):
        rows: list = ["..#", "#.."]  # noqa: RUF012
        n_cells = Size()
        walls = Table("n_cells", dtype=bool)

        def setup(self):
            self.n_cells = len("".join(self.rows))
            self.walls[:] = [cell == "#" for cell in "".join(self.rows)]

    assert Maze(rows=["#."]).walls.tolist() == [True, False]
    Maze().rows.append("...")
    assert Maze().n_cells == 6


def test_human_rendering_draws_every_step():
    class Shown(Queue):
        metadata = {"render_modes": ["human"], "render_fps": 1}  # noqa: RUF012

        def render(self):
            frames.append(self.waiting)

    frames, env = [], Shown(render_mode="human")
    assert [env.reset(seed=0)[0], env.step(0)[0]] == frames


def _changes_setting(self):
    self.cost += 1


def _draws(self):
    self.service = self.rng.random()


def _replaces_rng(self):
    self.rng = np.random.default_rng()


def _stores_fraction(self):
    self.waiting = 0.5


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"step": Variable(0)}, "cannot declare 'step'"),
        ({"initial": 5}, "cannot declare 'initial'"),
        ({"initial": _changes_setting}, r"declare it as `cost = Variable\(3.0\)`"),
        ({"served": Table(2, shared=True)}, "leave out shared=True"),
        ({"costs": Table(2, shared=True)}, "must give the table costs its value"),
        ({"setup": _draws}, "before there is a seed"),
        ({"setup": _replaces_rng}, "has its rng already"),
        ({"initial": _stores_fraction}, "waiting holds ints, and not 0.5. For fractions"),
        ({"__init__": lambda self: None}, r"must call super\(\).__init__"),
        ({"observation_space": Dict(a=Discrete(2))}, "spaces are Discrete, "),
        ({"initial": lambda self: None}, "a number or a tuple of numbers, not None"),
        ({"transition": lambda self, action: (0, 0, False, False, {})}, r"must return \(observation, reward, term"),
    ],
)
def test_a_mistake_gets_an_error_that_says_what_to_do(members, message):
    with pytest.raises((TypeError, AttributeError), match=message):
        trace(type("Mine", (Queue,), members)())


def test_what_is_missing_is_named():
    with pytest.raises(TypeError, match="Simulator has no observation_space"):
        Simulator().reset()
    bare = type("Bare", (Simulator,), {"observation_space": Discrete(1), "action_space": Discrete(1)})()
    with pytest.raises(NotImplementedError, match="must define initial"):
        bare.reset()


def test_the_two_step_task_keeps_its_arguments():
    env = type(gym.make("TDMC-TwoStep-v0").unwrapped)(1, 0, (0.5, 0.6), None)
    env.reset(seed=0)
    chances = env.reward_probabilities.copy()
    assert (env.step(1)[0], env.step(0)[0]) == (2, 5)
    assert ((0.5 <= chances) & (chances <= 0.6)).all()  # noqa: SIM300
    assert env.reward_probabilities == pytest.approx(chances)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)
    with pytest.raises(ValueError, match="low < high"):
        gym.make("TDMC-TwoStep-v0", bounds=(0.6, 0.5))


def _push(value, stack):
    stack[1], stack[0] = stack[0], value


def _count(env):
    env.waiting += 1


@pytest.mark.parametrize(
    "change",
    [
        lambda self: _count(self),
        lambda self: _push(self.served[0] + 1, self.served),
        lambda self: self.served.fill(self.served[0] + 1),
        lambda self: np.copyto(self.served, self.served + 1),
    ],
)
def test_a_seed_undoes_what_other_functions_changed(change):
    class Indirect(Simulator):
        waiting, served = Variable(0), Table(2)
        observation_space = action_space = Discrete(1)
        move = change

        def initial(self):
            return 0

        def transition(self, action):
            self.move()
            return 0, self.waiting + self.served[0], False

    env = Indirect()
    assert [[step[1] for step in trace(env, steps=3)[1:]] for _ in range(2)] == [[1, 2, 3]] * 2


def test_a_class_from_a_notebook_goes_to_a_worker():
    class Local(Shelf):
        tax: float = 0.5

    env = Local(price=3, demand=[4, 5, 6])
    copied = pickle.loads(cloudpickle.dumps(env))
    assert (copied.settings, trace(copied)) == (env.settings, trace(env))
