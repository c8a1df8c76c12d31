"""The folder of one `tdmc train` run, and the record in it from which the run can be made again."""

import dataclasses
import json
import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import click

from gym_tdmc.making import is_csv, make_env
from gym_tdmc.stack import Env
from tdmc_agents.core.encoding import decode, encode

AGENT, SETTINGS, CURVE, REPLAY = "agent.zip", "settings.json", "learning_curve.png", "replay_buffer.pkl"

trust_option = click.option(
    "--trust",
    is_flag=True,
    help="Let the saved files run code: DQN's pickles, or a module named in the environment's id. Only for your own.",
)


def require_trust(trust: bool, risk: str) -> None:
    if not trust:
        raise ValueError(f"{risk}, which can run any code. If you made it or trust its maker, add --trust.")


@dataclasses.dataclass(frozen=True)
class Record:
    """Everything that decides a run. It needs no preset, so a run repeats after the presets have changed."""

    algo: str
    env: str
    env_args: dict[str, Any]
    settings: dict[str, Any]
    total_timesteps: int | None
    total_episodes: int | None

    def make_env(self, **changes: Any) -> Env:
        return make_env(self.env, **self.env_args | changes)

    def write(self, folder: Path) -> None:
        fields = encode(vars(self))
        if is_csv(self.env):
            fields["env"] = f"problem{Path(self.env).suffix}"
            shutil.copyfile(self.env, folder / fields["env"])
        fields["versions"] = {name: version(name) for name in ("gym-tdmc", "gymnasium", "numpy")}
        (folder / SETTINGS).write_text(json.dumps(fields, indent=2) + "\n", encoding="utf-8")

    @classmethod
    def read(cls, folder: Path, trust: bool) -> Self:
        path = folder / SETTINGS
        if not path.is_file():
            raise ValueError(f"{folder} has no {SETTINGS}. Give a folder that `tdmc train` made, such as runs/NAME_1.")
        try:
            fields = decode(json.loads(path.read_text(encoding="utf-8")))
            record = cls(**{name: value for name, value in fields.items() if name != "versions"})
            if is_csv(record.env):
                return dataclasses.replace(record, env=str(folder / Path(record.env).name))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is not the record of a run: {error}") from error
        if ":" in record.env.removeprefix("gym_tdmc:"):
            require_trust(trust, f"{path} names a module to import, in {record.env!r}")
        return record
