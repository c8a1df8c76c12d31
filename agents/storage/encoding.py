"""Settings as JSON, and back."""

import dataclasses
from typing import Any

import numpy as np

from tdmc_agents.core.exploration import Exploration, explorations
from tdmc_agents.core.schedules import Exponential, Linear, Sampled, VisitCount

SCHEDULES = {"Linear": Linear, "Exponential": Exponential, "VisitCount": VisitCount, "Sampled": Sampled}


def kinds() -> dict[str, Any]:
    """The only classes that data can ask for."""
    return SCHEDULES | explorations


def encode(value: Any) -> Any:
    if isinstance(value, Exploration):
        return {"kind": type(value).__name__, "schedule": encode(value.rate.schedule), **value.numbers}
    if type(value) in SCHEDULES.values():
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
    if (kind := kinds().get(str(fields.get("kind")))) is None:
        if "kind" in fields and "schedule" in fields:
            raise ValueError(f"The exploration {fields['kind']} is not defined. Import the module that has it first.")
        return fields
    del fields["kind"]
    return kind(fields.pop("schedule"), **fields) if issubclass(kind, Exploration) else kind(**fields)
