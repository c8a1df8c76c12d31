"""`TabularEnv`: any `TabularMDP` as a Gymnasium environment."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_tdmc.any_env.layers import repeats_info
from gym_tdmc.envs.editable import EditableP
from gym_tdmc.envs.rendering import Picture, describe
from gym_tdmc.envs.sampler import Sampler
from gym_tdmc.mdp.columns import Start, start_distribution, state_index
from gym_tdmc.mdp.model import TabularMDP
from gym_tdmc.mdp.toy_text import Transitions
from gym_tdmc.spaces import unseeded

Factory = TypeVar("Factory", bound=Callable[..., "TabularEnv"])


class _MaskMethod:
    """sb3-contrib's `action_masks()`. Like `info["action_mask"]`, it is there only if the model has masks."""

    def __get__(self, env: TabularEnv | None, owner: type | None = None) -> Any:
        if env is None:
            return self
        env._took_edits(env.s)
        if env._sampler.contrib_masks is None:
            raise AttributeError("This environment has no action_masks(), as its model has no masks that it can give")
        return env._action_masks


class TabularEnv(gym.Env[Any, Any]):
    """An environment that samples a model, given as a `TabularMDP` or as the path of a CSV.

    `reset` and `step` each draw one uniform number from `np_random`, as the toy-text environments do;
    `reset(options={"state": s})` draws none. Observations and actions are elements of the model's spaces.
    `P`, `lastaction` and the current state `s` go by their numbers.
    `info` has `"prob"`, and `"action_mask"` if some state offers only some of the actions. Then there is also
    a method `action_masks()`, for sb3-contrib.
    """

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 4}  # noqa: RUF012
    action_masks = _MaskMethod()

    def __init__(self, mdp: TabularMDP | str | os.PathLike[str], render_mode: str | None = None) -> None:
        if render_mode is not None and render_mode not in self.metadata["render_modes"]:
            raise ValueError(f"render_mode is {render_mode!r}. Use 'ansi', 'rgb_array' or None.")
        if isinstance(mdp, str | os.PathLike):
            mdp = TabularMDP.from_csv(mdp)
        self._sampler = Sampler(_checked_model(mdp))
        self._editable: EditableP | None = None
        self._picture: Picture | None = None
        self._n_states, self._n_actions = mdp.n_states, mdp.n_actions
        self.observation_space = unseeded(mdp.state_indexer.space)
        self.action_space = unseeded(mdp.action_indexer.space)
        self.render_mode = render_mode
        self.s = self._sampler.start(0.0)
        self.lastaction: int | None = None

    @property
    def mdp(self) -> TabularMDP:
        """The current model, with any edits to `P`. It stays the same object until something changes."""
        if self._editable is not None and self._editable.edited():
            self._sampler = Sampler(self._editable.apply_to(self._sampler.mdp))
        return self._sampler.mdp

    @mdp.setter
    def mdp(self, mdp: TabularMDP) -> None:
        if (_checked_model(mdp).n_states, mdp.n_actions) != (self._n_states, self._n_actions):
            raise ValueError(
                f"{mdp} does not fit an environment of {self._n_states} states and {self._n_actions} actions. "
                "Make a new TabularEnv for it."
            )
        old = self._sampler.mdp
        if mdp.state_space is None and mdp.action_space is None and not mdp.has_spaces_of(old):
            mdp = replace(mdp, state_space=old.state_space, action_space=old.action_space)
        if not mdp.has_spaces_of(old):
            raise ValueError(
                f"{mdp} has other spaces than the environment's {self.observation_space} and {self.action_space}. "
                "Make a new TabularEnv for it."
            )
        self._sampler, self._editable = Sampler(_checked_model(mdp)), None

    @property
    def P(self) -> Transitions:
        """`P[s][a]` lists (probability, next state, reward, terminated) for every pair. Edits take effect at once."""
        return self._editable_P().P

    @P.setter
    def P(self, P: Transitions) -> None:
        self._editable_P().P = P

    @property
    def initial_state_distrib(self) -> NDArray[np.float64]:
        """The probability of starting in each state. Assign a distribution, or a state, to change it."""
        return self._sampler.mdp.start

    @initial_state_distrib.setter
    def initial_state_distrib(self, start: Start) -> None:
        mdp = self.mdp
        self._sampler = Sampler(replace(mdp, start=start_distribution(start, mdp.n_states, mdp.state_names)))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if options is not None and "state" in options:
            state = self._state_number(options["state"])
        else:
            state = self._sampler.start(self.np_random.random())
        self._took_edits(state)
        mdp = self._sampler.mdp
        if mdp.terminal[state]:
            raise ValueError(f"An episode cannot start in state {mdp.state_label(state)}, which offers no action.")
        self.s, self.lastaction = state, None
        return self._sampler.observation(state), self._info(1.0)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        try:
            index = self._sampler.action_number(action)
        except (TypeError, ValueError):
            index = -1
        if not 0 <= index < self._n_actions:
            plain = self._sampler.mdp.action_indexer.is_plain
            wanted = f"a whole number from 0 to {self._n_actions - 1}" if plain else f"one of {self.action_space}"
            raise ValueError(f"There is no action {action!r}. Give {wanted}.")
        state = self.s
        if type(state) is not int or not 0 <= state < self._n_states:
            state = state_index(state, self._n_states)
        pair, uniform = state * self._n_actions + index, self.np_random.random()
        outcome = self._sampler.outcome(pair, uniform)
        # Only the state that is left and the state that is entered bear on a step, so only they are compared.
        if self._editable is not None and (self._took_edits(state) or self._took_edits(outcome[1])):
            outcome = self._sampler.outcome(pair, uniform)
        probability, self.s, reward, terminated = outcome
        self.lastaction = index
        return self._sampler.observation(self.s), reward, terminated, False, self._info(probability)

    def render(self) -> Any:
        if self.render_mode is None:
            gym.logger.warn("Nothing is rendered without a render_mode. Pass render_mode='ansi' or 'rgb_array'.")
            return None
        mdp = self.mdp
        if self.render_mode == "ansi":
            return describe(mdp, self.s, self.lastaction)
        if self._picture is None or self._picture.mdp is not mdp:
            self._picture = Picture(mdp)
        return self._picture.frame(self.s)

    @repeats_info
    def _action_masks(self) -> NDArray[np.bool_]:
        self._took_edits(self.s)
        masks = self._sampler.contrib_masks
        return np.ones(sum(self._sampler.mdp.action_indexer.shape), bool) if masks is None else masks[self.s].copy()

    def _state_number(self, state: Any) -> int:
        """A whole number is the state's number, whatever the space. A name and any other observation serve too."""
        mdp = self._sampler.mdp
        if isinstance(state, tuple | list | dict | np.ndarray) and mdp.state_space is not None:
            return mdp.state_indexer.index(state)
        return state_index(state, self._n_states, mdp.state_names)

    def _editable_P(self) -> EditableP:
        if self._editable is None:
            self._editable = EditableP(self._sampler.mdp)
        return self._editable

    def _took_edits(self, state: int) -> bool:
        """Bring the model up to date if `P[state]` was edited, and say whether it changed."""
        before = self._sampler.mdp
        return self._editable is not None and self._editable.edited_at(state) and self.mdp is not before

    def _info(self, probability: float) -> dict[str, Any]:
        masks = self._sampler.masks
        return {"prob": probability} if masks is None else {"prob": probability, "action_mask": masks[self.s].copy()}


def entry_point(*passes_on_to: Callable[..., Any]) -> Callable[[Factory], Factory]:
    """Mark a function that makes a `TabularEnv`, with the functions that its `**keywords` go to.

    `gym.make` can then add the render modes "human" and "..._list", and `make_env` can check the keywords.
    """

    def mark(factory: Factory) -> Factory:
        vars(factory).update(metadata=TabularEnv.metadata, passes_on_to=passes_on_to)
        return factory

    return mark


def masks_of(env: TabularEnv) -> NDArray[np.bool_]:
    mdp = env.mdp
    return mdp.available | mdp.terminal[:, None] if mdp.has_masks else np.ones((1, 1), bool)


def settings_of(env: TabularEnv, found: dict[str, Any]) -> dict[str, Any]:
    """The private attributes all follow from the model."""
    return {name: value for name, value in found.items() if not name.startswith("_")} | {"mdp": env.mdp}


def _checked_model(mdp: Any) -> TabularMDP:
    if not isinstance(mdp, TabularMDP):
        raise TypeError(f"Expected a TabularMDP, not a {type(mdp).__name__}. See TabularMDP.from_arrays and from_P.")
    return replace(mdp, seen_as=()) if mdp.seen_as else mdp
