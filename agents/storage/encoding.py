"""Settings as JSON, and back."""

import dataclasses
from typing import Any

import numpy as np

from tdmc_agents.core.exploration import UCB, EpsilonGreedy, Exploration, Softmax
from tdmc_agents.core.schedules import Exponential, Linear, Sampled, VisitCount

KINDS: dict[str, Any] = {
    cls.__name__: cls for cls in (Linear, Exponential, VisitCount, Sampled, EpsilonGreedy, Softmax, UCB)
}
"""The only classes that data can ask for."""


def encode(value: Any) -> Any:
    if isinstance(value, Exploration):
        return {"kind": type(value).__name__, "schedule": encode(value.rate.schedule)}
    if type(value) in KINDS.values():
        return {"kind": type(value).__name__, **encode(dataclasses.asdict(value))}
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return [encode(item) for item in value] if isinstance(value, list | tuple) else value


def decode(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    fields = {key: decode(item) for key, item in value.items()}
    if fields.get("kind") not in KINDS:
        return fields
    kind = KINDS[fields.pop("kind")]
    return kind(fields["schedule"]) if issubclass(kind, Exploration) else kind(**fields)
