"""A `Simulator` compiled: the same bits as stepping it, wherever an environment can be used."""

import copy
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from click.testing import CliRunner
from comparing import assert_same_agents, assert_same_envs, on_both_backends
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple
from gymnasium.wrappers import TimeLimit
from simulators import Boat, Queue, boat, queue

from gym_tdmc import (
    Constant,
    Discretize,
    NotCompilableError,
    RewardDevaluation,
    Simulator,
    Table,
    TabularMDP,
    Variable,
    WrapperTwin,
    declare_env,
    declare_wrapper,
)
from gym_tdmc.compiler.layout import layout_of
from gym_tdmc.compiler.native import _key
from gym_tdmc.compiler.struct import state_of
from gym_tdmc.dynamics.world import World
from tdmc_agents import QLearning, compare, evaluate, solve, sweep, train_many
from tdmc_agents.callbacks import Callback
from tdmc_agents.lab import Devaluation, Phase, run_protocol
from tdmc_agents.many.store import read_store
from tdmc_scripts.main import main

pytestmark = pytest.mark.slow
BACKENDS = ("compiled", "stepped", "python")


def in_parts(agent):
    agent.learn(501).learn(500, reset_num_timesteps=False).learn(100)


class Pair(Simulator):
    """It shows two numbers that a test chooses, in any space."""

    first = second = Variable(0.0)
    reward = Variable(0.0)
    action_space = Discrete(2, start=-3)

    def initial(self):
        return 1, 1

    def transition(self, action):
        return (self.first, self.second), self.reward + action, False


def pair(space, first, second, reward=0.0):
    env = Pair()
    env.observation_space, env.first, env.second, env.reward = space, first, second, reward
    return Discretize(env, bins=2) if space.dtype == np.float32 else env


class Shop(Simulator):
    room: int = 4
    stock = Variable(0)
    observation_space, action_space = Discrete(9, start=-2), Discrete(5)

    def initial(self):
        self.stock = 0
        return self.stock

    def offers(self, stock, order):
        return stock + order <= self.room

    def transition(self, order):
        if not self.offers(self.stock, order):
            raise ValueError("There is no room")
        self.stock = max(self.stock + order - self.rng.choice(3, p=(0.5, 0.25, 0.25)), -2)
        return self.stock, self.stock, False


@pytest.mark.parametrize("make", [queue, boat, Shop])
def test_every_backend_gives_the_same_bits(make):
    compiled = on_both_backends(QLearning, make, in_parts, seed=1)
    in_parts(plain := QLearning(make(), seed=1, backend="python"))
    assert_same_agents(compiled, plain)
    assert np.count_nonzero(compiled.q_table) > 10


@pytest.mark.parametrize(
    ("space", "state"),
    [
        (MultiDiscrete([3, 4], start=[1, -2]), 2 * 4 + 1),
        (Tuple([Discrete(4), Discrete(3, start=-1)]), 3 * 3 + 0),
        (Box(-1, 3, (2,), np.int8), 4 * 5 + 0),
        (Box(-1, 3, (2,)), 1 * 2 + 0),
    ],
)
def test_observations_are_numbered_as_their_space_is(space, state):
    agent = on_both_backends(QLearning, lambda: pair(space, 3, -1), lambda agent: agent.learn(50), seed=0)
    assert agent.visit_counts[state].sum() == 49
    assert agent.episode.total == agent.visit_counts.sum(axis=0) @ [-3, -2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((MultiDiscrete([3, 4]), 0, 4), "has 4 at position 1, where the space has whole numbers from 0 to 3"),
        ((Tuple([Discrete(2), Discrete(2)]), 0, -1), "has -1 at position 1"),
        ((MultiDiscrete([3, 4]), 0.5, 0), "has 0.5 at position 0"),
        ((MultiDiscrete([3, 4]), np.nan, 0), "has nan at position 0"),
        ((Box(0, 1.5, (2,)), 0, 1.6), "has 1.6 at position 1, where the space has numbers from 0 to 1.5"),
        ((Box(0, 1.5, (2,)), np.nan, 0), "has nan at position 0"),
        ((MultiDiscrete([3, 4]), 0, 0, np.inf), "gave the reward inf"),
    ],
)
def test_a_bad_step_is_the_same_error_on_every_backend(arguments, message):
    errors = set()
    for backend in BACKENDS:
        with pytest.raises(ValueError, match=message) as caught:
            QLearning(pair(*arguments), backend=backend).learn(5)
        errors.add((caught.type, str(caught.value)))
    with pytest.raises(ValueError, match=message):
        train_many(QLearning, pair(*arguments), 2, 5, n_jobs=1)
    assert len(errors) == 1


