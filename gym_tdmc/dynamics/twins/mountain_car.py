"""A car in a valley (Moore 1990), with the order of operations of MountainCar-v0."""

import math
from typing import Any

from gym_tdmc.compiler.fields import Variable
from gym_tdmc.compiler.stream import Stream
from gym_tdmc.dynamics.base import Constant
from gym_tdmc.dynamics.twins.physics import Physics


class MountainCarDynamics(Physics):
    coordinates = ("position", "speed")
    min_position = max_position = max_speed = goal_position = goal_velocity = force = gravity = Constant(0.0)
    position = speed = Variable(0.0)

    @staticmethod
    def vary(env: Any) -> None:
        env.force, env.goal_velocity = 0.02, 0.01  # strong enough to reach the wall, the top speed and the goal

    def reset(self, rng: Stream) -> tuple[float, ...]:
        self.position, self.speed = rng.uniform(-0.6, -0.4), 0.0
        return self.position, self.speed

    def step(self, action: int, rng: Stream) -> tuple[tuple[float, ...], float, bool]:
        pull = (action - 1) * self.force - math.cos(3 * self.position) * self.gravity
        self.speed = min(max(self.speed + pull, -self.max_speed), self.max_speed)
        self.position = min(max(self.position + self.speed, self.min_position), self.max_position)
        if self.position == self.min_position and self.speed < 0:
            self.speed = 0.0
        return (
            (self.position, self.speed),
            -1.0,
            self.position >= self.goal_position and self.speed >= self.goal_velocity,
        )
