"""However an environment keeps its state and its randomness, a copy behaves as it does and leaves it alone."""

import copy
import dataclasses
import functools
import pickle
import random
from typing import ClassVar

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv
from scipy import stats

from gym_tdmc.any_env.copying import copy_env, faithful
from gym_tdmc.any_env.randomness import own_generators
from gym_tdmc.dynamics.models import NoModelError
from tdmc_agents import MonteCarlo, QLearning, evaluate, solve, train_many
from tdmc_agents.lab import Phase, run_protocol

PYTHON = {"backend": "python"}


class Line(gym.Env):
    """Five steps to the end. Each subclass keeps its place in another way."""

    observation_space, action_space = gym.spaces.Discrete(6), gym.spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        self.restart()
        return self.place(), {}

    def step(self, action):
        self.advance()
        return self.place(), 1.0, self.place() == 5, False, {}


class Engine:
    count = 0

    def begin(self):
        self.count = 0

    def tick(self):
        self.count += 1


class WithEngine(Line):
    def __init__(self):
        self.engine, self.price = Engine(), 1

    def restart(self):
        self.engine.begin()

    def advance(self):
        self.engine.tick()

    def place(self):
        return self.engine.count


class WithTableOfFunctions(WithEngine):
    def __init__(self):
        super().__init__()
        self.moves = {"on": [lambda: self.engine.tick()]}

    def advance(self):
        self.moves["on"][0]()


class WithDefaultArgument(WithEngine):
    def __init__(self):
        super().__init__()
        self.move = functools.partial(lambda engine=self.engine: engine.tick())

    def advance(self):
        self.move()


class WithView(Line):
    def __init__(self):
        self.board = np.zeros((3, 2), int, order="F")
        self.rows = [self.board[1, ::-1]]

    def restart(self):
        self.board[:] = 0

    def advance(self):
        self.rows[0][0] += 1

    def place(self):
        return int(self.board[1, 1])


class WithListInClass(Line):
    path: ClassVar = []

    def restart(self):
        self.path.clear()

    def advance(self):
        self.path.append(0)

    def place(self):
        return len(self.path)


class WithBoundBuiltin(WithListInClass):
    def __init__(self):
        self.path, self.library = [], np
        self.push = self.path.append

    def advance(self):
        self.push(0)


class SlottedEngine:
    __slots__ = ("count", "draw")
    begin, tick = Engine.begin, Engine.tick


class WithSlots(WithEngine):
    def __init__(self):
        self.engine = SlottedEngine()


class WithLocalNames(WithEngine):
    def restart(self):
        engine = self.engine
        engine.count = 0


class WithEngineMadeByReset(WithEngine):
    def restart(self):
        self.engine = Engine()


class WithStateInDict(Line):
    def __init__(self):
        self.parts = {}

    def restart(self):
        self.parts["count"] = 0

    def advance(self):
        self.parts["count"] += 1

    def place(self):
        return self.parts.get("count")


class WithViewUnderObject(WithView):
    def __init__(self):
        super().__init__()
        self.rows = {Engine(): self.rows[0]}

    def advance(self):
        [row] = self.rows.values()
        row[0] += 1


class WithCache(WithEngine):
    def __init__(self):
        super().__init__()
        self.find = functools.lru_cache(maxsize=4)(self._find)

    def _find(self):
        return self.engine

    def advance(self):
        self.find().tick()


class WithArrayOfClassHandedOn(WithListInClass):
    path = np.zeros(1, int)

    def restart(self):
        np.copyto(self.path, 0)

    def advance(self):
        np.add(self.path, 1, out=self.path)

    def place(self):
        return int(self.path[0])


class WithEnginesInList(Line):
    """Its reset does not read them back."""

    def reset(self, *, seed=None, options=None):
        self.engines = [Engine()]
        return 0, {}

    def advance(self):
        for engine in self.engines:
            engine.tick()

    def place(self):
        return self.engines[0].count


def move_on(line):
    line.count += 1


class WithHelperFunction(Line):
    def restart(self):
        self.count = 0

    def advance(self):
        move_on(self)

    def reset(self, *, seed=None, options=None):
        self.restart()
        return 0, {}

    def place(self):
        return self.count


KINDS = [WithEngine, WithTableOfFunctions, WithDefaultArgument, WithView, WithListInClass, WithBoundBuiltin, WithSlots]
KINDS += [WithLocalNames, WithEngineMadeByReset, WithStateInDict, WithViewUnderObject, WithCache, WithEnginesInList]
KINDS += [WithHelperFunction]


