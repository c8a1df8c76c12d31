"""`compare`, and `Comparison`, which is what it returns."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from gym_tdmc.any_env.layers import Env, time_limit
from gym_tdmc.checks import checked_number, one_of
from gym_tdmc.dynamics.models import NoModelError
from gym_tdmc.making import GRID_ARGUMENTS
from gym_tdmc.mdp.model import TabularMDP
from tdmc_agents.core.algorithms import algorithm, check_settings, default_settings
from tdmc_agents.core.budget import Budget, StepCapWarning
from tdmc_agents.many.jobs import check_unlogged, checked_seeds, env_and_maker
from tdmc_agents.many.train_many import train_many
from tdmc_agents.measures import MEASURES, Regret, Score
from tdmc_agents.measures.cohort import Measure
from tdmc_agents.measures.evaluation import STEP_CAP
from tdmc_agents.presets import Preset, find_preset
from tdmc_agents.results.comparison import Comparison

if TYPE_CHECKING:
    pass

CURVES = ("regret", "episode_regret", "score", "return")
CURVE_EPISODES = 10
SHARES = np.geomspace(1e-3, 1, 31)
"""Where in the budget the curves are measured. Agents differ in speed by factors, so these are even on a log scale."""


def _own_settings(algos: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Shares out `name` and `algo.name`. A network's rates are on another scale, so it shares only gamma."""
    own: dict[str, dict[str, Any]] = {name: {} for name in algos}
    for key in sorted(settings, key=lambda key: "." in key):
        owner, _, setting = key.rpartition(".")
        if owner:
            spelled = {name.replace("_", "-"): name for name in algos}
            takers = [spelled[one_of(f"The agent in {key!r}", owner.replace("_", "-"), spelled)]]
        else:
            tabular = [name for name, algo in algos.items() if algo.tabular or setting == "gamma"]
            takers = [name for name in tabular if setting in default_settings(algos[name])] or tabular or list(algos)
        check_unlogged({setting: None})
        for name in takers:
            check_settings(algos[name], {setting: None})
            own[name][setting] = settings[key]
    return own


def _has_model(env: Env) -> bool:
    try:
        TabularMDP.from_env(env)
    except NoModelError:
        return False
    return True


def compare(
    algos: Iterable[Any],
    env: str | os.PathLike[str],
    seeds: int | Iterable[int] = 100,
    total_timesteps: int | None = None,
    *,
    total_episodes: int | None = None,
    dqn_seeds: int = 3,
    presets: bool = True,
    settings: Mapping[str, Any] | None = None,
    env_args: Mapping[str, Any] | None = None,
    curve: str | None = None,
    score_episodes: int = 100,
    n_jobs: int = -1,
    progress_bar: bool = False,
) -> Comparison:
    """Train each agent on many seeds, with its tuned preset, and score its greedy policy.

    Args:
        env: An id or a CSV file. DQN sees it without the grid that tabular agents need.
        total_timesteps, total_episodes: Every agent's budget. By default the tabular agents share the largest of
            their presets' budgets, and DQN has its own.
        dqn_seeds: DQN trains on only the first so many seeds.
        settings: `name` goes to each tabular agent that has it, "gamma" to DQN too, and `algo.name` to one agent.
        curve: What to follow through training: "regret" where there is a model, else "score"; or "return" or
            "episode_regret".
    """
    if not isinstance(env, str | os.PathLike):
        raise TypeError(f"Each agent may need its own grid, so give an id or a CSV file, and not {env!r}")
    env, listed, n_dqn = os.fspath(env), checked_seeds(seeds), checked_number("dqn_seeds", dqn_seeds, int, 1)
    given = [algorithm(algo) for algo in ([algos] if isinstance(algos, str) else algos)]
    if not given or len(classes := {algo.name: algo for algo in given}) < len(given):
        raise ValueError(f"Give one or more agents, each with a name of its own, not {[algo.name for algo in given]}")
    own, chosen = _own_settings(classes, settings or {}), {}
    for name, algo in classes.items():
        arguments = {k: v for k, v in (env_args or {}).items() if algo.tabular or k not in GRID_ARGUMENTS}
        preset = (find_preset(name, env) if presets else None) or Preset()
        chosen[name] = preset.updated(arguments, own[name], total_timesteps, total_episodes)

    # Everything is made once before anything trains, so that a mistake in the last agent wastes no time.
    envs, makers = {}, {}
    for name, preset in chosen.items():
        envs[name], makers[name] = env_and_maker(env, preset.env_args)
    gammas = [classes[name](envs[name], **chosen[name].settings).gamma for name in classes]
    if any(not any(preset.budget.values()) for preset in chosen.values()):
        raise ValueError(f"No preset gives a budget on {env}, so give one in timesteps or in episodes")
    tabular = [name for name, algo in classes.items() if algo.tabular]
    budgets = sorted((chosen[name].budget for name in tabular), key=lambda budget: Budget.of(**budget).expected_steps)
    chosen |= {name: chosen[name].updated(**budgets[-1]) for name in tabular}

    gamma = max(gammas) if all(map(_has_model, envs.values())) else None
    curve = one_of("curve", curve or ("score" if gamma is None else "regret"), CURVES)
    if curve.endswith("regret") and gamma is None:
        raise NoModelError(f"Regret needs a model, and {env} has none. Follow the score or the return.")
    # The exact figures cost a pass over the model for each step of the limit.
    episodic = gamma is not None and all(time_limit(each) <= STEP_CAP for each in envs.values())
    final: dict[str, Measure] = {"score": Score(score_episodes)}
    final |= {} if gamma is None else {"regret": Regret(gamma)}
    final |= {name: MEASURES[name] for name in ("episode_return", "episode_regret") if episodic}
    track: dict[str, Measure] = {"seconds": MEASURES["seconds"]}
    if curve != "return":
        track[curve] = Score(CURVE_EPISODES) if curve == "score" else (MEASURES | final)[curve]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*no finite score", StepCapWarning)  # the table says so
        runs = {
            name: train_many(
                classes[name],
                makers[name],
                listed if name in tabular else listed[:n_dqn],
                **preset.budget,
                n_jobs=n_jobs,
                keep="summary",
                points=np.ceil(SHARES * (preset.total_episodes or preset.total_timesteps or 0)).astype(int).tolist(),
                track=track,
                final=final,
                progress_bar=progress_bar,
                **preset.settings,
            )
            for name, preset in chosen.items()
        }
    return Comparison(runs, chosen, curve, gamma, episodic)
