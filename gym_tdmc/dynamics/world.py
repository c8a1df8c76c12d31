"""`World`: an environment with all its wrappers, as one struct."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np

from gym_tdmc.any_env.attributes import episode_state
from gym_tdmc.any_env.layers import Env, class_name, layers, replaced_method
from gym_tdmc.compiler.fields import Part, Size, Table, Variable
from gym_tdmc.compiler.hints import rarely
from gym_tdmc.compiler.stream import Stream
from gym_tdmc.compiler.struct import Struct
from gym_tdmc.dynamics.acrobot import AcrobotDynamics
from gym_tdmc.dynamics.base import Dynamics, NotCompilableError
from gym_tdmc.dynamics.blackjack import BlackjackDynamics
from gym_tdmc.dynamics.cartpole import CartPoleDynamics
from gym_tdmc.dynamics.models import TABLES
from gym_tdmc.dynamics.mountain_car import MountainCarDynamics
from gym_tdmc.dynamics.recorders import RECORDED, RECORDERS
from gym_tdmc.dynamics.table import TableDynamics
from gym_tdmc.dynamics.two_step import TwoStepDynamics
from gym_tdmc.dynamics.verification import verify
from gym_tdmc.wrappers import Discretize, RewardDevaluation, StartIn

DYNAMICS: dict[str, type[Dynamics]] = {
    **dict.fromkeys(TABLES, TableDynamics),
    "gym_tdmc.envs.two_step.TwoStepEnv": TwoStepDynamics,
    "gymnasium.envs.toy_text.blackjack.BlackjackEnv": BlackjackDynamics,
    "gymnasium.envs.classic_control.acrobot.AcrobotEnv": AcrobotDynamics,
    "gymnasium.envs.classic_control.cartpole.CartPoleEnv": CartPoleDynamics,
    "gymnasium.envs.classic_control.mountain_car.MountainCarEnv": MountainCarDynamics,
}
TimeLimit = gym.wrappers.TimeLimit
SHAPING = (TimeLimit, Discretize, RewardDevaluation, StartIn)
CHECKING = (gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)
NO_LIMIT = 2**62


def footprint(env: Env) -> Any:
    """Something to keep and compare, which changes if anyone steps or resets this one environment."""
    *wrappers, base = layers(env)
    clocks = [wrapper._elapsed_steps for wrapper in wrappers if isinstance(wrapper, TimeLimit)]
    if dynamics := DYNAMICS.get(class_name(base)):
        return dynamics.place_of(base), clocks
    generator = base._np_random
    return generator and repr(generator.bit_generator.state), clocks, episode_state(base)


def _check_stack(env: Env) -> list[Any]:
    """The layers of an environment, if all of them are understood."""
    if not isinstance(env, gym.Env):
        raise NotCompilableError("it is a vector environment with several copies")
    *wrappers, base = stack = layers(env)
    if class_name(base) not in DYNAMICS:
        raise NotCompilableError(f"there are no compiled dynamics for the class {type(base).__name__}")
    if base.render_mode == "human":
        raise NotCompilableError('render_mode="human" draws on every step')
    changer = None
    for wrapper in wrappers:
        name = type(wrapper).__name__
        if class_name(wrapper) in RECORDERS:
            if changer:
                raise NotCompilableError(f"{name} is inside {changer}, so it sees other episodes than the agent does")
            if getattr(wrapper, "info_keywords", ()) or getattr(wrapper, "reset_keywords", ()):
                raise NotCompilableError(f"{name} records keywords, which only real steps have")
            for attribute in RECORDED[class_name(wrapper)]:
                if not hasattr(wrapper, attribute):
                    raise NotCompilableError(f"this release's {name} has no {attribute}, in which to record episodes")
        elif type(wrapper) not in SHAPING + CHECKING:
            raise NotCompilableError(f"the wrapper {name} is not one that is compiled")
        elif isinstance(wrapper, TimeLimit | RewardDevaluation):
            changer = name
    for layer in stack:
        if method := replaced_method(layer):
            raise NotCompilableError(f"{type(layer).__name__}'s {method} has been replaced")
    if type(base.np_random) is not np.random.Generator or type(base.np_random.bit_generator) is not np.random.PCG64:
        raise NotCompilableError("its random generator is not NumPy's default, PCG64")
    return stack


class World(Struct):
    """Reads an environment as it is now, or raises `NotCompilableError` with the reason why it cannot."""

    dynamics = Part[Dynamics]()
    rng = Part[Stream]()
    time_limit = Variable(NO_LIMIT)
    elapsed = Variable(0)
    n_devaluations = Size()
    n_marks = Size()
    marks = Table("n_devaluations", "n_marks", dtype=np.uint8, shared=True)
    """Whether entering each state is the outcome: 0 for no, 1 for yes, 2 for if the episode terminates."""
    worths = Table("n_devaluations", 2, shared=True)
    n_starts = Size()
    starts = Table("n_starts", dtype=np.int64, shared=True)
    turn = Variable(0)

    def __init__(self, env: Env) -> None:
        try:
            self._read(env)
        except (AttributeError, TypeError) as error:
            raise NotCompilableError(f"it is not laid out as its compiled twin expects ({error})") from error
        verify(self.base, type(self.dynamics), World)

    @classmethod
    def unchecked(cls, env: Env) -> World:
        """A world whose twin has yet to be compared with the real environment."""
        world = cls.__new__(cls)
        world._read(env)
        return world

    def _read(self, env: Env) -> None:
        *wrappers, base = _check_stack(env)

        def those(kind: type) -> list[Any]:
            return [wrapper for wrapper in reversed(wrappers) if type(wrapper) is kind]

        grids, starters = those(Discretize), those(StartIn)
        if len(starters) > 1:
            raise NotCompilableError("it has more than one StartIn")
        self.dynamics = DYNAMICS[class_name(base)](base, grids[0] if grids else None)
        self.rng = Stream().read(base.np_random.bit_generator)
        self.limits = those(TimeLimit)
        if self.limits:
            self.time_limit = min(limit._max_episode_steps for limit in self.limits)
            self.elapsed = self.limits[-1]._elapsed_steps or 0

        devaluations = [wrapper for wrapper in those(RewardDevaluation) if wrapper.devalued]
        marks = [np.atleast_1d(2 if d.outcome_states is None else d.outcome_states) for d in devaluations]
        starts = starters[0].states if starters else ()
        self.allocate(n_devaluations=len(marks), n_marks=max(map(len, marks), default=0), n_starts=len(starts))
        self.marks = np.reshape(np.broadcast_arrays(*marks), (self.n_devaluations, self.n_marks))
        self.worths = np.reshape([(d.scale, d.value) for d in devaluations], (self.n_devaluations, 2))
        self.starts, self.turn = starts, starters[0].turn if starters else 0
        self.base, self.starters = base, starters
        self.recorders = [(tell, w) for w in wrappers if (tell := RECORDERS.get(class_name(w)))]

    def as_if_seeded(self) -> World:
        """Forget what a reset with a seed would, for a run that seeds the stream itself."""
        self.turn = 0
        self.dynamics.forget()
        return self

    def write(self) -> None:
        """Leave the environment in the state that stepping it would have."""
        self.dynamics.write(self.base)
        self.rng.write(self.base.np_random.bit_generator)
        for limit in self.limits:
            limit._elapsed_steps = self.elapsed
        for starter in self.starters:
            starter.turn = self.turn

    def reset(self) -> int:
        self.elapsed = 0
        if rarely(self.n_starts > 0):
            state = self.starts[self.turn]
            self.turn = (self.turn + 1) % self.n_starts
            return self.dynamics.place(state)
        return self.dynamics.reset(self.rng)

    def step(self, action: int) -> tuple[int, float, bool, bool]:
        state, reward, terminated = self.dynamics.step(action, self.rng)
        if rarely(self.n_devaluations > 0):
            reward = self.devalued(state, reward, terminated)
        self.elapsed += 1
        return state, reward, terminated, self.elapsed >= self.time_limit

    def devalued(self, state: int, reward: float, terminated: bool) -> float:
        for layer in range(self.n_devaluations):
            mark = self.marks[layer, min(state, self.n_marks - 1)]
            if terminated if mark == 2 else mark == 1:
                reward = self.worths[layer, 0] * reward + self.worths[layer, 1]
        return reward
