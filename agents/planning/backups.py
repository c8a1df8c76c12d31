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

# The entries of the array that `summarize` fills: gamma times the largest and the mean chance of going on; the most
# outcomes of a pair; the most reward that cancels in an expectation; how far away successors are numbered; the most
# outcomes of a policy; and a lower bound on the optimal values.
MODULUS, MEAN_MODULUS, WIDEST, CANCELLED, MEAN_JUMP, POLICY_SIZE, FLOOR = range(7)
# The entries of the array that `iterate` reports in. Another thread may set the last, to stop it.
RESIDUAL, LARGEST, FINISHED, ABANDONED = range(4)


@kernel
def summarize(
    offsets: Integers,
    next_states: Integers,
    probabilities: Floats,
    terminated: Flags,
    outcome_rewards: Floats,
    gamma: float,
    rewards: Floats,
    leaders: Floats,
    spans: Integers,
    summary: Floats,
) -> None:
    """Measure a model, and fill `rewards` with each pair's expected reward, or -inf where it is not offered.

    `leaders` gets each state's best reward, and `spans[:, 0]` its place in arrays that can hold any policy's rows.
    """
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
            for outcome in range(uint64(first), uint64(last)):
                part = probabilities[outcome] * outcome_rewards[outcome]
                reward += part
                size += abs(part)
                mass += 0.0 if terminated[outcome] else probabilities[outcome]
            if last > first:
                offered += 1
                total_mass += mass
                jumps += abs(next_states[first] - state) + abs(next_states[last - 1] - state)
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
        leaders[state], spans[state, 0] = best, policy_size
        policy_size += longest
    summary[MODULUS] = gamma * most_mass
    summary[MEAN_MODULUS] = gamma * total_mass / offered
    summary[WIDEST] = widest
    summary[CANCELLED] = cancelled
    summary[MEAN_JUMP] = jumps / (2 * offered)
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
    spans: Integers,
    successors: Integers,
    weights: Floats,
    in_place: bool,
    mean_modulus: float,
    max_sweeps: int,
    screen: bool,
    target: float,
    precision: float,
    limit: int,
    report: Floats,
) -> int:
    """Improve the values in `vectors[0]` until a backup moves none by over `target`. Returns the iterations.

    An iteration is a greedy backup, then up to `max_sweeps` sweeps that evaluate its policy. With `in_place`, both
    are Gauss-Seidel and alternate in direction, so that one carries news across a whole grid or chain. Otherwise
    they are simultaneous. A `mean_modulus` of 0 turns off extrapolation, and `screen` lets backups skip actions that
    were far behind when last seen. None of this can spoil the answer, because a finished run ends on a plain backup
    of every action, which it leaves in `q_values`.
    """
    n_states, n_actions = rewards.shape
    values, backed_up, pay, leaders = vectors[0], vectors[1], vectors[2], vectors[3]
    series = mean_modulus / (1.0 - mean_modulus) / n_states
    # Until a full backup, actions are screened by their rewards, whose maxima `summarize` left in `leaders`.
    last_seen, margin = rewards, 0.0
    # Whether the next backup is a plain one, which the error bound can rest on.
    checking = not (in_place or screen)
    done = 0
    report[FINISHED] = 0.0
    while done < limit and report[ABANDONED] == 0.0:
        backwards = in_place and not checking and done & 1 == 0
        written = values if in_place and not checking else backed_up
        screening = screen and not checking
        largest = total = 0.0
        low, high = np.inf, -np.inf
        switched = 0
        for step in range(n_states):
            state = uint64(n_states - 1 - step if backwards else step)
            row = state * uint64(n_actions)
            best, choice = -np.inf, uint64(0)
            for action in range(uint64(n_actions)):
                if screening and last_seen[state, action] < leaders[state] - margin:
                    continue
                future = 0.0
                for outcome in range(uint64(offsets[row + action]), uint64(offsets[row + action + uint64(1)])):
                    chance = 0.0 if terminated[outcome] else probabilities[outcome]
                    future += chance * values[np.uint32(next_states[outcome])]
                q = rewards[state, action] + gamma * future
                if checking:
                    q_values[state, action] = q
                choice = action if q > best else choice
                best = max(best, q)
            change = best - values[state]
            total += change
            low, high, largest = min(low, change), max(high, change), max(largest, abs(best))
            written[state] = 0.0 if abs(best) < NEGLIGIBLE else best
            if checking:
                leaders[state] = best
            if max_sweeps == 0 or (done and choice == uint64(policy[state])):
                continue

            # The policy's rows are kept in a compact copy, for the sweeps to read in sequence.
            switched += 1
            policy[state], pair = choice, row + choice
            first = end = uint64(spans[state, 0])
            stay = 0.0
            for outcome in range(uint64(offsets[pair]), uint64(offsets[pair + uint64(1)])):
                weight = 0.0 if terminated[outcome] else gamma * probabilities[outcome]
                if in_place and uint64(next_states[outcome]) == state:
                    stay += weight
                else:
                    successors[end], weights[end] = next_states[outcome], weight
                    end += uint64(1)
            spans[state, 1], pay[state] = end, rewards[state, choice]
            if stay > 0.0:
                # V = r + stay * V + rest is solved for V, so a state that mostly stays put is no slower.
                pay[state] /= 1.0 - stay
                for entry in range(first, end):
                    weights[entry] /= 1.0 - stay

        if not abs(total) < np.inf:
            # min and max pass over a nan, so only the sum shows that a value has overflowed.
            report[RESIDUAL] = np.inf
            return done + 1
        residual = max(high, -low)
        report[RESIDUAL], report[LARGEST] = residual, largest
        enough = max(target - precision * largest, precision * largest)
        if not residual > enough:
            if not checking:
                checking = True
                continue
            report[FINISHED] = 1.0
            return done + 1
        if checking:
            last_seen = q_values
        if checking or done == 0:
            margin = high - low
        done += 1

        # A policy that is still changing is not worth evaluating closely.
        goal = max(0.5 * enough, residual * min(0.1, 2 * switched / n_states))
        if in_place:
            for state in range(uint64(n_states if checking else 0)):
                values[state] = backed_up[state]
            sweep_in_place(vectors, spans, successors, weights, series > 0.0, goal, max_sweeps)
        else:
            sweep_together(vectors, spans, successors, weights, series, total, goal, max_sweeps)
        checking = not in_place and (not screen or goal < enough)
    return done


