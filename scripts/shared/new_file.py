"""`NewFile`: an option that names a file to write."""

import os
from pathlib import Path
from typing import Any

import click


class NewFile(click.ParamType):
    """A path with one of these suffixes at which there is nothing yet, checked before any work is done."""

    name = "FILE"

    def __init__(self, *suffixes: str) -> None:
        self.suffixes = suffixes

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        path = Path(value)
        if path.suffix.lower() not in self.suffixes:
            self.fail(f"{path} must end in {' or '.join(self.suffixes)}", param, ctx)
        if path.exists() or path.is_symlink():
            self.fail(f"{path} exists already. Choose another name, or delete it.", param, ctx)
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            self.fail(f"{folder} is not a folder that can be written to. Choose another place.", param, ctx)
        return path
