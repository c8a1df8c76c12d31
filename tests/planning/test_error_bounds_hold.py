"""`solve` on small, awkward models, against policy iteration in 120-digit arithmetic on the normalized model."""

import decimal
import itertools
import warnings
from decimal import Decimal

import numpy as np
import pytest

from gym_tdmc import TabularEnv, TabularMDP
from tdmc_agents import ValueIteration
from tdmc_agents.planning import ConvergenceWarning, policy_values, reach_probabilities, solve, start_values
from tdmc_agents.planning.solver import METHODS

# So near 1 that a finite total is matched to 20 digits, and an endless one is astronomical.
ALMOST_ONE = Decimal("0." + "9" * 45)


def awkward_model(seed):
    """Nearly certain moves, cycles, self-loops, repeated actions, masks, ends, and probabilities cut to 7 digits."""
    rng = np.random.default_rng(seed)
    n_states, n_actions = int(rng.integers(2, 13)), int(rng.integers(1, 4))
    n_live, ending, masked = n_states - rng.integers(2), rng.choice([0, 0, 0.05, 0.3]), rng.choice([0, 0.3])
    pay = [[-2, -np.e, 0, np.pi, 2.1], [0, 0, 0, -1], [0, 0, 0, 0, 1], [1], [-1], rng.normal(size=9)][rng.integers(6)]
    splits = [[1], [0.99, 0.01], [0.5, 0.5], [0.9, 0.1], [1 - 1e-6, 1e-6], [0.3333333] * 3, [0.3333336] * 3]
    splits = [splits[i] for i in rng.integers(len(splits), size=3)]
    scale, hops, rows = 10.0 ** rng.choice([-3, 0, 0, 3]), [None, None, [1], [-1, 0, 1]][rng.integers(4)], []
    for state, action in itertools.product(range(n_live), range(n_actions)):
        if action and rng.random() < masked:
            continue
        if action == 0 or rng.random() < 0.8:
            outcomes = []
            for chance in splits[rng.integers(3)]:
                to = rng.integers(n_states) if hops is None else (state + rng.choice(hops)) % n_states
                outcomes.append((to, chance, scale * rng.choice(pay), rng.random() < ending))
        rows += [(state, action, *outcome) for outcome in outcomes]
    return TabularMDP.from_outcomes(*zip(*rows, strict=True), n_states=n_states)


def pair_rows(mdp, gamma):
    """For each state, each offered action's discounted chance of each successor, and last its expected reward."""
    table = [{} for _ in range(mdp.n_states)]
    for state, action in np.argwhere(mdp.available).tolist():
        outcomes = range(*mdp.offsets[state * mdp.n_actions + action :][:2])
        total = sum(Decimal(mdp.probabilities[i]) for i in outcomes)
        row = table[state][action] = np.full(mdp.n_states + 1, Decimal(0))
        for i in outcomes:
            chance = Decimal(mdp.probabilities[i]) / total
            row[mdp.next_states[i]] += 0 if mdp.terminated[i] else gamma * chance
            row[-1] += chance * Decimal(mdp.rewards[i])
    return [rows or {0: np.full(mdp.n_states + 1, Decimal(0))} for rows in table]


def worth(table, policy):
    system = np.array([rows[action] for rows, action in zip(table, policy, strict=True)])
    system[:, :-1] = np.eye(len(table), dtype=int) - system[:, :-1]
    for i in range(len(table)):
        pivot = system[i] / system[i, i]
        system -= np.outer(system[:, i], pivot)
        system[i] = pivot
    return system[:, -1]


def optimum(table):
    policy = [min(rows) for rows in table]
    while True:
        values, before = worth(table, policy), list(policy)
        for state, rows in enumerate(table):
            q = {action: row @ np.append(values, 1) for action, row in rows.items()}
            if max(q.values()) > q[policy[state]] + Decimal("1e-65") * (1 + abs(values).max()):
                policy[state] = max(q, key=q.get)
        if policy == before:
            return values


def error(values, truth):
    return max(abs(Decimal(value) - exact) for value, exact in zip(values, truth, strict=True))


