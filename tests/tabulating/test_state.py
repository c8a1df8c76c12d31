"""What `tabulate` makes of an environment's attributes: its state, what is of no account, and what it must refuse."""

# ruff: noqa: NPY002

import collections
import dataclasses
import datetime
import enum
import itertools
import math
import random
import re
import threading
import time

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils import seeding

from gym_tdmc import NoModelError, TabularMDP, tabulate
from gym_tdmc.any_env.layers import time_limit
from tdmc_agents import solve

RARE = 1e-7
"""No real episode of the trial takes a branch of this probability, so only the search can see what it does."""


class Corridor(gym.Env):
    """A move left or right succeeds four times in five, and cell 4 pays 1. Subclasses add to `begin` and `after`."""

    observation_space, action_space = gym.spaces.Discrete(5), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 0
        self.begin()
        return self.cell, {}

    def step(self, action):
        if self.np_random.random() < 0.8:
            self.cell = max(self.cell + 2 * action - 1, 0)
        reward, self.info = float(self.cell == 4), {}
        result = {"reward": reward, "terminated": self.cell == 4, "truncated": False} | (
            self.after(action, reward) or {}
        )
        return self.cell, result["reward"], result["terminated"], result["truncated"], self.info

    def begin(self):
        pass

    def after(self, action, reward):
        pass


def corridor(after, **first):
    """A corridor whose reset assigns some attributes. A function among them makes the value."""

    class Added(Corridor):
        def begin(self):
            for name, value in first.items():
                setattr(self, name, value() if callable(value) else value)

    Added.after = after
    return Added()


def outcomes(mdp):
    table = collections.Counter()
    for *key, chance in zip(mdp.outcome_pairs(), mdp.next_states, mdp.rewards, mdp.terminated, mdp.probabilities):  # noqa: B905
        table[tuple(key)] += chance
    return dict(table)


CORRIDOR = collections.Counter()
for cell, action in itertools.product(range(4), range(2)):
    for to, chance in ((max(cell + 2 * action - 1, 0), 0.8), (cell, 0.2)):
        CORRIDOR[2 * cell + action, to, float(to == 4), to == 4] += chance


def assert_plain(env, limit=math.inf):
    fast = tabulate(env)
    assert outcomes(fast.unwrapped.mdp) == pytest.approx(CORRIDOR, abs=1e-12)
    assert time_limit(fast) == limit


@dataclasses.dataclass(slots=True)
class Tally:
    steps: int = 0
    paid: float = 0.0


def total(self, action, reward):
    self.total += reward - 0.37 * action
    self.info = {"total": self.total, "rounded": round(self.total, 2), "plain": float(self.total)}


def best(self, action, reward):
    self.total += action
    self.best = max(self.best, self.total)
    if self.total % 100 == 99:
        print(f"{self.total:5d} so far")


def history(self, action, reward):
    self.log.append((self.cell, action, reward))
    self.rewards.append(reward)
    if len(self.log) > 50:
        self.log.pop(0)
    self.info = {"mean": np.mean(self.rewards), "sum": sum(self.rewards), "log": list(self.log)}


def last_action(self, action, reward):
    self.last, self.moved_right = action, action == 1


def visits(self, action, reward):
    self.visits[self.cell] += 1
    self.seen.add(self.cell)
    self.counts[action] = self.counts.get(action, 0) + 1


def nested(self, action, reward):
    self.tally.steps += 1
    self.stats["paid"] += reward + action
    self.each[action].steps += 1


def indexed(self, action, reward):
    self.log[self.t % 100] = action
    self.t += 1


def noted_draw(self, action, reward):
    self.luck, self.die = self.np_random.random(), self.np_random.integers(6)


OF_NO_ACCOUNT = {
    "total": corridor(total, total=0.0),
    "best total": corridor(best, total=0, best=0),
    "histories": corridor(history, log=list, rewards=lambda: collections.deque(maxlen=9)),
    "last action": corridor(last_action, last=None, moved_right=False),
    "visits": corridor(visits, visits=lambda: np.zeros(5), seen=set, counts=dict),
    "nested": corridor(nested, tally=Tally, stats=lambda: {"paid": 0.0}, each=lambda: [Tally(), Tally()]),
    "an array by step": corridor(indexed, t=0, log=lambda: np.full(100, -1)),
    "draws that are only kept": corridor(noted_draw),
}


