"""The compiled passes over a model: Bellman backups, and modified policy iteration built from them.

Indices are cast to unsigned, which spares numba the test for negative ones. The kernels allocate nothing and use no
array expressions, which keeps their compile time short.
"""

from typing import Any

import numpy as np
from numba import uint64
from numba.extending import register_jitable
from numpy.typing import NDArray

from gym_tdmc.compiler.cache import kernel

Floats = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]

EPSILON = float(np.finfo(np.float64).eps)
# Values that fade along a long chain would become subnormal numbers, on which processors are many times slower.
NEGLIGIBLE = 1e-200

# The entries of the array that `summarize` fills.
MODULUS, MEAN_MODULUS, WIDEST, CANCELLED, MEAN_JUMP, POLICY_SIZE, FLOOR = range(7)
# The entries of the array that `iterate` reports in.
RESIDUAL, LARGEST, FINISHED = range(3)


@kernel
def summarize(
    offsets: Integers,
    next_states: Integers,
    probabilities: Floats,
    terminated: Flags,
    outcome_rewards: Floats,
    gamma: float,
    rewards: Floats,
    summary: Floats,
) -> None:
    """Fill `rewards` with each pair's expected reward, -inf where it is not offered, and measure the model."""
    n_states, n_actions = rewards.shape
    most_mass = total_mass = cancelled = jumps = 0.0
    widest = policy_size = offered = 0
    floor = np.inf
    for state in range(n_states):
        longest = 0
        best = -np.inf
        best_mass = 0.0
        for action in range(n_actions):
            pair = uint64(state * n_actions + action)
            first, last = offsets[pair], offsets[pair + uint64(1)]
            reward = size = mass = 0.0
            jump = 0
            for outcome in range(uint64(first), uint64(last)):
                part = probabilities[outcome] * outcome_rewards[outcome]
                reward += part
                size += abs(part)
                mass += 0.0 if terminated[outcome] else probabilities[outcome]
                jump += abs(next_states[outcome] - state)
            if last > first:
                offered += 1
                total_mass += mass
                jumps += jump
                most_mass = max(most_mass, mass)
                cancelled = max(cancelled, size - abs(reward))
                longest = max(longest, last - first)
            else:
                reward = -np.inf
            rewards[uint64(state), uint64(action)] = reward
            best_mass = mass if reward > best else best_mass
            best = max(best, reward)
        if longest == 0:
            # A terminal state gets one action that pays nothing and leads nowhere.
            rewards[state, 0] = best = 0.0
            offered += 1
        floor = min(floor, best / max(1.0 - gamma * best_mass, 1e-16))
        widest = max(widest, longest)
        policy_size += longest
    summary[MODULUS] = gamma * most_mass
    summary[MEAN_MODULUS] = gamma * total_mass / offered
    summary[WIDEST] = widest
    summary[CANCELLED] = cancelled
    summary[MEAN_JUMP] = jumps / max(len(next_states), 1)
    summary[POLICY_SIZE] = policy_size
    summary[FLOOR] = floor


