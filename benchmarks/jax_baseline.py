"""Q-learning over many seeds in JAX, written to win: float32, random numbers in blocks, and no records kept."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from peers import ALPHA, EPSILON, GAMMA, Run

from gym_tdmc import TabularMDP

BLOCK = 500
Step = Callable[..., tuple[Any, Any, Any]]


def _table(env: Any) -> tuple[Any, ...]:
    mdp = TabularMDP.from_env(env)
    counts = np.diff(mdp.offsets)
    rows = mdp.offsets[:-1, None] + np.minimum(np.arange(counts.max()), counts[:, None] - 1)
    thresholds = jnp.asarray(np.cumsum(mdp.probabilities[rows], axis=1)[:, :-1], jnp.float32)
    successors = jnp.asarray((2 * mdp.next_states + mdp.terminated)[rows].ravel(), jnp.int32)
    rewards, width = jnp.asarray(mdp.rewards[rows].ravel(), jnp.float32), rows.shape[1]
    starts = jnp.asarray(np.flatnonzero(mdp.start), jnp.int32)

    def step(state: Any, action: Any, draw: Any) -> tuple[Any, Any, Any]:
        pair = state * mdp.n_actions + action
        entry = pair * width + (thresholds[pair] <= draw).sum() if width > 1 else pair
        return successors[entry] >> 1, rewards[entry], (successors[entry] & 1).astype(bool)

    def reset(draws: Any) -> Any:
        return starts[(draws[0] * len(starts)).astype(jnp.int32)] if len(starts) > 1 else starts[0]

    return mdp.n_states, mdp.n_actions, 1, reset, step, lambda state: state


def _cartpole() -> tuple[Any, ...]:
    bounds = jnp.array([2.4, 4, 0.209, 4], jnp.float32)

    def step(state: Any, action: Any, draw: Any) -> tuple[Any, Any, Any]:
        _, speed, angle, spin = state
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        push = (20.0 * action - 10.0 + 0.05 * spin * spin * sin) / 1.1
        turn = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - 0.1 * cos * cos / 1.1))
        state = state + 0.02 * jnp.stack([speed, push - 0.05 * turn * cos / 1.1, spin, turn])
        return state, jnp.float32(1), (jnp.abs(state[0]) > 2.4) | (jnp.abs(state[2]) > 0.20944)

    def cell(state: Any) -> Any:
        cells = jnp.clip(jnp.floor((state + bounds) * (4.5 / bounds)) + 1, 0, 10).astype(jnp.int32)
        return (cells * jnp.array([1331, 121, 11, 1])).sum()

    return 11**4, 2, 4, lambda draws: (draws[:4] - 0.5) * 0.1, step, cell


def q_learning(env_id: str, n_seeds: int, generator: str, unroll: int) -> Run:
    """A function that takes so many steps in all, spread over the seeds, and returns their tables."""
    env: Any = gym.make(env_id)
    n_states, n_actions, n_draws, reset, step, cell = _cartpole() if "CartPole" in env_id else _table(env)
    limit = env.spec.max_episode_steps or 2**30

    def one_step(q: Any, world: Any, elapsed: Any, draws: Any) -> tuple[Any, Any, Any]:
        state, choice = cell(world), draws[-1]
        row = q[state]
        # One draw says whether to explore, and which action. Another serves the step and any reset after it.
        action = jnp.where(choice < EPSILON, (choice * (n_actions / EPSILON)).astype(jnp.int32), row.argmax())
        world, reward, terminated = step(world, action, draws[0])
        target = reward + jnp.where(terminated, 0.0, GAMMA * q[cell(world)].max())
        q = q.at[state, action].add(ALPHA * (target - row[action]), mode="promise_in_bounds")
        done = terminated | (elapsed + 1 >= limit)
        return q, jnp.where(done, reset(draws), world), jnp.where(done, 0, elapsed + 1)

    def block(carry: Any, key: Any) -> Any:
        draws = jax.random.uniform(key, (BLOCK, n_seeds, n_draws + 1))
        return jax.lax.scan(lambda c, d: (jax.vmap(one_step)(*c, d), None), carry, draws, unroll=unroll)[0]

    advance = jax.jit(block, donate_argnums=0)

    def run(steps: int) -> Any:
        keys = jax.random.split(jax.random.key(0, impl=generator), max(steps // (BLOCK * n_seeds), 1) + 1)
        worlds = jax.vmap(reset)(jax.random.uniform(keys[0], (n_seeds, n_draws)))
        carry = jnp.zeros((n_seeds, n_states, n_actions), jnp.float32), worlds, jnp.zeros(n_seeds, jnp.int32)
        for key in keys[1:]:
            carry = advance(carry, key)
        return carry[0].block_until_ready()

    return run


def variants(env_id: str, n_seeds: int) -> list[Run]:
    return [
        q_learning(env_id, n_seeds, generator, unroll) for generator in ("threefry2x32", "rbg") for unroll in (1, 4)
    ]
