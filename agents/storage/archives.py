"""Zip files of JSON and arrays, written all or nothing. Reading one runs no code."""

import contextlib
import itertools
import json
import math
import os
import secrets
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.checks import check_size

File = str | os.PathLike[str] | BinaryIO
HEADER = "header.json"
DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    AttributeError,
    EOFError,
    KeyError,
    TypeError,
    ValueError,
    NotImplementedError,
)
Migration = Callable[[dict[str, Any], dict[str, Any]], tuple[dict[str, Any], dict[str, Any]]]
"""Turns the header and the arrays of one version into those of the next."""


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete and on disk."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def unused(path: Path) -> Path:
    """Claim `path` with an empty file or, if there is one already, the first free name of the form `stem_2.suffix`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        claimed = path if number == 1 else path.with_stem(f"{path.stem}_{number}")
        with contextlib.suppress(FileExistsError):
            claimed.touch(exist_ok=False)
            break
    return claimed


def write_archive(target: File, kind: str, version: int, header: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
    text = json.dumps({"format": kind, "version": version, **header}, indent=1)
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(replacing(Path(target))) if isinstance(target, str | os.PathLike) else target
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(HEADER, text)
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)


def read_archive(
    source: File, kind: str, version: int, migrations: Mapping[int, Migration] | None = None
) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """The header and the arrays of a file of this kind, brought up to `version` by the step for each older one."""
    try:
        with zipfile.ZipFile(source) as archive:
            check_size(math.fsum(member.file_size for member in archive.infolist()), f"The contents of {source}")
            header = json.loads(archive.read(HEADER)) if HEADER in archive.namelist() else {}
            ours = isinstance(header, dict) and header.get("format") == kind
            readable = ours and header["version"] <= version
            names = [name for name in archive.namelist() if name.endswith(".npy") and readable]
            arrays = {name[:-4]: np.lib.format.read_array(archive.open(name), allow_pickle=False) for name in names}
        for older in range(header["version"], version) if readable else ():
            header, arrays = (migrations or {})[older](header, arrays)
    except DAMAGE as error:
        raise ValueError(f"{source} is damaged, cut short or not a {kind} file: {error}") from error
    if not ours:
        raise ValueError(f"{source} is a zip file, but not a {kind} file")
    if not readable:
        raise ValueError(
            f"{source} has format version {header['version']}; this release reads up to {version}. Upgrade gym-tdmc."
        )
    return header, arrays