@kernel
def iterate(
    offsets: Integers,
    next_states: Integers,
    probabilities: Floats,
    terminated: Flags,
    rewards: Floats,
    gamma: float,
    vectors: Floats,
    q_values: Floats,
    policy: Integers,
    links: Integers,
    weights: Floats,
    in_place: bool,
    mean_modulus: float,
    max_sweeps: int,
    target: float,
    precision: float,
    done: int,
    limit: int,
    report: Floats,
) -> int:
    """Improve the values in `vectors[0]` until iteration `limit`, or until a backup moves none by over `target`.

    An iteration is a greedy backup, then up to `max_sweeps` sweeps that evaluate its policy. It returns the count.

    With `in_place`, sweeps are Gauss-Seidel and alternate in direction, so that one carries news across a whole
    grid or chain. Otherwise they are simultaneous. On a model that mixes quickly, those soon leave an error that is
    the same in all states and shrinks by `mean_modulus` a sweep, so the sum of that series is added at once.

    A finished run ends on a simultaneous backup, which leaves `q_values` and their maxima in `vectors[1]`.
    """
    n_states, n_actions = rewards.shape
    values, backed_up, pay, changes = vectors[0], vectors[1], vectors[2], vectors[3]
    series = mean_modulus / (1.0 - mean_modulus) / n_states
    checking = not in_place
    report[FINISHED] = 0.0
    while done < limit:
        written = backed_up if checking else values
        residual = largest = total = 0.0
        switched = 0
        for step in range(n_states):
            state = uint64(step if checking or done & 1 else n_states - 1 - step)
            best = -np.inf
            choice = 0
            for action in range(n_actions):
                pair = uint64(state * uint64(n_actions) + uint64(action))
                future = 0.0
                for outcome in range(uint64(offsets[pair]), uint64(offsets[pair + uint64(1)])):
                    chance = 0.0 if terminated[outcome] else probabilities[outcome]
                    future += chance * values[np.uint32(next_states[outcome])]
                q = rewards[state, uint64(action)] + gamma * future
                q_values[state, uint64(action)] = q
                choice = action if q > best else choice
                best = max(best, q)
            change = best - values[state]
            total += change
            residual = max(residual, abs(change))
            largest = max(largest, abs(best))
            switched += choice != policy[state]
            policy[state] = choice
            written[state] = 0.0 if abs(best) < NEGLIGIBLE else best
        report[RESIDUAL] = residual
        report[LARGEST] = largest
        enough = max(target - precision * largest, precision * largest)
        if residual <= enough and not checking:
            checking = True
            continue
        done += 1
        if residual <= enough:
            report[FINISHED] = 1.0
            break
        source, shift = written, 0.0 if in_place else series * total
        checking = not in_place

        if max_sweeps:
            # The policy's rows are copied out, to be read in sequence. links[:n_states] holds where each one ends.
            end = uint64(0)
            successors = links[n_states:]
            for state in range(uint64(n_states)):
                pair = uint64(state * uint64(n_actions) + uint64(policy[state]))
                first, stay = end, 0.0
                for outcome in range(uint64(offsets[pair]), uint64(offsets[pair + uint64(1)])):
                    weight = 0.0 if terminated[outcome] else gamma * probabilities[outcome]
                    if in_place and uint64(next_states[outcome]) == state:
                        stay += weight
                    else:
                        successors[end], weights[end] = next_states[outcome], weight
                        end += uint64(1)
                links[state] = end
                pay[state] = rewards[state, uint64(policy[state])]
                if stay > 0.0:
                    # V = r + stay * V + rest is solved for V, so a state that mostly stays put is no slower.
                    pay[state] /= 1.0 - stay
                    for entry in range(first, end):
                        weights[entry] /= 1.0 - stay
            # A policy that is still changing is not worth evaluating closely.
            goal = max(0.4 * enough, residual * min(0.1, 0.3 * switched / n_states))
            if in_place:
                gauss_seidel(source, pay, links, successors, weights, values, backed_up, changes, goal, max_sweeps)
                continue
            spare = values
            for _ in range(max_sweeps):
                total = moved = 0.0
                first = uint64(0)
                for state in range(uint64(n_states)):
                    value, end = pay[state], uint64(links[state])
                    for entry in range(first, end):
                        value += weights[entry] * (source[successors[entry]] + shift)
                    first = end
                    change = value - source[state] - shift
                    total += change
                    moved = max(moved, abs(change))
                    spare[state] = value
                source, spare, shift = spare, source, series * total
                if moved <= goal:
                    break
        for state in range(uint64(n_states)):
            values[state] = source[state] + shift
    return done


@register_jitable
def gauss_seidel(
    start: Floats,
    pay: Floats,
    ends: Integers,
    successors: Integers,
    weights: Floats,
    values: Floats,
    before: Floats,
    changes: Floats,
    goal: float,
    max_sweeps: int,
) -> None:
    """Move from `start` towards a policy's values, in rounds of one sweep each way, leaving them in `values`."""
    n_states = len(values)
    for state in range(uint64(n_states)):
        values[state] = before[state] = start[state]
        changes[state] = 0.0
    old_square = 0.0
    for sweep in range(max_sweeps):
        for step in range(n_states):
            state = uint64(n_states - 1 - step if sweep & 1 else step)
            value = pay[state]
            for entry in range(uint64(ends[state - uint64(1)] if state else 0), uint64(ends[state])):
                value += weights[entry] * values[successors[entry]]
            values[state] = 0.0 if abs(value) < NEGLIGIBLE else value
        if sweep & 1 == 0:
            continue
        moved = square = overlap = 0.0
        for state in range(uint64(n_states)):
            change = values[state] - before[state]
            moved = max(moved, abs(change))
            square += change * change
            overlap += change * changes[state]
            before[state], changes[state] = values[state], change
        if moved <= goal:
            return
        if square < old_square and overlap > 0.0:
            # Aitken's step: where a round repeats the last one on a smaller scale, the rest is a geometric series.
            ratio = overlap / old_square
            if square - ratio * overlap < 0.01 * (1.0 - ratio) ** 2 * square:
                for state in range(uint64(n_states)):
                    values[state] = before[state] = values[state] + changes[state] * ratio / (1.0 - ratio)
                square = 0.0
        old_square = square


@kernel
def choose(
    q_values: Floats, tie: float, slack: float, values: Floats, policy: Integers, optimal: Flags, offsets: Integers
) -> None:
    """Read off the values, the actions within `tie` of the best, and the first action within `slack` of it."""
    n_states, n_actions = q_values.shape
    for state in range(uint64(n_states)):
        best = -np.inf
        for action in range(uint64(n_actions)):
            best = max(best, q_values[state, action])
        # Far from any reward all actions are within `slack`, and yet the best of them is the one that leads there.
        good_enough = best - min(slack, 1e-9 * abs(best))
        terminal = offsets[state * uint64(n_actions)] == offsets[(state + uint64(1)) * uint64(n_actions)]
        choice = 0
        for step in range(n_actions):
            action = uint64(n_actions - 1 - step)
            q = q_values[state, action]
            choice = n_actions - 1 - step if q >= good_enough else choice
            optimal[state, action] = (q >= best - tie) & (q > -np.inf) & (not terminal)
            if terminal:
                q_values[state, action] = 0.0
        values[state], policy[state] = best, choice
