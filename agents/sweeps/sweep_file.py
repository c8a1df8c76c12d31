"""The arguments of `sweep`, from a TOML file."""

import os
import tomllib
from pathlib import Path
from typing import Any

from gym_tdmc.checks import one_of
from gym_tdmc.making import is_csv
from tdmc_agents.storage.parsing import parse

TABLES = ("grid", "env_grid", "settings", "env_args")
KEYS = (
    *("algo", "env", "seeds", "total_timesteps", "total_episodes", "measure", "statistic", "threshold"),
    *("score_episodes", "sample", "sample_seed", "fresh_seeds", *TABLES),
)


def _parsed(value: Any) -> Any:
    """TOML has no schedules, so a setting's text is read as the command line reads it."""
    if isinstance(value, list):
        return [_parsed(item) for item in value]
    return parse(value) if isinstance(value, str) else value


def read_sweep_file(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The keywords for `sweep`. A CSV environment is looked for beside the file."""
    try:
        arguments = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        for key, value in arguments.items():
            if (one_of("A key", key, KEYS) in TABLES) != isinstance(value, dict):
                raise ValueError(
                    f"{key} must be {f'a table, under [{key}]' if key in TABLES else 'a value, not a table'}"
                )
            if key in ("algo", "env") and not isinstance(value, str):
                raise ValueError(f"{key} must be text in quotes, not {value!r}")
        for table in arguments.keys() & {"grid", "settings"}:
            arguments[table] = {name: _parsed(value) for name, value in arguments[table].items()}
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path} cannot be read as a sweep, in TOML and UTF-8: {error}") from error
    if isinstance(env := arguments.get("env"), str) and is_csv(env):
        arguments["env"] = str(Path(path).parent / env)
    return arguments
