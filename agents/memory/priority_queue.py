"""`PriorityQueue`: the pairs that are waiting for a backup, most urgent first."""

import numpy as np

from gym_tdmc.compiler.fields import Size, Table, Variable
from gym_tdmc.compiler.struct import Struct


class PriorityQueue(Struct):
    """A binary heap of the items 0 to `capacity - 1`, in which each is at most once."""

    capacity = Size()
    count = Variable(0)
    items = Table("capacity", dtype=np.int32, used="count")
    priorities = Table("capacity", used="count")
    places = Table("capacity", dtype=np.int64, fill=-1)

    def __init__(self, capacity: int) -> None:
        self.allocate(capacity=capacity)

    def relink(self) -> None:
        """Work out `places` from the items."""
        self.places[:] = -1
        self.places[self.items[: self.count]] = np.arange(self.count)
        if np.count_nonzero(self.places >= 0) < self.count:
            raise ValueError("An item is in the queue twice")

    def put(self, place: int, item: int, priority: float) -> None:
        self.items[place], self.priorities[place], self.places[item] = item, priority, place

    def push(self, item: int, priority: float) -> None:
        """Add an item. One that is waiting already keeps the higher of its two priorities."""
        place = self.places[item]
        if place < 0:
            place = self.count
            self.count += 1
        elif priority <= self.priorities[place]:
            return
        while place > 0:
            parent = (place - 1) >> 1
            if self.priorities[parent] >= priority:
                break
            self.put(place, self.items[parent], self.priorities[parent])
            place = parent
        self.put(place, item, priority)

    def pop(self) -> int:
        self.count -= 1
        first, item, priority, place = self.items[0], self.items[self.count], self.priorities[self.count], 0
        while 2 * place + 1 < self.count:
            child = 2 * place + 1
            if child + 1 < self.count and self.priorities[child + 1] > self.priorities[child]:
                child += 1
            if self.priorities[child] <= priority:
                break
            self.put(place, self.items[child], self.priorities[child])
            place = child
        self.put(place, item, priority)
        self.places[first] = -1
        return first