@pytest.mark.parametrize("env", OF_NO_ACCOUNT.values(), ids=OF_NO_ACCOUNT)
def test_what_affects_nothing_does_not_get_in_the_way(env, capsys):
    assert_plain(env)
    assert capsys.readouterr().out == ""


def compared(self, action, reward):
    self.t += 1
    return {"truncated": self.t >= self.limit}


def branched(self, action, reward):
    assert self.t < self.limit, "call reset"
    self.t += 1
    self.total += action
    self.best = max(self.best, self.total)
    if self.t == self.limit and self.cell != 4:
        return {"truncated": True}


def counted_down(self, action, reward):
    self.left -= 1
    return {"truncated": not self.left}


def by_history(self, action, reward):
    self.log.append(action)
    return {"truncated": len(self.log) >= self.limit}


def in_a_tuple(self, action, reward):
    self.pair = (self.pair[0] + 1, [0, 1][self.pair[1]])
    return {"truncated": self.pair[0] >= self.limit}


@pytest.mark.parametrize("limit", [1, 3, 12, 5000])
@pytest.mark.parametrize("after", [compared, branched, counted_down, by_history])
def test_a_counter_that_only_truncates_becomes_the_time_limit(after, limit):
    assert_plain(corridor(after, t=0, total=0, best=0, left=limit, log=list, limit=limit), limit)


def test_a_counter_is_found_among_attributes_that_are_needed():
    assert_plain(corridor(in_a_tuple, pair=(0, 1), limit=12), 12)


def test_a_date_can_be_the_counter():
    def after(self, action, reward):
        self.date += datetime.timedelta(days=1)
        return {"truncated": self.date >= datetime.date(2024, 3, 1)}

    assert_plain(corridor(after, date=datetime.date(2024, 2, 1)), 29)


def test_the_shortest_of_several_limits_holds():
    def limited(steps):
        return gym.wrappers.TimeLimit(corridor(compared, t=0, limit=20), steps)

    assert_plain(limited(7), 7)
    assert_plain(limited(70), 20)
    assert_plain(gym.wrappers.TransformReward(limited(7), lambda reward: reward), 7)
    assert_plain(corridor(compared, t=0, limit=math.inf))


