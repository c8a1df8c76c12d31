"""NumPy's own samplers, for a `Stream` to draw with.

Compiled code calls the C functions that NumPy exports, and so has the numbers of whichever release is installed.
numba's translations of them depart from NumPy in rare branches, such as a beta with tiny parameters.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Sampler:
    """A method of `np.random.Generator`, to be called as `sampler(stream, *parameters)`. It checks nothing."""

    method: str
    parameters: tuple[type, ...]
    result: type

    def __call__(self, stream: Any, *parameters: Any) -> Any:
        stream.write(bits := np.random.PCG64(0))
        drawn = getattr(np.random.Generator(bits), self.method)(*parameters)
        stream.read(bits)
        return self.result(drawn)


NORMAL = Sampler("normal", (float, float), float)
EXPONENTIAL = Sampler("exponential", (float,), float)
GAMMA = Sampler("gamma", (float, float), float)
BETA = Sampler("beta", (float, float), float)
POISSON = Sampler("poisson", (float,), int)
BINOMIAL = Sampler("binomial", (int, float), int)
GEOMETRIC = Sampler("geometric", (float,), int)
INTEGERS = Sampler("integers", (int, int), int)
