"""From the words of `tdmc fit` to models with their free and fixed settings."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gym_tdmc.checks import one_of
from tdmc_agents.fitting import Free
from tdmc_agents.fitting.estimation import USUALLY_FREE
from tdmc_agents.fitting.model import Model
from tdmc_agents.storage.parsing import parse
from tdmc_scripts.shared.own_code import find_users_rule

USUAL_MODELS: dict[str, dict[str, tuple[str, dict[str, Any]]]] = {
    "bandit": {name: (name, {}) for name in ("rescorla-wagner", "win-stay-lose-shift", "random-choice")},
    "two-step": {
        "hybrid": ("two-step-hybrid", {}),
        "model-free": ("two-step-hybrid", {"weight": 0}),
        "model-based": ("two-step-hybrid", {"weight": 1, "lam": 0}),
    },
}
BASELINES = {"random-choice": ("bias",), "win-stay-lose-shift": ("epsilon", "aspiration")}
"""They inherit settings that they make no use of, and that would count against them."""


@dataclass
class Wanted:
    algo: Any
    settings: dict[str, Any]
    free: dict[str, Any] = field(default_factory=dict)

    def has(self, name: str) -> bool:
        if self.algo.name in BASELINES:
            return name in BASELINES[self.algo.name]
        try:
            Model(self.algo, {}, [*USUALLY_FREE.get(self.algo.name, ()), name])
        except TypeError:
            return False
        return True


def _prior(name: str, arguments: str) -> Any:
    from scipy import stats

    known = [each for each, value in vars(stats).items() if isinstance(value, stats.rv_continuous)]
    family, parts = getattr(stats, one_of("A prior", name, known)), [each.strip() for each in arguments.split(",")]
    named = {key.strip(): parse(value) for key, _, value in (each.partition("=") for each in parts if "=" in each)}
    plain = [parse(each) for each in parts if each and "=" not in each]
    try:
        return family(*map(float, plain), **{key: float(value) for key, value in named.items()})
    except (TypeError, ValueError):
        shapes = f"{family.shapes}, " if family.shapes else ""
        raise ValueError(f"Write the prior as {name}({shapes}loc=0, scale=1), not {name}({arguments})") from None


def free_setting(text: str) -> tuple[str, Free]:
    """NAME, NAME=LOW,HIGH, NAME=PRIOR(...) or NAME=LOW,HIGH:PRIOR(...), and then optionally :SCALE."""
    name, _, rest = text.partition("=")
    given: dict[str, Any] = {}
    for part in filter(None, map(str.strip, rest.split(":"))):
        value = parse(part) if (call := re.fullmatch(r"(\w+)\((.*)\)", part)) is None else None
        if call:
            given["prior"] = _prior(*call.groups())
        elif part in ("logit", "probit", "log"):
            given["scale"] = part
        elif isinstance(value, list) and len(value) == 2 and all(type(each) in (int, float) for each in value):
            given["low"], given["high"] = value
        else:
            raise ValueError(
                f"--free {text}: give bounds, as in beta=0,10, or a prior, as in 'beta=gamma(3)'. To fix it, use --set."
            )
    return name.strip(), Free(**given)


def _owners(key: str, models: Mapping[str, Wanted]) -> tuple[str, list[Wanted]]:
    """The setting's name, and the models that it is for: the one that it names, or else all that have it."""
    label, _, name = key.replace("-", "_").rpartition(".")
    labels = {each.replace("-", "_"): each for each in models}
    if label:
        return name, [models[labels.get(label) or one_of("The model of a setting", label, models)]]
    owners = [model for model in models.values() if model.has(name)]
    for model in () if owners else models.values():
        Model(model.algo, {}, [*USUALLY_FREE.get(model.algo.name, ()), name])  # whose error has advice
        raise ValueError(f"None of these models makes use of {name}. Leave it out.")
    return name, owners


def wanted_models(
    words: Sequence[str], task: str, free: Sequence[str], settings: Mapping[str, Any]
) -> dict[str, Wanted]:
    """A setting that names its model comes before one for all. --free adds to a built-in model's usual free ones."""
    if not words and task not in USUAL_MODELS:
        raise ValueError("Say which agents to fit, as in --algos q-learning --free learning_rate --free beta")
    named: dict[str, tuple[str, dict[str, Any]]]
    named = {word.partition("=")[0].rpartition(":")[2]: (word.rpartition("=")[2], {}) for word in words}
    # Labels name files, and some systems ignore their case.
    if len({label.lower() for label in named}) < len(words) or not all(
        re.fullmatch(r"\w[\w-]*", label) for label in named
    ):
        raise ValueError("Each model needs a plain word of its own as a label, as in --algos a=sarsa b=sarsa.")
    given = named or USUAL_MODELS[task]
    models = {label: Wanted(find_users_rule(name), dict(fixed)) for label, (name, fixed) in given.items()}
    for model in models.values():
        Model(model.algo, {})  # refuses what cannot be fitted
        model.free = {name: Free() for name in USUALLY_FREE.get(model.algo.name, ()) if name not in model.settings}

    changes = [*settings.items(), *map(free_setting, free)]
    keys = [key.replace("-", "_") for key, _ in changes]
    for key in (key for key in keys if keys.count(key) > 1):
        raise ValueError(f"{key} is given twice among --free and --set. Give it once.")
    defining = {id(models[label]): fixed for label, (_, fixed) in given.items()}
    for key, value in sorted(changes, key=lambda change: "." in change[0]):
        name, owners = _owners(key, models)
        for model in (each for each in owners if "." in key or name not in defining[id(each)]):
            target, other = (model.free, model.settings) if isinstance(value, Free) else (model.settings, model.free)
            target[name] = value
            other.pop(name, None)
    for label, model in models.items():
        if not model.free and not model.settings and model.algo.name not in USUALLY_FREE:
            raise ValueError(
                f"Say which settings of {label} to fit, as in --free {label}.learning_rate --free {label}.beta"
            )
    return models
