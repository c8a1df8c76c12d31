"""`Declared`: turns a class's attributes into checked constructor keywords."""

from __future__ import annotations

import copy
import difflib
import inspect
from numbers import Number
from typing import Any, ClassVar

import numpy as np

from gym_tdmc.compiler.fields import Field, Table
from gym_tdmc.compiler.struct import Struct
from tdmc_agents.core.reserved import check_names, named_by_users
from tdmc_agents.core.rule import Rule
from tdmc_agents.core.settings import Keyword, Option, Setting, one_of, suggestion
from tdmc_agents.schedules import Linear, Sampled, VisitCount

ALGORITHMS: dict[str, Any] = {}
"""The agent classes that have a name, which is their `--algo`."""

NETWORK_KEYWORDS = (
    *("policy_kwargs", "buffer_size", "batch_size", "learning_starts", "tau", "train_freq", "gradient_steps"),
    *("target_update_interval", "max_grad_norm", "device", "replay_buffer_class", "optimize_memory_usage"),
)


OTHER_NAMES = {
    **dict.fromkeys(("alpha", "lr"), "Use learning_rate."),
    **dict.fromkeys(("epsilon", "eps", "exploration_rate"), "Use exploration=EpsilonGreedy(epsilon)."),
    **dict.fromkeys(("beta", "temperature"), "Use exploration=Softmax(beta), where beta is 1 / temperature."),
    **dict.fromkeys(("discount", "discount_factor"), "Use gamma."),
    **dict.fromkeys(("Q", "q", "q_values", "qtable"), "The table is q_table, and initial_q gives its first values."),
}


def algorithm(name: Any) -> Any:
    """The agent class with a name, or the class itself if given one. "dqn" imports Stable-Baselines3."""
    if name == "dqn":
        from tdmc_agents.sb3.dqn import DQN

        return DQN
    return name if isinstance(name, type) else ALGORITHMS[one_of("The algorithm", name, [*ALGORITHMS, "dqn"])]


def _owns(base: type, key: str) -> bool:
    return key in vars(base) or key in inspect.get_annotations(base)


def _looks_meant(cls: Any, name: str, value: Any) -> bool:
    """Whether a new attribute seems meant to change how the agent learns, though no code of its class reads it."""
    like_a_setting = isinstance(value, Number | np.bool_ | np.ndarray | Linear | VisitCount | Sampled | Struct)
    misspelt = name in OTHER_NAMES or difflib.get_close_matches(name, cls.keywords, 1, 0.8)
    return bool(like_a_setting or misspelt) and name not in named_by_users(cls)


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
        check_names(cls)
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
    def _hint(cls, key: str) -> str:
        if key in NETWORK_KEYWORDS:
            return "It is for neural networks: leave it out."
        return OTHER_NAMES.get(key) or suggestion(key, cls.keywords)

    @classmethod
    def check_keywords(cls, given: dict[str, Any]) -> None:
        for key in given.keys() - cls.keywords.keys():
            raise TypeError(f"{cls.__name__} has no setting {key!r}. {cls._hint(key)}")

    def __setattr__(self, name: str, value: Any) -> None:
        """Refuse what looks like a setting or a table, and would be read by nothing."""
        cls = type(self)
        is_new = not (name.startswith("_") or hasattr(cls, name) or name in vars(self))
        if (is_new and _looks_meant(cls, name, value)) or name == "exploration_rate":
            raise AttributeError(
                f"{cls.__name__} has no setting {name!r}, so this would change nothing. {cls._hint(name)} "
                "For a note of your own, start its name with an underscore."
            )
        object.__setattr__(self, name, value)
        if isinstance(cls._fields.get(name), Table):
            self._table_assigned(name)

    def _table_assigned(self, name: str) -> None:
        """Called after an assignment to a table."""

    def _declare(self, given: dict[str, Any], **sizes: int) -> None:
        """Set every keyword, and make the tables: after the numbers that they need, and before the options."""
        values = {key: given.get(key, keyword.default) for key, keyword in self.keywords.items()}
        options = [key for key, keyword in self.keywords.items() if isinstance(keyword, Option)]
        for key, size in sizes.items():
            setattr(self, key, size)
        for key in [key for key in values if key not in options]:
            setattr(self, key, values[key])
        self.allocate(**sizes)
        for key in options:
            setattr(self, key, values[key])

    @property
    def settings(self) -> dict[str, Any]:
        """The keywords that would make this agent again. A keyword that is one of its tables is left out."""
        values = {key: getattr(self, key) for key in self.keywords}
        tables = [held for held in self._held.values() if isinstance(held, np.ndarray)]
        return {key: value for key, value in values.items() if not any(value is table for table in tables)}