def test_arrays_are_observations_and_their_length_is_checked():
    class Lights(Simulator):
        shown = Variable(2)
        lit = Table(2, dtype=bool)
        observation_space, action_space = MultiDiscrete([2, 2]), Discrete(2)

        def initial(self):
            return self.lit

        def transition(self, action):
            self.lit[action] = not self.lit[action]
            return self.lit[: self.shown], 1 / (2 - int(self.lit.sum())), False

    for backend in BACKENDS:
        with pytest.raises(ZeroDivisionError):
            QLearning(Lights(), seed=0, backend=backend).learn(100)
        (env := Lights()).shown = 1
        with pytest.raises(ValueError, match="has 1 numbers, and its observation_space has 2"):
            QLearning(env, backend=backend).learn(1)


def test_it_compiles_under_our_wrappers_and_a_declared_one():
    from stable_baselines3.common.monitor import Monitor

    class Toll(gym.RewardWrapper):
        fee = 0.25

        def reward(self, reward):
            return reward - self.fee

    class TollTwin(WrapperTwin):
        fee = Constant(0.0)

        def step(self, action, state, reward, terminated):
            return reward - self.fee, terminated

    declare_wrapper(Toll, twin=TollTwin)
    agent = on_both_backends(
        QLearning, lambda: Monitor(Toll(RewardDevaluation(queue(), [0, 1], value=5))), in_parts, seed=0
    )
    assert agent.env.get_episode_rewards()[-1] == agent.episodes.returns[-1]


def test_a_subclass_runs_its_own_helpers_and_its_parents_methods():
    class Slow(Queue):
        bonus: float = 0.5

        def leaving(self, action):
            return min(self.waiting, action)

        def transition(self, action):
            waiting, reward, full = Queue.transition(self, action)
            return waiting, reward + self.bonus, full

    env = on_both_backends(QLearning, Slow, in_parts, seed=0).env
    assert env.served[0] == 0 < env.served[1]


def test_edits_between_runs_and_by_callbacks_take_effect():
    class Busier(Callback):
        def on_due(self):
            self.model.env.unwrapped.arrival += 0.5

    def learn(agent):
        agent.learn(200, callback=Busier(every=50))
        length = agent.episode.length
        agent.env.unwrapped.cost = 1000
        assert agent.learn(1, reset_num_timesteps=False).episode.length == length + 1
        agent.learn(200, reset_num_timesteps=False)

    agent = on_both_backends(QLearning, queue, learn, seed=0)
    assert agent.env.unwrapped.arrival == pytest.approx(2.6)
    assert agent.q_table.min() < -90


class Counted(Queue):
    def step(self, action):
        self.calls = getattr(self, "calls", 0) + 1
        return super().step(action)


class Undeclared(Queue):
    def leaving(self, action):
        self.calls = getattr(self, "calls", 0) + 1
        return 0


class Logging(Queue):
    def setup(self):
        self.log = []

    def leaving(self, action):
        self.log.append(action)
        return 0


class Several(Queue):
    def leaving(self, action):
        return min(self.waiting, self.rng.choice(2, 3).sum())


class Rare(Queue):
    def leaving(self, action):
        return min(self.waiting, self.rng.zipf(2))


class Extended(Queue):
    def initial(self):
        return super().initial()


class Restarted(Queue):
    def reset(self, **arguments):
        return super().reset(**arguments)


class Asked(Queue):
    def action_masks(self):
        return np.array([True, self.waiting > 0])


class Peeking(Queue):
    @property
    def is_busy(self):
        return self.waiting > 0

    def offers(self, observation, action):
        return action == 0 or self.is_busy


