"""Other libraries' Q-learning, each as a function that takes a number of steps. Importing one may fail."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from gym_tdmc import TabularMDP

ALPHA, GAMMA, EPSILON = 0.1, 0.99, 0.1
Run = Callable[[int], Any]


def mdplib(env_id: str) -> Run:
    """It has no episodes, so each ending is rewired to the start distribution."""
    from mdp import MDP

    model = TabularMDP.from_env(env_id)
    starts = np.flatnonzero(model.start)
    rows = ["sn,a,sn1,prob,reward"]
    for i, pair in enumerate(model.outcome_pairs()):
        targets = zip(starts, model.start[starts], strict=True) if model.terminated[i] else [(model.next_states[i], 1)]
        state, action = divmod(pair, model.n_actions)
        rows += [f"{state},{action},{to},{model.probabilities[i] * share},{model.rewards[i]}" for to, share in targets]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "transitions.csv"
        path.write_text("\n".join(rows) + "\n")
        problem = MDP(list(range(model.n_states)), list(range(model.n_actions)), None, None, False, str(path))
    return lambda steps: problem.QLearning(GAMMA, EPSILON, ALPHA, s0=int(starts[0]), max_iter=steps, verbose=False)


def table_rl(env_id: str) -> Run:
    from table_rl.explorers.epsilon_greedy import ConstantEpsilonGreedy
    from table_rl.learners.q_learning import QLearning
    from table_rl.step_size_schedulers.basic_step_size_schedulers import ConstantStepSize

    env: Any = gym.make(env_id)
    n_states, n_actions = env.observation_space.n, env.action_space.n

    def run(steps: int) -> None:
        agent = QLearning(
            n_states, n_actions, ConstantStepSize(ALPHA), ConstantEpsilonGreedy(EPSILON, n_actions), GAMMA
        )
        obs, _ = env.reset(seed=0)
        for _ in range(steps):
            obs, reward, terminated, truncated, _ = env.step(agent.act(obs, True))
            agent.observe(obs, reward, terminated, truncated, training_mode=True)
            if terminated or truncated:
                obs, _ = env.reset()

    return run


def tutorial_cartpole() -> Run:
    """The loop that people write for themselves: a dict for the table, and `np.digitize`."""
    env, rng = gym.make("CartPole-v1"), np.random.default_rng(0)
    edges = [np.linspace(-bound, bound, 10) for bound in (2.4, 4, 0.209, 4)]

    def cell(obs: Any) -> tuple[int, ...]:
        return tuple(int(np.digitize(x, row)) for x, row in zip(obs, edges, strict=True))

    def run(steps: int) -> None:
        table: dict[Any, float] = {}
        state = cell(env.reset(seed=0)[0])
        for _ in range(steps):
            values = [table.get((state, a), 0.0) for a in range(2)]
            action = int(rng.integers(2) if rng.random() < EPSILON else np.argmax(values))
            obs, reward, terminated, truncated, _ = env.step(action)
            next_state = cell(obs)
            future = 0.0 if terminated else max(table.get((next_state, a), 0.0) for a in range(2))
            table[state, action] = values[action] + ALPHA * (float(reward) + GAMMA * future - values[action])
            state = cell(env.reset()[0]) if terminated or truncated else next_state

    return run


def bare_steps(env: Any) -> Run:
    """`env.step` and `env.reset` alone, with random actions drawn beforehand."""
    actions = np.random.default_rng(0).integers(env.action_space.n, size=1_000_000).tolist()

    def run(steps: int) -> None:
        env.reset(seed=0)
        for action in actions[:steps]:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    return run
