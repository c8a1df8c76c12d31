"""The folder of one `tdmc train` run, and the record in it from which the run can be made again."""

import json
import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any

import click

from gym_tdmc.making import is_csv
from tdmc_agents.core.budget import Budget
from tdmc_agents.run import Run
from tdmc_agents.storage.archives import replacing
from tdmc_agents.storage.encoding import decode, encode
from tdmc_scripts.shared.own_code import find_users_env, module_of
from tdmc_scripts.shared.version_1 import RunOfVersion1, with_true_flags

AGENT, SETTINGS, CURVE, REPLAY = "agent.zip", "settings.json", "learning_curve.png", "replay_buffer.pkl"
KIND, VERSION = "gym-tdmc run", 2
STORED = {
    "algo": str,
    "env": str,
    "env_args": dict,
    "settings": dict,
    "total_timesteps": int | None,
    "total_episodes": int | None,
}
"""Each key of the file, which is also a field of `Run`, with its type. The keys never change."""

trust_option = click.option(
    "--trust",
    is_flag=True,
    help="Let the saved files run code: DQN's pickles, or a module named in the environment's id. Only for your own.",
)


def require_trust(trust: bool, risk: str) -> None:
    if not trust:
        raise ValueError(f"{risk}, which can run any code. If you made it or trust its maker, add --trust.")


def _read_fields(path: Path) -> tuple[int, dict[str, Any]]:
    """The version in whose terms the environment is described, and the fields of a `Run`."""
    try:
        stored = json.loads(path.read_text(encoding="utf-8"))
        if (format_version := stored.get("version", 1)) <= VERSION:
            for key, kind in STORED.items():
                if key not in stored or not isinstance(stored[key], kind):
                    raise ValueError(f"its {key!r} is missing or of the wrong type")
            return stored.get("env_version", format_version), {key: decode(stored[key]) for key in STORED}
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not the record of a run: {error}") from error
    raise ValueError(
        f"{path} has format version {format_version}; this release reads up to {VERSION}. Upgrade gym-tdmc."
    )


def as_json(run: Run) -> dict[str, Any]:
    return encode({**vars(run), "algo": run.algo.name})


def is_agent_of(run: Run, agent: Any) -> bool:
    """Whether an agent is this run's, and not one that was put in its place or that has learned more since."""
    return (run.algo.name, run.settings.get("seed"), Budget.of(**run.budget)) == (agent.name, agent.seed, agent.budget)


def write_run(run: Run, folder: Path) -> None:
    """Record everything that decides a run. It needs no preset, so a run repeats after the presets have changed."""
    stored = {key: as_json(run)[key] for key in STORED}
    if is_csv(env := stored["env"]):
        stored["env"] = f"problem{Path(env).suffix}"
        shutil.copyfile(env, folder / stored["env"])
    if isinstance(run, RunOfVersion1):
        stored["env_version"] = 1
    versions = {name: version(name) for name in ("gym-tdmc", "gymnasium", "numpy")}
    text = json.dumps({"format": KIND, "version": VERSION, **stored, "versions": versions}, indent=2)
    with replacing(folder / SETTINGS) as file:
        file.write(f"{text}\n".encode())


def read_run(folder: Path, trust: bool) -> Run:
    path = folder / SETTINGS
    if not path.is_file():
        raise ValueError(f"{folder} has no {SETTINGS}. Give a folder that `tdmc train` made, such as runs/NAME_1.")
    env_version, fields = _read_fields(path)
    env = fields["env"]
    if is_csv(env):
        fields["env"] = str(folder / Path(env).name)
    elif module_of(env):
        require_trust(trust, f"{path} names a module to import, in {env!r}")
        find_users_env(env)
    if env_version == 1:
        fields["env_args"] = with_true_flags(env, fields["env_args"])
        return RunOfVersion1(**fields)
    return Run(**fields)
