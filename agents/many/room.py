"""How many results may be asked for."""

from gym_tdmc.limits import max_bytes


def check_room(n_bytes: float, what: str, advice: str) -> None:
    """Refuse results that would be over the memory limit, before any work is done for them."""
    if n_bytes > max_bytes():
        raise MemoryError(
            f"{what} would take {n_bytes / 2**30:,.1f} GiB, and the limit is {max_bytes() / 2**30:g} GiB. {advice} or, "
            "if this machine has the memory, raise the limit with the environment variable TDMC_MAX_GIB."
        )
