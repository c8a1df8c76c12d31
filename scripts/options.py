"""What the commands share: their common options, their errors and their output folders."""

import re
import sys
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click
import gymnasium as gym

from gym_tdmc.compiler.fields import checked_number
from tdmc_agents.core.logger import run_folder
from tdmc_agents.core.parsing import parse

USERS_ERRORS = (ValueError, TypeError, OSError, MemoryError, FloatingPointError, ModuleNotFoundError, gym.error.Error)


class Command(click.Command):
    """Reports bad input and warnings in a line, without a traceback, and lets `--algos a b c` take several words."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spread: list[str] = []
        for word in args:
            continues = spread[-2:-1] == ["--algos"] and not word.startswith("-")
            spread += ["--algos", word] if continues else [word]
        return super().parse_args(ctx, spread)

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
            try:
                return super().invoke(ctx)
            except USERS_ERRORS as error:
                raise click.ClickException(str(error)) from error


def command(function: Callable[..., Any]) -> click.Command:
    # One of click's decorators cannot be shared: it keeps the first function's docstring as the help of them all.
    settings = {"help_option_names": ["-h", "--help"], "show_default": True}
    return click.command(cls=Command, context_settings=settings)(function)


class Count(click.ParamType):
    """A positive whole number, written as 50000, 50_000 or 5e4."""

    name = "N"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            return checked_number("It", float(value), int, 1)
        except ValueError:
            self.fail(f"{value!r} is not a positive whole number", param, ctx)


def assignments(texts: Iterable[str]) -> dict[str, Any]:
    """Texts of the form name=value, as a dictionary."""
    values = {}
    for text in texts:
        name, equals, value = text.partition("=")
        try:
            if not equals:
                raise ValueError("write it as name=value")
            values[name.strip().replace("-", "_")] = parse(value)
        except (TypeError, ValueError) as error:
            raise click.BadParameter(f"{text!r}: {error}") from error
    return values


def _assignment_option(flag: str, name: str, text: str) -> Callable[..., Any]:
    return click.option(
        flag, name, multiple=True, metavar="NAME=VALUE", callback=lambda _, __, v: assignments(v), help=text
    )


settings_option = _assignment_option(
    "--set", "settings", "A setting of the agent, such as gamma=0.9 or 'exploration=Softmax(2)'. Repeat it for more."
)
env_args_option = _assignment_option(
    "--env-arg", "env_args", "An argument of the environment, such as is_slippery=false, or bins=6 to discretize it."
)
jobs_option = click.option("--jobs", "n_jobs", default=-1, help="How many workers to use; -1 is one for each core.")
out_option = click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="runs",
    help="The folder in which this run gets a new, numbered folder.",
)


def algos_option(text: str) -> Callable[..., Any]:
    def split(_: Any, __: Any, words: tuple[str, ...]) -> list[str]:
        return list(dict.fromkeys(name for word in words for name in word.split(",") if name))

    return click.option("--algos", multiple=True, metavar="NAME...", callback=split, help=text)


def new_folder(out: Path, *words: str) -> Path:
    """`out/<words>_<n>`, which no earlier run has used."""
    return run_folder(out, "_".join(re.sub(r"[^\w.-]+", "-", word) for word in words))


def shows_progress() -> bool:
    return sys.stderr.isatty()