@register_jitable
def sweep_together(
    vectors: Floats,
    spans: Integers,
    successors: Integers,
    weights: Floats,
    series: float,
    total: float,
    goal: float,
    max_sweeps: int,
) -> None:
    """Move from `vectors[1]`, whose backup added `total`, towards a policy's values. They end in `vectors[0]`.

    On a model that mixes quickly, the error is soon the same in all states and shrinks geometrically. The sum of that
    series is added at once, as a shift. Where states differ in their chance of ending, a shift can overshoot by more
    each time, so the caller has to watch the residual.
    """
    spare, source, pay = vectors[0], vectors[1], vectors[2]
    shift = series * total
    for _ in range(max_sweeps):
        total = moved = 0.0
        for state in range(uint64(len(pay))):
            value = pay[state]
            for entry in range(uint64(spans[state, 0]), uint64(spans[state, 1])):
                value += weights[entry] * (source[successors[entry]] + shift)
            change = value - source[state] - shift
            total += change
            moved = max(moved, abs(change))
            spare[state] = value
        source, spare, shift = spare, source, series * total
        if moved <= goal:
            break
    for state in range(uint64(len(pay))):
        vectors[0, state] = source[state] + shift


@register_jitable
def sweep_in_place(
    vectors: Floats,
    spans: Integers,
    successors: Integers,
    weights: Floats,
    extrapolate: bool,
    goal: float,
    max_sweeps: int,
) -> None:
    """Move `vectors[0]` towards a policy's values, in rounds of one Gauss-Seidel sweep each way."""
    values, before, pay, changes = vectors[0], vectors[1], vectors[2], vectors[4]
    n_states = len(values)
    for state in range(uint64(n_states)):
        before[state] = values[state]
    old_square = 0.0
    for sweep in range(max_sweeps):
        for step in range(n_states):
            state = uint64(n_states - 1 - step if sweep & 1 else step)
            value = pay[state]
            for entry in range(uint64(spans[state, 0]), uint64(spans[state, 1])):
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
        # Aitken's step: where a round repeats the last one on a smaller scale, the rest is a geometric series.
        if extrapolate and square < old_square and overlap > 0.0:
            ratio = overlap / old_square
            if square - ratio * overlap < 0.1 * (1.0 - ratio) * square:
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