def test_an_observed_day_may_truncate():
    class Week(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(8), gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            self.day = 0
            return 0, {}

        def step(self, action):
            self.day += 1
            return self.day, action * self.day, False, self.day == 7, {}

    fast = tabulate(Week())
    assert (time_limit(fast), solve(fast, gamma=1).start_value) == (7, 28)


def at_the_wall(self, action, reward):
    return {"truncated": self.cell == 2}


def rarely_slow(self, action, reward):
    self.t += 5 if self.np_random.random() < RARE else 1
    return {"truncated": self.t >= 10}


def by_chance(self, action, reward):
    return {"truncated": self.np_random.random() < RARE}


@pytest.mark.parametrize("after", [at_the_wall, rarely_slow, by_chance])
def test_other_truncation_is_no_time_limit(after):
    with pytest.raises(NoModelError, match=r"not all truncated after the same number of steps.*TimeLimit"):
        tabulate(corridor(after, t=0))


class Item(enum.Enum):
    NOTHING, KEY = range(2)


def with_flag(self, action, reward):
    self.key |= self.cell == 1 and self.np_random.random() < RARE
    return {"reward": reward * (1 + self.key)}


def with_none(self, action, reward):
    if self.cell == 1 and self.np_random.random() < RARE:
        self.key = "brass"
    return {"reward": reward * (1 if self.key is None else 2)}


def with_enum(self, action, reward):
    if self.cell == 1 and self.np_random.random() < RARE:
        self.key = Item.KEY
    return {"reward": reward * (2 if self.key is Item.KEY else 1)}


def with_number(self, action, reward):
    if self.cell == 1 and self.np_random.random() < RARE:
        self.key = 2
    return {"reward": reward * self.key}


def with_slots(self, action, reward):
    if self.cell == 1 and self.np_random.random() < RARE:
        self.key[1] = "brass"
    return {"reward": reward * (1 if self.key[1] is None else 2)}


def with_set(self, action, reward):
    if self.cell == 1 and self.np_random.random() < RARE:
        self.key.add("brass")
    return {"reward": reward * (2 if "brass" in self.key else 1)}


def with_part(self, action, reward):
    self.bag.paid += action
    if self.cell == 1 and self.np_random.random() < RARE:
        self.bag.steps = 1
    return {"reward": reward * (1 + self.bag.steps)}


def with_pair(self, action, reward):
    if self.cell == 1 and self.np_random.random() < RARE:
        self.key = (0, 1)
    return {"reward": reward * (1 + self.key[1])}


KEYS = {
    "a pair": (corridor(with_pair, key=(0, 0)), "key"),
    "a flag": (corridor(with_flag, key=False), "key"),
    "None or not": (corridor(with_none, key=None), "key"),
    "an enum": (corridor(with_enum, key=Item.NOTHING), "key"),
    "a number": (corridor(with_number, key=1), "key"),
    "a list of slots": (corridor(with_slots, key=lambda: [None, None]), "key"),
    "a set": (corridor(with_set, key=set), "key"),
    "a part of an object": (corridor(with_part, bag=Tally), "bag.steps"),
}


@pytest.mark.parametrize(("env", "name"), KEYS.values(), ids=KEYS)
def test_what_matters_is_named_and_can_be_added(env, name):
    with pytest.raises(NoModelError, match=re.escape(f"attribute '{name}' matters")) as refusal:
        tabulate(env)
    assert f"state=['{name}']" in str(refusal.value)
    fast = tabulate(env, state=[name])
    assert list(fast.observation_space.items()) == [
        ("observation", env.observation_space),
        (name, gym.spaces.Discrete(2, start=fast.observation_space[name].start)),
    ]
    # An episode that is sure to end pays 1 without the key, and 2 with it, which is worth waiting for.
    assert sorted(set(fast.mdp.rewards)) == [0, 1, 2]
    assert fast.mdp.probabilities.min() == pytest.approx(0.2 * RARE)


def ending(self, action, reward):
    self.t += 1
    return {"terminated": self.cell == 4 or self.t >= 6}


def test_a_counter_that_terminates_is_state():
    env = corridor(ending, t=0)
    with pytest.raises(NoModelError, match=r"'t' matters.*state=\['t'\]"):
        tabulate(env)
    at_least_four_of_six = sum(math.comb(6, k) * 0.8**k * 0.2 ** (6 - k) for k in (4, 5, 6))
    assert solve(tabulate(env, state="t"), gamma=1).start_value == pytest.approx(at_least_four_of_six)


def far_bonus(self, action, reward):
    self.total += action
    return {"reward": reward + (1 if self.total > 10**6 else 0)}


def far_bonus_by_float(self, action, reward):
    self.total += action
    return {"reward": reward + math.floor(math.log10(1 + abs(float(self.total))) / 7)}


def long_history(self, action, reward):
    self.total.append(action)
    return {"terminated": self.cell == 4 or len(self.total) > 9999}


@pytest.mark.slow
@pytest.mark.parametrize(("after", "first"), [(far_bonus, 0), (far_bonus_by_float, 0), (long_history, list)])
def test_what_matters_only_beyond_any_trial_is_refused(after, first):
    with pytest.raises(NoModelError, match=r"'total' is read.*may matter"):
        tabulate(corridor(after, total=first))


def test_what_is_read_and_makes_no_difference_is_left_out():
    def after(self, action, reward):
        self.season = (self.season + 1) % 3
        return {"reward": [reward, reward, reward][self.season]}

    assert_plain(corridor(after, season=0))


class Curriculum(Corridor):
    episodes = 0

    def begin(self):
        self.episodes += 1
        self.cell = 1 if self.episodes > self.patience else 0


@pytest.mark.parametrize("patience", [2, 10**6])
@pytest.mark.slow
def test_a_start_that_depends_on_earlier_episodes_is_refused(patience):
    env = Curriculum()
    env.patience = patience
    with pytest.raises(NoModelError, match="'episodes'"):
        tabulate(env)
    env.patience = math.inf
    assert_plain(env)


def test_a_task_drawn_at_the_first_reset_is_tabulated_after_it():
    class Drawn(Corridor):
        home = None

        def begin(self):
            self.home = self.cell = int(self.np_random.integers(3)) if self.home is None else self.home

    env = Drawn()
    with pytest.raises(NoModelError, match=r"'home'.*reset it once before"):
        tabulate(env)
    first, _ = env.reset(seed=0)
    assert TabularMDP.from_env(env).start[first] == 1


def test_a_change_in_place_on_a_rare_branch_is_seen():
    class Door(Corridor):
        def __init__(self):
            self.parts = {"doors": [np.zeros(3)]}

        def begin(self):
            doors = self.parts["doors"][0]
            doors *= 0

        def after(self, action, reward):
            doors = self.parts["doors"][0]
            doors += (self.cell == 3 and self.np_random.random() < RARE) * (1 - doors)
            return {"reward": reward + doors[0]}

    with pytest.raises(NoModelError, match=r"'parts.doors' matters"):
        tabulate(Door())


def test_state_in_a_wrappers_closure_is_seen():
    def rationed():
        paid = False

        def reward(value):
            nonlocal paid
            paid = not paid
            return value * paid

        return reward

    with pytest.raises(NoModelError, match=r"'func\S*' matters"):
        tabulate(gym.wrappers.TransformReward(Corridor(), rationed()))


class OwnGenerator(Corridor):
    def __init__(self, generator):
        self.parts = {"noise": generator}

    def after(self, action, reward):
        return {"reward": self.parts["noise"].random() < 0.5}


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_foreign_generator_is_named(make):
    with pytest.raises(NoModelError, match=r"'parts.noise' is a random generator of its own.*Simulator"):
        tabulate(OwnGenerator(make(0)))
    unused = Corridor()
    unused.maker = make(0)
    assert_plain(unused)


def test_a_generator_that_reset_makes_is_named():
    with pytest.raises(NoModelError, match="'rng' is a random generator of its own"):
        tabulate(corridor(lambda self, *_: {"reward": self.rng.integers(2)}, rng=np.random.default_rng))


UNSEEN = {
    "new": lambda *_: {"reward": np.random.default_rng().integers(2)},
    "python": lambda *_: {"reward": random.Random().randrange(2)},
    "system": lambda *_: {"reward": random.SystemRandom().randrange(2)},
    "clock": lambda *_: {"reward": time.perf_counter_ns() % 7},
}


@pytest.mark.parametrize("name", UNSEEN)
def test_randomness_from_outside_is_refused_by_its_line(name):
    with pytest.raises(NoModelError, match=rf'test_state.py \(`"{name}": lambda.*cannot be followed'):
        tabulate(corridor(UNSEEN[name]))


calls = 0
GOLD = {}


class Opening(Corridor):
    opened, steps = False, 0

    def after(self, action, reward):
        global calls
        calls += 1
        Opening.steps += 1
        if self.cell == 3 and self.np_random.random() < RARE:
            self.note()
        return {"reward": reward + Opening.opened + GOLD.get("left", 0)}

    def begin(self):
        Opening.opened = False
        GOLD.clear()

    def note(self):
        pass


class InClass(Opening):
    def note(self):
        Opening.opened = True


class InModule(Opening):
    def note(self):
        GOLD["left"] = 1


def test_the_variables_of_classes_and_modules_are_followed_and_put_back():
    GOLD["first"] = 1
    assert_plain(Opening())
    for cls, name in ((InClass, "opened"), (InModule, "GOLD")):
        with pytest.raises(NoModelError, match=f"'{name}' matters.*not in a module or a class"):
            tabulate(cls())
    assert (calls, Opening.steps, Opening.opened, GOLD) == (0, 0, False, {"first": 1})


def test_a_frame_that_is_changed_in_place_is_seen():
    def after(self, action, reward):
        self.log.loc[len(self.log)] = action
        if self.cell == 1 and self.np_random.random() < RARE:
            self.cells.at[3, "gold"] = 1
        return {"reward": reward * (1 + self.cells.at[3, "gold"])}

    first = {"log": lambda: pd.DataFrame({"action": []}), "cells": lambda: pd.DataFrame({"gold": np.zeros(5)})}
    with pytest.raises(NoModelError, match="attribute 'cells' matters"):
        tabulate(corridor(after, **first))


def test_what_cannot_be_seen_is_caught_by_real_episodes_in_a_far_corner(tmp_path):
    class Lock(gym.Env):
        """Only twelve right actions in a row reach the end, which pays what a file says."""

        observation_space, action_space = gym.spaces.Discrete(13), gym.spaces.Discrete(3)

        def reset(self, *, seed=None, options=None):
            self.at = 0
            return 0, {}

        def step(self, action):
            self.at = self.at + 1 if action == self.at % 3 else 0
            if self.at == 12:
                with open(self.file, "a") as file:
                    file.write(".")
                    return 12, min(file.tell() // 5, 1), True, False, {}
            return self.at, 0, False, False, {}

    env = Lock()
    env.file = str(tmp_path / "file")
    with pytest.raises(NoModelError, match=r"in a real episode.*a file"):
        tabulate(env)


def keys_by_length(self):
    return len(self.keys) == 3


def keys_by_loop(self):
    return sum(1 for _ in self.keys) >= 3


def keys_by_info(self):
    info = {"held": len(self.keys)}
    return 2 < info["held"] < 4


def keys_by_text(self):
    return f"{self.keys}" == "[1, 1, 1]"


def keys_by_type(self):
    return isinstance(self.keys, tuple)


@pytest.mark.parametrize("has_all", [keys_by_length, keys_by_loop, keys_by_info, keys_by_text, keys_by_type])
def test_a_test_for_one_value_is_not_passed_by_trying_others(has_all):
    def after(self, action, reward):
        if self.cell == 1 and self.held < 3 and self.np_random.random() < RARE:
            self.held += 1
            self.keys = (1, 1, 1) if has_all is keys_by_type and self.held == 3 else [1] * self.held
        return {"reward": reward + has_all(self)}

    with pytest.raises(NoModelError, match=r"'keys'.*matters"):
        tabulate(corridor(after, keys=list, held=0))


def test_an_added_counter_stops_at_the_time_limit():
    def after(self, action, reward):
        self.t += 1
        return {"reward": reward * (1 - self.t / 10), "truncated": self.t >= 5}

    fast = tabulate(corridor(after, t=0), state=["t"])
    assert (fast.observation_space["t"].n, time_limit(fast)) == (6, 5)
    assert solve(fast, gamma=1).start_value == pytest.approx(0.8**4 * (0.6 + 4 * 0.2 * 0.5))
    fast.reset(seed=0)
    assert [fast.step(0)[2:4] for _ in range(5)][-1] == (False, True)


class OldSeeding(Corridor):
    def reset(self, *, seed=None, options=None):
        self.np_random, _ = seeding.np_random(seed if self.fixed is None else self.fixed)
        random.seed(seed)
        np.random.seed(seed)
        self.cell = 0
        return 0, {}


def test_seeding_by_hand_is_followed_unless_the_seed_is_fixed():
    env = OldSeeding()
    env.fixed = None
    assert_plain(env)
    env.fixed = 42
    with pytest.raises(NoModelError, match=r"self.np_random, _ = .*seeds a generator with a number of its own"):
        tabulate(env)
    with pytest.raises(NoModelError, match=r"random.seed\(3\).*a number of its own"):
        tabulate(corridor(lambda *_: random.seed(3)))


def test_other_names_for_the_generators_are_followed():
    class Aliased(Corridor):
        def __init__(self):
            self.own, self.draw, self.module, self.python = self.np_random, np.random.rand, np.random, random.random

        def after(self, action, reward):
            return {
                "reward": (self.own.random() < 0.5)
                + (self.draw() < 0.5)
                + self.module.randint(2)
                + (self.python() < 0.5)
            }

    mdp = TabularMDP.from_env(Aliased())
    assert mdp.probabilities[: mdp.offsets[1]] == pytest.approx(np.array([1, 4, 6, 4, 1]) / 16)


@pytest.mark.parametrize("value", [threading.Lock(), (each for each in "ab"), itertools.cycle("ab")], ids=type)
def test_state_that_cannot_be_copied_is_named(value):
    env = Corridor()
    env.feed = value
    with pytest.raises(NoModelError, match=r"'feed'.*Simulator"):
        tabulate(env)


def test_an_error_of_the_environment_is_not_blamed_on_its_totals():
    def after(self, action, reward):
        self.total += 0.3 * action
        return {"reward": 1 / (self.cell - 3)}

    with pytest.raises(NoModelError, match=r"action 1 in state 2 raised ZeroDivisionError.*1 / \(self.cell - 3\)"):
        tabulate(corridor(after, total=0))


def test_an_observation_outside_the_space_is_named():
    with pytest.raises(NoModelError, match="after action 1 in state 4, 5 is outside the space"):
        tabulate(corridor(lambda *_: {"terminated": False}))


def test_a_misspelt_attribute_lists_the_real_ones():
    with pytest.raises(ValueError, match=r"'dya'.*cell, day"):
        tabulate(corridor(lambda *_: None, day=0), state=["dya"])