@pytest.mark.parametrize("kind", [*KINDS, WithArrayOfClassHandedOn])
def test_a_copy_moves_and_the_original_does_not(kind):
    env = kind()
    env.reset()
    env.step(0)
    copied = copy_env(env)
    assert [copied.step(0)[0], copied.step(0)[0], env.step(0)[0]] == [2, 3, 2]


@pytest.mark.parametrize("kind", [WithTableOfFunctions, WithView])
def test_it_moves_in_a_worker_too(kind):
    sent = cloudpickle.loads(cloudpickle.dumps(faithful(kind())))
    assert [sent.reset()[0], sent.step(0)[0]] == [0, 1]


def test_state_that_is_reached_through_the_class_is_not_split():
    class Both(WithListInClass):
        def advance(self):
            Both.path.append(0)

    copied = copy_env(Both())
    assert [copied.reset()[0], copied.step(0)[0]] == [0, 1]


@pytest.mark.parametrize("kind", KINDS)
def test_a_reset_between_runs_starts_a_new_episode(kind):
    agent = QLearning(kind(), **PYTHON).learn(2)
    agent.env.reset()
    assert agent.learn(5, reset_num_timesteps=False).episodes.lengths.tolist() == [5]


@pytest.mark.parametrize("kind", KINDS)
def test_a_step_between_runs_starts_a_new_episode(kind):
    agent = QLearning(kind(), **PYTHON).learn(2)
    agent.env.step(0)
    assert agent.learn(5, reset_num_timesteps=False).episodes.lengths.tolist() == [5]


def test_a_reset_that_changes_only_what_is_observed_is_noticed():
    class Cue(Line):
        def reset(self, *, seed=None, options=None):
            self.cue = options["cue"] if options else 0
            return self.cue, {}

        def step(self, action):
            return self.cue, float(self.cue), True, False, {}

    agent = QLearning(Cue(), **PYTHON).learn(2)
    agent.env.reset(options={"cue": 3})
    assert agent.learn(1, reset_num_timesteps=False).episodes.returns.tolist() == [0, 0, 0]


class Windy(Line):
    def __init__(self):
        self.params, self.weather, self.log, self.price, self.earned = {"wind": 0}, Engine(), [], 1, 0
        self.cells, self.cached = np.array([1000.5], object), None

    @property
    def double(self):
        self.cached = self.cached or 2 * self.price
        return self.cached

    def reset(self, *, seed=None, options=None):
        self.price = (options or {}).get("price", self.price)
        self.params["start"] = self.weather.count * self.double * 0
        self.count, self.cells[0] = self.params["start"], 1000.5
        self.log.append("reset")
        return self.count, {}

    def step(self, action):
        self.count += 1 + 0 * (self.params["wind"] + self.weather.count + self.price)
        self.cells[0] += 1
        self.earned += self.double
        self.params["start"] += 1
        self.log.append("step")
        return self.count, 1.0, self.count == 5, False, {}