def check(mdp, gamma, **settings):
    """Every method's solution, each found to be within its bound. There are none if the values are unbounded."""
    with decimal.localcontext(prec=120), warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", ConvergenceWarning)
        table = pair_rows(mdp, ALMOST_ONE if gamma == 1 else Decimal(gamma))
        truth = optimum(table)
        if abs(truth).max() > 1e25:
            with pytest.raises(ValueError, match="unbounded"):
                solve(mdp, gamma)
            return []
        solutions = [solve(mdp, gamma, method=method, **settings) for method in METHODS[: 1 if gamma == 1 else None]]
        for best in solutions:
            assert error(best.values, truth) <= best.error_bound + 1e-20
            assert not best.converged or error(worth(table, best.policy), truth) <= 3e-8
        return solutions


@pytest.mark.parametrize("gamma", [0.5, 0.99, 0.999, 0.9999, 1])
def test_every_method_is_within_its_bound(gamma):
    solutions = [check(awkward_model(seed), gamma, max_iterations=2000) for seed in range(60)]
    assert sum(each[0].converged for each in solutions if each) >= 20


def test_the_bound_holds_over_a_horizon():
    for seed in range(20):
        mdp = awkward_model(seed)
        with decimal.localcontext(prec=120):
            table, truth = pair_rows(mdp, 1), [0] * mdp.n_states
            for _ in range(50):
                truth = [max(row @ np.array([*truth, 1]) for row in rows.values()) for rows in table]
            best = solve(mdp, 1, horizon=50, tol=1e-6)
            assert error(best.values, truth) <= best.error_bound


@pytest.mark.parametrize("max_iterations", [5, 16, 100_000])
def test_a_shift_that_overshoots_does_not_overflow(max_iterations):
    """One of the nine states is terminal, so a shift that suits the others is far too large for it."""
    rows = [
        *[(0, 0, 7, 0.99, 0), (0, 0, 8, 0.01, 2), (0, 1, 7, 1, 2), (1, 0, 2, 0.99, 0), (1, 0, 3, 0.01, 2)],
        *[(1, 1, 3, 1, 0), (2, 0, 5, 0.99, 2), (2, 0, 7, 0.01, -2), (2, 1, 3, 0.5, 2), (2, 1, 0, 0.5, 0)],
        *[(3, 0, 2, 1, 1), (3, 1, 1, 0.5, 0), (3, 1, 3, 0.5, 0), (4, 0, 4, 0.5, -1), (4, 0, 5, 0.5, 0)],
        *[(4, 1, 7, 0.5, -2), (4, 1, 0, 0.5, -2), (5, 0, 2, 1, -1), (5, 1, 7, 1, 0), (6, 0, 3, 1, 1)],
        *[(6, 1, 3, 0.99, 2), (6, 1, 7, 0.01, 2), (7, 0, 6, 0.99, -1), (7, 0, 5, 0.01, 2), (7, 1, 3, 1, -2)],
    ]
    solutions = check(TabularMDP.from_outcomes(*zip(*rows, strict=True)), 0.999, max_iterations=max_iterations)
    assert [best.converged for best in solutions] == [True] * 4 or max_iterations < 100
    assert all(np.abs(best.values).max() <= 2 / (1 - 0.999) + 1e-6 for best in solutions)


@pytest.mark.parametrize("third", [0.3333333, 0.3333336, 1 / 3])
def test_rounded_probabilities_neither_leak_nor_grow(third):
    """Every step pays 1, so the value is the discounted number of steps."""
    mdp = TabularMDP.from_arrays(np.full((3, 1, 3), third), np.ones((3, 1)), start=[third] * 3)
    assert mdp.probabilities.tolist() == mdp.start.tolist() * 3 == [third] * 9
    for gamma, method in itertools.product((0.9999, 0.9999999), METHODS):
        best = solve(mdp, gamma, method=method, tol=1e-3)
        assert abs(best.start_value - 1 / (1 - gamma)) <= best.error_bound <= 1e-3
    assert solve(mdp, 1, horizon=1000).start_value == pytest.approx(1000, abs=1e-8)
    assert start_values(mdp, [0, 0, 0], 1, horizon=10_000) == pytest.approx(10_000, abs=1e-6)
    assert policy_values(mdp, [0, 0, 0], 0.9999) == pytest.approx(10_000, abs=1e-6)
    assert ValueIteration(TabularEnv(mdp), gamma=0.9999).learn().values == pytest.approx(10_000, abs=1e-6)

    ending = TabularMDP.from_arrays(np.full((3, 1, 3), third), np.ones((3, 1)), terminal_states=[2])
    assert solve(ending, 1).start_value == pytest.approx(3, abs=1e-12)
    assert reach_probabilities(ending, [0, 0, 0], ending.terminated, horizon=2) == pytest.approx(5 / 9, abs=1e-12)