@pytest.mark.parametrize(
    ("cls", "reason"),
    [
        (Counted, r"Counted has its own step\(\)"),
        (Restarted, r"Restarted has its own reset\(\)"),
        (Undeclared, "the code of Undeclared does not compile"),
        (Logging, r"(?s)cannot use Logging's 'log'.*self.log.append\(action\)"),
        (Several, "the code of Several does not compile"),
        (Rare, "cannot use 'zipf'. It draws from self.rng"),
        (Extended, r"Write `Parent.initial\(self"),
        (Asked, "Define offers"),
        (Peeking, "offers reads waiting"),
    ],
)
def test_what_cannot_be_compiled_is_stepped_with_the_reason(cls, reason):
    agent = QLearning(cls(arrival=0.2), seed=0).learn(40)
    assert agent.last_backend == "stepped"
    assert getattr(agent.env, "calls", 40) == len(getattr(agent.env, "log", range(40))) == 40
    if cls in (Asked, Peeking):
        assert agent.visit_counts[0].tolist() == [agent.visit_counts[0].sum(), 0]
    with pytest.raises(NotCompilableError, match=reason):
        QLearning(cls(), backend="compiled").learn(1)


def test_a_replaced_method_is_never_skipped(monkeypatch):
    env = Queue()
    env.leaving = lambda action: 0
    assert QLearning(env).learn(50).last_backend == "stepped"
    monkeypatch.setattr(Queue, "leaving", lambda self, action: 0)
    agent = QLearning(Queue()).learn(50)
    assert (agent.last_backend, agent.env.served.sum(), env.served.sum()) == ("compiled", 0, 0)


def test_masks_are_known_before_a_state_is_visited():
    agent = QLearning(Shop(room=3), seed=0).learn(1)
    assert agent.action_masks.sum(axis=1).tolist() == [5, 5, 4, 3, 2, 1, 5, 5, 5]
    assert Shop(room=3).reset()[1]["action_mask"].tolist() == [1, 1, 1, 1, 0]


@pytest.mark.parametrize("backend", ["compiled", "stepped"])
@pytest.mark.parametrize("make", [queue, boat])
def test_a_saved_agent_resumes_in_the_middle_of_an_episode(make, backend, folder):
    agent = QLearning(make(), seed=0, backend=backend).learn(307)
    assert agent.episode.length > 0
    agent.save("agent.zip")
    others = QLearning.load("agent.zip", make()), copy.deepcopy(agent)
    agent.learn(300, reset_num_timesteps=False)
    for other in others:
        assert_same_agents(agent, other.learn(300, reset_num_timesteps=False))
        assert_same_envs(agent.env, other.env)


def test_a_file_holds_the_state_and_nothing_that_follows_from_the_settings(folder):
    class TaxiEnv(Simulator):
        fare: float = 1.0
        takings = state = Variable(0.0)
        observation_space = action_space = Discrete(1)

        def setup(self):
            self.takings = 2 * self.fare

        def initial(self):
            return 0

        def transition(self, action):
            self.state -= self.takings
            return 0, 0, False

    (agent := QLearning(TaxiEnv(), backend="python").learn(3)).save("agent.zip")
    agent.env.fare = 5
    assert (agent.learn(1, reset_num_timesteps=False).episode.length, agent.env.state) == (4, -16)
    assert QLearning.load("agent.zip", TaxiEnv(fare=50)).learn(1, reset_num_timesteps=False).env.state == -106


def test_many_seeds_and_evaluation_are_those_of_lone_agents():
    used = queue()
    QLearning(used, seed=9).learn(500)
    before = copy.deepcopy(state_of(used.unwrapped))
    runs, stepped = (
        train_many(QLearning, used, 3, 400, final=["score"], backend=each, n_jobs=1) for each in BACKENDS[:2]
    )
    assert runs.final("score").tolist() == stepped.final("score").tolist()
    assert_same_agents(runs[2], lone := QLearning(queue(), seed=2).learn(400))
    assert_same_agents(*(each.learn(99, reset_num_timesteps=False) for each in (runs[2], lone)))
    scores = [evaluate(lone, env, 20, seed=4).returns.tolist() for env in (used, gym.Wrapper(queue()))]
    assert scores[0] == scores[1]
    np.testing.assert_equal(state_of(used.unwrapped), before)


