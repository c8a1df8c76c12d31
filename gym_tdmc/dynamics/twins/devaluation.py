"""`RewardDevaluation`, compiled."""

from gym_tdmc.compiler.fields import Size, Table
from gym_tdmc.compiler.hints import rarely
from gym_tdmc.dynamics.base import Constant, WrapperTwin
from gym_tdmc.wrappers import RewardDevaluation


class Devaluation(WrapperTwin):
    """Without a wrapper it changes nothing."""

    devalued = Constant(False)
    scale = value = Constant(0.0)
    n_marks = Size()
    marks = Table("n_marks", dtype=bool, shared=True)
    """Whether entering each state is the outcome. With none, terminating is."""

    def __init__(self, wrapper: RewardDevaluation | None = None) -> None:
        marks = () if wrapper is None or wrapper.outcome_states is None else wrapper.outcome_states
        self.n_marks, self.marks = len(marks), marks
        if wrapper is not None:
            self.devalued, self.scale, self.value = wrapper.devalued, wrapper.scale, wrapper.value

    def write(self, wrapper: RewardDevaluation) -> None:
        pass

    def step(self, action: int, state: int, reward: float, terminated: bool) -> tuple[float, bool]:
        if rarely(self.devalued):
            reward = self.worth(state, reward, terminated)
        return reward, terminated

    def worth(self, state: int, reward: float, terminated: bool) -> float:
        outcome = self.marks[state] if self.n_marks else terminated
        return self.scale * reward + self.value if outcome else reward
