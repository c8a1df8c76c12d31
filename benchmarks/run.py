"""Prints the tables of docs/speed.md: `python benchmarks/run.py [SECTION ...]`. It installs nothing.

Peers that are missing are left out. `pip install --group peers` adds them.
"""

import argparse
import contextlib
import importlib.metadata
import os
import platform

import llvmlite.binding
import survey
import targets
from timing import Row

PACKAGES = ("gym-tdmc", "gymnasium", "numba", "numpy", "jax", "mdplib", "mdpsolver", "quantecon", "table-rl")


def show(row: Row, heading: bool = False) -> None:
    print("\n" * heading + f"| {' | '.join(row)} |" + ("\n|" + " --- |" * len(row)) * heading, flush=True)


def main() -> None:
    known = [*targets.SECTIONS, *survey.SECTIONS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(known)}; by default all")
    chosen = parser.parse_args().sections or known
    if unknown := set(chosen) - set(known):
        parser.error(f"there is no section {min(unknown)!r}")
    versions = [f"Python {platform.python_version()}"]
    for package in PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions.append(f"{package} {importlib.metadata.version(package)}")
    processor = f"{platform.machine()} ({llvmlite.binding.get_host_cpu_name()})"
    print(f"{platform.system()} on {processor}, {os.cpu_count()} cores. {', '.join(versions)}.")
    if targeted := [name for name in chosen if name in targets.SECTIONS]:
        show(("Path", "Ours", "Against", "Ratio", "Target"), heading=True)
    for name in targeted:
        for row in targets.SECTIONS[name]():
            show(row)
    for name in (name for name in chosen if name in survey.SECTIONS):
        for index, row in enumerate(survey.SECTIONS[name]()):
            show(row, heading=index == 0)


if __name__ == "__main__":
    main()
