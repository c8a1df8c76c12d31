"""`Declared`: turns a class's attributes into checked constructor keywords."""

from __future__ import annotations

import copy
import inspect
from typing import Any, ClassVar

import numpy as np

from gym_tdmc.compiler.fields import Field
from tdmc_agents.core.rule import Rule
from tdmc_agents.core.settings import Keyword, Option, Setting, one_of, suggestion

ALGORITHMS: dict[str, Any] = {}
"""The agent classes that have a name, which is their `--algo`."""

NETWORK_KEYWORDS = (
    *("policy_kwargs", "buffer_size", "batch_size", "learning_starts", "tau", "train_freq", "gradient_steps"),
    *("target_update_interval", "max_grad_norm", "device", "replay_buffer_class", "optimize_memory_usage"),
)


def algorithm(name: Any) -> Any:
    """The agent class with a name, or the class itself if given one. "dqn" imports Stable-Baselines3."""
    if name == "dqn":
        from tdmc_agents.sb3.dqn import DQN

        return DQN
    return name if isinstance(name, type) else ALGORITHMS[one_of("The algorithm", name, [*ALGORITHMS, "dqn"])]


def _owns(base: type, key: str) -> bool:
    return key in vars(base) or key in inspect.get_annotations(base)


class Declared(Rule):
    """A number in the class body is a new setting. Any value under an inherited keyword is its new default."""

    name: ClassVar[str]
    keywords: ClassVar[dict[str, Keyword]] = {}

    def __init_subclass__(cls, name: str | None = None) -> None:
        annotations = inspect.get_annotations(cls)
        for key, value in list(vars(cls).items()):
            declared: Any
            is_number = type(value) in (bool, int, float) and not key.startswith("_")
            is_field = is_number or isinstance(value, Field)
            if is_field and key not in cls.keywords and any(_owns(base, key) for base in cls.__mro__[1:]):
                raise TypeError(
                    f"{cls.__name__} cannot declare {key!r}, which agents already use. Choose another name."
                )
            if isinstance(value, Keyword):
                continue
            if key in cls.keywords:
                declared = copy.copy(cls.keywords[key])
                declared.default = value
            elif is_number:
                declared = Setting(float(value) if annotations.get(key) in (float, "float") else value)
            else:
                continue
            setattr(cls, key, declared)
        super().__init_subclass__()
        keys = dict.fromkeys(key for base in reversed(cls.__mro__) for key in vars(base))
        cls.keywords = {key: member for key in keys if isinstance(member := getattr(cls, key, None), Keyword)}
        kind = inspect.Parameter
        keywords = [kind(key, kind.KEYWORD_ONLY, default=keyword.default) for key, keyword in cls.keywords.items()]
        cls.__signature__ = inspect.Signature([kind("env", kind.POSITIONAL_OR_KEYWORD), *keywords])
        cls.name = name or cls.__name__
        if name is not None:
            ALGORITHMS[name] = cls

    @classmethod
    def check_keywords(cls, given: dict[str, Any]) -> None:
        for key in given.keys() - cls.keywords.keys():
            hint = "It is for neural networks: leave it out." if key in NETWORK_KEYWORDS else None
            hint = {"alpha": "Use learning_rate.", "epsilon": "Use exploration=EpsilonGreedy(epsilon)."}.get(key, hint)
            raise TypeError(f"{cls.__name__} has no setting {key!r}. {hint or suggestion(key, cls.keywords)}")

    def _declare(self, given: dict[str, Any], **sizes: int) -> None:
        """Set every keyword, and make the tables: after the numbers that they need, and before the options."""
        values = {key: given.get(key, keyword.default) for key, keyword in self.keywords.items()}
        options = [key for key, keyword in self.keywords.items() if isinstance(keyword, Option)]
        for key in [key for key in values if key not in options]:
            setattr(self, key, values[key])
        self.allocate(**sizes)
        for key in options:
            setattr(self, key, values[key])

    @property
    def settings(self) -> dict[str, Any]:
        """The keywords that would make this agent again. An array, such as a policy, counts as a table instead."""
        values = {key: getattr(self, key) for key in self.keywords}
        return {key: value for key, value in values.items() if not isinstance(value, np.ndarray)}
