"""`Model`: the transitions and rewards that an agent has met."""

from typing import Any

import numpy as np

from gym_tdmc.compiler.fields import Size, Table, Variable
from gym_tdmc.compiler.struct import Struct


class Model(Struct):
    """One entry for each (state, action, next state, terminated) that has occurred, with its weight and mean reward.

    Each visit to a pair first multiplies its entries' weights by 1 - forgetting, and then adds 1 to the one that
    occurred. An entry's probability is its share of the pair's weight. With no forgetting, that is counting.
    """

    n_states = n_actions = n_pairs = capacity = Size()
    count = n_tried = Variable(0)
    states = actions = next_states = Table("capacity", dtype=np.uint32, used="count")
    terminated = Table("capacity", dtype=np.bool_, used="count")
    weights = rewards = Table("capacity", used="count")
    totals = Table("n_states", "n_actions")
    tried = Table("n_pairs", dtype=np.int32, used="n_tried")
    """The first entry of each pair that has one."""

    # Two sets of linked lists, which -1 ends: the entries out of each pair, and the entries into each state.
    first_out = Table("n_states", "n_actions", dtype=np.int32, fill=-1)
    first_in = Table("n_states", dtype=np.int32, fill=-1)
    next_out = next_in = Table("capacity", dtype=np.int32, used="count")

    def __init__(self, n_states: int, n_actions: int, capacity: int | None) -> None:
        n_pairs = n_states * n_actions
        capacity = min(2 * n_pairs * n_states, capacity or max(8 * n_pairs, 200_000))
        self.allocate(n_states=n_states, n_actions=n_actions, n_pairs=n_pairs, capacity=capacity)

    def add(self, state: int, action: int, next_state: int, terminated: bool) -> int:
        entry = self.count
        if entry == self.capacity:
            raise MemoryError("The learned model is full. Raise agent.model_size, and then resume().")
        if self.first_out[state, action] < 0:
            self.tried[self.n_tried] = entry
            self.n_tried += 1
        self.states[entry], self.actions[entry] = state, action
        self.next_states[entry], self.terminated[entry] = next_state, terminated
        self.weights[entry] = self.rewards[entry] = 0.0
        self.next_out[entry], self.first_out[state, action] = self.first_out[state, action], entry
        self.next_in[entry], self.first_in[next_state] = self.first_in[next_state], entry
        self.count += 1
        return entry

    def count_in(self, state: int, action: int, next_state: int, terminated: bool, forgetting: float) -> int:
        """Count a transition, and return its entry."""
        match, entry = -1, self.first_out[state, action]
        while entry >= 0:
            self.weights[entry] *= 1 - forgetting
            if self.next_states[entry] == next_state and self.terminated[entry] == terminated:
                match = entry
            entry = self.next_out[entry]
        self.totals[state, action] *= 1 - forgetting
        if match < 0:
            match = self.add(state, action, next_state, terminated)
        self.totals[state, action] += 1
        self.weights[match] += 1
        return match

    def sample(self, state: int, action: int, draw: float) -> int:
        """The entry that a draw from [0, 1) picks among those of a pair that has been tried."""
        entry, left = self.first_out[state, action], draw * self.totals[state, action]
        while left >= self.weights[entry] and self.next_out[entry] >= 0:
            left -= self.weights[entry]
            entry = self.next_out[entry]
        return entry

    def revise(self, change: Any) -> None:
        for entry in range(self.count):
            if change.applies(self.next_states[entry], self.terminated[entry]):
                self.rewards[entry] = change.worth(self.rewards[entry])
