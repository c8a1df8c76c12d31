"""What it means for two runs to be the same."""

import gymnasium as gym
import numpy as np

from gym_tdmc.any_env.layers import layers
from gym_tdmc.compiler.struct import Struct, state_of

ENV_STATE = ("s", "lastaction", "state", "steps_beyond_terminated", "player", "dealer")
CARD_PICTURE = ("dealer_top_card_suit", "dealer_top_card_value_str")


def assert_same_agents(one, other, ignore=()):
    """Every table, count and random state, and every episode, bit for bit."""
    ours, theirs = state_of(one), state_of(other)
    assert ours.keys() == theirs.keys()
    for name in ours.keys() - set(ignore):
        assert np.asarray(ours[name]).tobytes() == np.asarray(theirs[name]).tobytes(), name
    for name in ("returns", "lengths", "terminated"):
        np.testing.assert_array_equal(getattr(one.episodes, name), getattr(other.episodes, name))


def assert_same_envs(one, other):
    assert one.np_random.bit_generator.state == other.np_random.bit_generator.state
    for name in ENV_STATE + CARD_PICTURE:
        np.testing.assert_array_equal(getattr(one.unwrapped, name, None), getattr(other.unwrapped, name, None))
    if isinstance(one.unwrapped, Struct):
        np.testing.assert_equal(state_of(one.unwrapped), state_of(other.unwrapped))
    clocks = [[w._elapsed_steps for w in layers(env) if type(w) is gym.wrappers.TimeLimit] for env in (one, other)]
    assert clocks[0] == clocks[1]


def on_both_backends(algo, make_env, learn, **settings):
    """Train the same agent compiled and stepped, check that they agree, and return the compiled one."""
    compiled, stepped = (algo(make_env(), backend=backend, **settings) for backend in ("compiled", "stepped"))
    learn(compiled)
    learn(stepped)
    assert (compiled.last_backend, stepped.last_backend) == ("compiled", "stepped")
    assert_same_agents(compiled, stepped)
    assert_same_envs(compiled.env, stepped.env)
    return compiled