def test_a_comparison_gives_it_its_arguments():
    comparison = compare(
        ["q-learning"],
        lambda room=4: TimeLimit(Shop(room), 20),
        2,
        300,
        env_args={"room": 0},
        score_episodes=2,
        n_jobs=1,
    )
    assert comparison.runs["q-learning"].final("score").max() < 0


def test_the_store_of_a_sweep_follows_its_settings_and_its_code(folder, monkeypatch):
    def stored(env):
        sweep(QLearning, env, {"gamma": [0.9]}, 2, 400, measure="return", fresh_seeds=0, store="store", n_jobs=1)
        return len(read_store("store")) // 2

    assert [stored(queue()), stored(queue()), stored(queue(cost=1))] == [1, 1, 2]
    (edited := queue()).unwrapped.service = 0.6
    assert stored(edited) == 3
    monkeypatch.setattr(Queue, "leaving", lambda self, action: 0)
    assert stored(queue()) == 4


def test_the_laboratory_is_the_same_on_both_backends():
    protocol = [
        Phase("train", queue, episodes=10),
        Phase("test", devalue=Devaluation([0], value=-9), episodes=5),
        Phase("rush", queue, env_args={"arrival": 2}, episodes=5),
    ]
    frames = [
        run_protocol(protocol, {"q": (QLearning, {"backend": each})}, 2, n_jobs=1).to_frame() for each in BACKENDS[:2]
    ]
    assert len(frames[0]) > 0
    assert frames[0].equals(frames[1])


def test_copies_in_a_vector_environment_have_their_own_state():
    envs = gym.vector.SyncVectorEnv([queue] * 3)
    agent = QLearning(envs, seed=0).learn(300)
    assert len({tuple(env.unwrapped.served) for env in envs.envs}) == 3
    assert evaluate(agent, n_episodes=3).returns.tolist() == evaluate(agent, queue(), 3).returns.tolist()


def test_a_declared_model_leaves_it_compiled_and_masked():
    class Known(Shop):
        pass

    class Kept(Known):
        pass

    stay = np.eye(9)[None].repeat(5, axis=0)
    declare_env(Known, model=lambda env: TabularMDP.from_arrays(stay, np.ones((9, 5)), action_axis=0, start=2))
    assert solve(Known(), gamma=0.5).start_value == pytest.approx(2)
    assert World(Known()).dynamics.runs_original
    assert not QLearning(Kept(), backend="python").learn(1).action_masks[6, 1]


def test_sb3_checks_it_and_trains_dqn_on_it():
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_checker import check_env

    class Steered(Boat):
        action_space = Discrete(3)

        def transition(self, action):
            return Boat.transition(self, (action - 1, 1))

    for env in (Queue(), Steered()):
        check_env(env)
        model = DQN("MlpPolicy", TimeLimit(env, 20), learning_starts=10, buffer_size=100, seed=0).learn(60)
        assert model._n_updates > 0


def test_the_commands_take_a_class_and_its_arguments(folder, monkeypatch):
    Path("lines.py").write_text("from simulators import Queue\n\nclass Line(Queue):\n    open: bool = True\n")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(gym.envs.registration, "registry", gym.registry)
    line = "train --env lines:Line --timesteps 300 --env-arg max_episode_steps=20 --env-arg open=no --env-arg arrival="
    try:
        good, bad = (CliRunner().invoke(main, (line + value).split()) for value in ("0", "11"))
    finally:
        gym.registry.pop("Line", None)
    assert good.exit_code == 0, good.output
    assert "arrival must be between 0 and 10" in bad.output
    agent = QLearning.load(next(folder.rglob("agent.zip")))
    assert (agent.last_backend, agent.visit_counts[3:].sum()) == ("compiled", 0)


def test_the_two_step_task_is_kept_in_the_cache():
    assert _key(layout_of(World(gym.make("TDMC-TwoStep-v0")), specialize=True), "reset") is not None
