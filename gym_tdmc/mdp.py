"""`TabularMDP`: the one sparse model that environments, compiled dynamics and planners share."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False, repr=False)
class TabularMDP:
    """A finite Markov decision process, as a list of outcomes for each (state, action) pair.

    The outcomes of pair `k = state * n_actions + action` are entries `offsets[k]` to `offsets[k + 1]` of
    `next_states`, `probabilities`, `rewards` and `terminated`, in the order in which they are sampled.
    A pair with no outcomes is an action that the state does not offer, and a state that offers none is terminal.
    A model never changes: `dataclasses.replace` makes an altered one.
    """

    n_states: int
    n_actions: int
    offsets: NDArray[np.int64]
    next_states: NDArray[np.int32]
    probabilities: NDArray[np.float64]
    rewards: NDArray[np.float64]
    terminated: NDArray[np.bool_]
    start: NDArray[np.float64]
    """The probability that an episode starts in each state."""
    state_names: tuple[str, ...] | None = None
    action_names: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        dtypes = {
            "offsets": np.int64,
            "next_states": np.int32,
            "probabilities": np.float64,
            "rewards": np.float64,
            "terminated": np.bool_,
            "start": np.float64,
        }
        for name, dtype in dtypes.items():
            array = np.array(getattr(self, name), dtype=dtype)
            array.flags.writeable = False
            object.__setattr__(self, name, array)

    @classmethod
    def from_env(cls, env: gym.Env[Any, Any] | str) -> TabularMDP:
        """The model of an environment as it is now, seen through its wrappers."""
        from gym_tdmc.models import model_of

        return model_of(env)

    @cached_property
    def available(self) -> NDArray[np.bool_]:
        """Which actions each state offers, with shape (n_states, n_actions)."""
        return (np.diff(self.offsets) > 0).reshape(self.n_states, self.n_actions)

    def with_rewards(self, rewards: NDArray[np.float64]) -> TabularMDP:
        """The same transitions with another reward for each outcome."""
        return replace(self, rewards=rewards)
