"""`ActionValues`: a solution's `q_values`, which is indexed as an array and called as an agent's is."""

from typing import Any

import numpy as np

from tdmc_agents.planning.numerics import Floats
from tdmc_agents.readout.coordinates import Coordinates


class ActionValues(np.ndarray[Any, Any]):
    """`q_values[state, action]` goes by numbers, and `q_values(obs)` gives the row of an observation or a name.

    Whatever is worked out from it is a plain array, whose rows need not be those of states.
    """

    _coordinates: Coordinates

    def __new__(cls, table: Floats, coordinates: Coordinates) -> "ActionValues":
        values = np.asarray(table).view(cls)
        values._coordinates = coordinates
        return values

    def __call__(self, obs: Any) -> Floats:
        return np.array(self[self._coordinates.states(obs)])

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("_") and name not in ("__reduce_ex__", "__deepcopy__"):
            return super().__getattribute__(name)
        return getattr(np.asarray(self), name)

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[key]

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    def __repr__(self) -> str:
        return repr(np.asarray(self))