EDITS = {
    "an item beside one that reset writes": lambda env: env.params.update(wind=env.params["wind"] + 1),
    "a part named like the state": lambda env: env.weather.tick(),
    "a setting that options can give": lambda env: setattr(env, "price", env.price + 1),
    "a cache": lambda env: setattr(env, "cached", None),
    "a log": lambda env: env.log.clear(),
    "a running total": lambda env: setattr(env, "earned", 0),
    "an equal object": lambda env: env.cells.put(0, env.cells[0] + 0.0),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edit_does_not_end_the_episode(edit):
    between_runs = MonteCarlo(env := Windy(), gamma=1, learning_rate=1, **PYTHON).learn(2)
    edit(env)
    between_runs.learn(3, reset_num_timesteps=False)
    watched = MonteCarlo(env := Windy(), gamma=1, learning_rate=1, **PYTHON).learn(5, lambda *_: edit(env) or True)
    assert between_runs.values.tolist() == watched.values.tolist() == [5, 4, 3, 2, 1, 0]


class Tile:
    pass


@dataclasses.dataclass(frozen=True)
class Named:
    name: str


WALL, GOAL, EXIT, SCALE = object(), Tile(), Named("exit"), 1.0


def is_goal(cell):
    return cell is GOAL


class OneStep(gym.Env):
    """Each subclass pays 1 if it knows its constants."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, float(self.pay()), True, False, {}


class ListedInClass(OneStep):
    KINDS: ClassVar = [WALL, GOAL]
    PAY: ClassVar = {GOAL: 1}

    def pay(self):
        return self.KINDS[0] is WALL and self.PAY[GOAL]


class NamedInClass(OneStep):
    DOOR = Tile()

    def __init__(self):
        self.cell = self.DOOR

    def pay(self):
        return self.cell is self.DOOR


class HeldByInstance(OneStep):
    def __init__(self):
        self.grid, self.prices, self.seen = np.array([WALL, GOAL, EXIT]), {WALL: 1}, {WALL}

    def pay(self):
        return is_goal(self.grid[1]) and self.grid[2] is EXIT and WALL in self.seen and self.prices[WALL]


class HeldByClosure(OneStep):
    def __init__(self, wanted=GOAL):
        self.matches = lambda cell: cell is wanted

    def pay(self):
        return self.matches(GOAL)


class AlteredInClass(OneStep):
    counts: ClassVar = {GOAL: 0}

    def pay(self):
        self.counts[GOAL] += 1
        return 1


WITH_CONSTANTS = [ListedInClass, NamedInClass, HeldByInstance, HeldByClosure, AlteredInClass]


@pytest.mark.parametrize("kind", WITH_CONSTANTS)
def test_constants_keep_their_identity(kind):
    assert evaluate(QLearning(kind(), **PYTHON), n_episodes=1).mean == 1
    assert AlteredInClass.counts == {GOAL: 0}


@pytest.mark.parametrize("kind", WITH_CONSTANTS[:-1])
def test_they_keep_it_in_a_worker_too(kind):
    assert cloudpickle.loads(cloudpickle.dumps(faithful(kind()))).step(0)[1] == 1


@pytest.mark.slow
def test_many_seeds_in_other_processes_know_them():
    runs = train_many(QLearning, HeldByInstance(), 2, 2, n_jobs=2, final=["score"], **PYTHON)
    assert runs.final("score").tolist() == [1, 1]
    assert runs[1].learn(1).episodes.returns.tolist() == [1]


def test_a_table_that_is_only_read_stays_in_the_class():
    assert copy_env(ListedInClass()).PAY is ListedInClass.PAY


def test_an_object_that_a_script_made_is_copied(monkeypatch):
    env = WithEngine()
    monkeypatch.setitem(globals(), "engine", env.engine)
    copy_env(env).step(0)
    assert env.engine.count == 0


def test_a_copied_function_reads_its_module_as_it_is_now(monkeypatch):
    by_closure, by_name = OneStep(), OneStep()
    by_closure.pay = lambda: by_closure.price * SCALE
    by_name.pay = lambda: SCRIPTS_ENV.price * SCALE  # noqa: F821
    by_closure.price = by_name.price = 2
    monkeypatch.setitem(globals(), "SCRIPTS_ENV", by_name)
    copies = [copy_env(by_closure), copy_env(copy_env(by_name))]
    by_closure.price = by_name.price = 0
    monkeypatch.setitem(globals(), "SCALE", 3)
    copies.append(cloudpickle.loads(cloudpickle.dumps(copies[1])))
    assert [each.step(0)[1] for each in copies] == [6, 6, 6]


class WithStaticMethod(OneStep):
    def __init__(self):
        self.pay = self.price

    @staticmethod
    def price(amount=1):
        return amount


def test_a_copy_can_be_pickled_if_the_original_can():
    agent = pickle.loads(pickle.dumps(copy.deepcopy(QLearning(WithStaticMethod(), **PYTHON))))
    assert agent.learn(1).episodes.returns.tolist() == [1]


class Lottery(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(1)

    def __init__(self, draw):
        self.parts = {"draw": draw}

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.parts["draw"](), True, False, {}


@pytest.mark.parametrize(
    "source",
    [
        lambda: np.random.default_rng().normal,
        lambda: np.random.RandomState().normal,
        lambda: random.Random().random,
        lambda: random.random,
        lambda: stats.norm().rvs,
    ],
)
def test_each_seed_draws_its_own_numbers_and_draws_them_again(source):
    def scores():
        agent = QLearning(Lottery(source()), **PYTHON)
        runs = train_many(QLearning, Lottery(source()), 3, 5, n_jobs=1, **PYTHON)
        return [evaluate(agent, n_episodes=2, seed=seed).mean for seed in range(3)] + [
            runs[seed].q_table.item() for seed in range(3)
        ]

    first = scores()
    assert len(set(first)) == 6
    assert scores() == first


def test_a_generator_in_slots_is_found():
    env = Lottery(None)
    env.engine = SlottedEngine()
    env.engine.draw = generator = np.random.default_rng(7)
    assert own_generators(env) == [generator]


class Arm(OneStep):
    """One generator draws the task, at the first reset, and then the noise."""

    mean = None

    def __init__(self):
        self.rng = np.random.default_rng(7)

    def reset(self, *, seed=None, options=None):
        self.mean = self.mean or self.rng.uniform(0, 1e6)
        return 0, {}

    def pay(self):
        return self.mean + self.rng.random()


MEAN = np.random.default_rng(7).uniform(0, 1e6)


@pytest.mark.parametrize(
    ("algo", "settings"),
    [(QLearning, PYTHON), pytest.param("dqn", {"buffer_size": 100}, marks=pytest.mark.slow)],
)
@pytest.mark.parametrize("source", [Arm(), Arm], ids=["object", "function"])
def test_seeds_share_the_task_and_not_the_noise_and_each_is_the_lone_agent(algo, settings, source):
    runs = train_many(algo, source, 3, 4, n_jobs=1, **settings)
    many = np.array([runs[seed].learn(4, reset_num_timesteps=False).episodes.returns for seed in range(3)])
    assert np.all((many >= MEAN) & (many < MEAN + 1))
    assert len(np.unique(many)) == 24
    assert many[1].tolist() == type(runs[1])(Arm(), seed=1, **settings).learn(8).episodes.returns.tolist()


def test_so_it_is_in_a_later_phase():
    phases = [Phase("first", Lottery(lambda: 0.0), steps=2), Phase("second", Arm(), steps=2)]
    agents = {"q": (QLearning, {"learning_rate": 1, **PYTHON})}
    results = run_protocol(phases, agents, 3, {"last": lambda cohort: cohort.values[:, 0]}, n_jobs=1)
    assert len({value for value in results.get("q", "second", "last") if MEAN <= value < MEAN + 1}) == 3


def test_evaluating_scores_the_task_that_the_generator_draws():
    assert MEAN <= evaluate(QLearning(Arm(), **PYTHON), n_episodes=3).mean < MEAN + 1


def test_learning_gives_the_generator_back_and_uses_it_as_it_is_without_a_seed():
    generator, expected = np.random.default_rng(7), np.random.default_rng(7).normal(size=3).tolist()
    QLearning(Lottery(generator.normal), seed=0, **PYTHON).learn(3)
    assert QLearning(Lottery(generator.normal), **PYTHON).learn(3).episodes.returns.tolist() == expected


class SeedsItsOwn(OneStep):
    def __init__(self):
        self.kept = random.Random()

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.kept.seed(seed)
            self.made = random.Random(seed + 1)
        return 0, {}

    def pay(self):
        return self.kept.random() + self.made.random()


def test_a_generator_that_reset_seeds_or_makes_is_left_to_it():
    kept, made = random.Random(3), random.Random(4)
    agent = QLearning(env := SeedsItsOwn(), seed=3, **PYTHON).learn(2)
    agent.set_env(gym.wrappers.TimeLimit(env, 5))
    returns = agent.learn(2, reset_num_timesteps=False).episodes.returns
    assert returns.tolist() == [kept.random() + made.random() for _ in range(4)]


def test_evaluating_leaves_the_original_generator_alone():
    generator = np.random.default_rng(7)
    evaluate(QLearning(Lottery(generator.normal), **PYTHON), n_episodes=2)
    assert generator.normal() == np.random.default_rng(7).normal()


class Tempting(gym.Env):
    """Action 1 would pay more, and is forbidden."""

    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(2)

    def __init__(self, forbidden):
        self.P = {0: {0: [(1, 1, 1, True)], 1: forbidden}, 1: {0: [(1, 1, 0, True)], 1: [(1, 1, 0, True)]}}

    def action_masks(self):
        return np.array([True, False])

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return *self.P[0][action][0][1:], False, {}


def test_a_planner_does_not_take_what_a_mask_forbids():
    class Lake(FrozenLakeEnv):
        def action_masks(self):
            return np.array([True, False, True, True])

    class Masker(gym.Wrapper):
        action_masks = Lake.action_masks

    for env in (Lake(), Masker(FrozenLakeEnv())):
        assert 1 not in solve(env, gamma=0.9).policy
    with pytest.raises(NoModelError, match="forbid"):
        solve(Tempting([(1, 1, 10, True)]), gamma=0.9)
    assert solve(Tempting([]), gamma=0.9).values[0] == 1
