"""`Covariate`: a number that a rule reads from each row of recorded choices."""

from gym_tdmc.compiler.fields import Variable


class Covariate(Variable[float]):
    """Holds the value of the data's column of the same name in the current trial. In an environment it is `default`."""

    def __init__(self, default: float = 0.0) -> None:
        super().__init__(float(default), saved=False)
