"""A pole on a cart (Barto, Sutton and Anderson 1983), with the order of operations of CartPole-v1."""

import math
from typing import Any

from gym_tdmc.compiler.fields import Variable
from gym_tdmc.compiler.hints import rarely
from gym_tdmc.compiler.stream import Stream
from gym_tdmc.dynamics.base import Constant
from gym_tdmc.dynamics.twins.physics import Physics


class CartPoleDynamics(Physics):
    coordinates = ("position", "speed", "angle", "spin")
    gravity = masspole = total_mass = length = polemass_length = force_mag = tau = Constant(0.0)
    x_threshold = theta_threshold_radians = Constant(0.0)
    position = speed = angle = spin = Variable(0.0)
    explicit = Variable(True, specialize=True, saved=False)
    punishes = Variable(False, saved=False)
    steps_fallen = Variable(-1)

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.explicit, self.punishes = env.kinematics_integrator == "euler", env._sutton_barto_reward
        self.steps_fallen = -1 if env.steps_beyond_terminated is None else env.steps_beyond_terminated

    @staticmethod
    def vary(env: Any) -> None:
        env.kinematics_integrator, env._sutton_barto_reward, env.x_threshold = "semi-implicit", True, 0.12

    def write(self, env: Any) -> None:
        super().write(env)
        env.steps_beyond_terminated = None if self.steps_fallen < 0 else self.steps_fallen

    def observation(self) -> tuple[float, ...]:
        return self.position, self.speed, self.angle, self.spin

    def reset(self, rng: Stream) -> tuple[float, ...]:
        self.position, self.speed = rng.uniform(-0.05, 0.05), rng.uniform(-0.05, 0.05)
        self.angle, self.spin = rng.uniform(-0.05, 0.05), rng.uniform(-0.05, 0.05)
        self.steps_fallen = -1
        return self.observation()

    def accelerations(self, force: float, cos: float, sin: float) -> tuple[float, float]:
        mass = self.total_mass
        push = (force + self.polemass_length * (self.spin * self.spin) * sin) / mass
        inertia = self.length * (4.0 / 3.0 - self.masspole * (cos * cos) / mass)
        spin_change = (self.gravity * sin - cos * push) / inertia
        return push - self.polemass_length * spin_change * cos / mass, spin_change

    def step(self, action: int, rng: Stream) -> tuple[tuple[float, ...], float, bool]:
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        # Working out both pushes lets the processor do the slow divisions while the action is still being chosen.
        both = self.accelerations(-self.force_mag, cos, sin), self.accelerations(self.force_mag, cos, sin)
        speed_change, spin_change = both[action & 1]
        speed, spin = self.speed + self.tau * speed_change, self.spin + self.tau * spin_change
        if not self.explicit:
            self.speed, self.spin = speed, spin
        self.position += self.tau * self.speed
        self.angle += self.tau * self.spin
        self.speed, self.spin = speed, spin

        fallen = abs(self.position) > self.x_threshold or abs(self.angle) > self.theta_threshold_radians
        reward = 0.0 if self.punishes else 1.0
        if rarely(fallen):
            self.steps_fallen += 1
            reward = -1.0 if self.punishes else 0.0 if self.steps_fallen else 1.0
        return self.observation(), reward, fallen
