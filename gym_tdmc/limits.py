"""How large a table or a model may be."""

import os

DEFAULT_MAX_GIB = 4.0


def max_bytes() -> float:
    return float(os.environ.get("TDMC_MAX_GIB", DEFAULT_MAX_GIB)) * 2**30


def check_size(n_bytes: float, what: str, advice: str = "Use fewer states or actions") -> None:
    """Refuse `what` before it is allocated, if it is over the limit that `TDMC_MAX_GIB` sets."""
    if n_bytes > max_bytes():
        raise MemoryError(
            f"{what} would take {n_bytes / 2**30:,.1f} GiB, and the limit is {max_bytes() / 2**30:g} GiB. {advice} or, "
            "if this machine has the memory, raise the limit with the environment variable TDMC_MAX_GIB."
        )
