"""Our own objects inside DQN's files. Those are SB3's, and so hold pickles, which name the modules of their day."""

import base64
import io
import json
import pickle
import zipfile
from typing import Any

import numpy as np
from stable_baselines3.common.save_util import open_path

from gym_tdmc.spaces import Indexer
from tdmc_agents.core.budget import Budget
from tdmc_agents.core.episodes import Episodes
from tdmc_agents.storage.encoding import SCHEDULES


class DigitArray(np.ndarray[Any, Any]):
    """Observations that DQN's own vector environment has turned into what its network reads."""


CLASSES = {"Budget": Budget, "DigitArray": DigitArray, "Episodes": Episodes, "Indexer": Indexer, **SCHEDULES}
"""By the names that they have had in a release."""


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] in ("gym_tdmc", "tdmc_agents") and name in CLASSES:
            return CLASSES[name]
        return super().find_class(module, name)


def our_objects(path: Any) -> dict[str, Any]:
    """The attributes of a saved model that hold our classes, found wherever those are now."""
    file = open_path(path, "r", suffix="zip")
    try:
        with zipfile.ZipFile(file) as archive:
            attributes = json.loads(archive.read("data"))
    except (zipfile.BadZipFile, KeyError):
        return {}  # SB3 says what is wrong with it
    finally:
        if file is not path:
            file.close()
    stored = {name: value for name, value in attributes.items() if isinstance(value, dict) and ":serialized:" in value}
    pickles = {name: base64.b64decode(value[":serialized:"]) for name, value in stored.items()}
    ours = {name: data for name, data in pickles.items() if b"gym_tdmc." in data or b"tdmc_agents." in data}
    return {name: _Unpickler(io.BytesIO(data)).load() for name, data in ours.items()}
