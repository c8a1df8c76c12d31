"""Sending joblib's jobs to a Dask scheduler."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def on_cluster(address: str | None) -> Iterator[None]:
    """Inside, many-seed runs go to the workers of the scheduler at `address`. With None they stay on this machine."""
    if address is None:
        yield
        return
    import joblib

    try:
        from distributed import Client
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "A scheduler needs Dask, which is the extra `dask`. From a clone of gym-tdmc, run: pip install '.[dask]'"
        ) from error
    with Client(address), joblib.parallel_config(backend="dask"):
        yield
