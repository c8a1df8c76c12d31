"""`Run`: the one description of what to train."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym

from gym_tdmc.any_env.copying import copy_env, faithful
from gym_tdmc.any_env.layers import Env
from gym_tdmc.making import make_env


@dataclass(frozen=True)
class Run:
    """An agent class, its settings and its environment: everything about a run but the seed and the budget."""

    algo: Any
    source: Any
    """An environment to copy, its spec, or a function that makes one."""
    settings: Mapping[str, Any] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "source": faithful(self.source)}

    def make_env(self) -> Env:
        return copy_env(self.source) if isinstance(self.source, gym.Env) else make_env(self.source)

    def make_agent(self, seed: int, env: Env | None = None) -> Any:
        return self.algo(env or self.make_env(), **copy.copy(self.settings), seed=seed)
