"""`simulate`: choices that an agent makes in an environment, as data to fit."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gym_tdmc.making import EnvSource
from tdmc_agents.fitting.checks.in_environment import InEnvironment
from tdmc_agents.fitting.checks.own_trials import OwnTrials
from tdmc_agents.fitting.checks.staging import Stage, Subject, perform
from tdmc_agents.fitting.choices import Choices
from tdmc_agents.fitting.likelihood import for_each_subject
from tdmc_agents.fitting.model import Model
from tdmc_agents.many.seeds import checked_seeds
from tdmc_agents.run import Algo


def simulate(
    algo: Algo,
    env: EnvSource,
    seeds: int | Iterable[int],
    trials: int,
    *,
    env_args: Mapping[str, Any] | None = None,
    n_jobs: int = -1,
    progress_bar: bool = False,
    **settings: Any,
) -> Choices:
    """The choices of one subject for each seed, whose name it is. Each is bit for bit what that agent does alone.

    Args:
        env, env_args: The task, such as "TDMC-Bandit-v0" or "TDMC-TwoStep-v0", as for `train_many`.
        seeds: The seeds, or how many.
        trials: How many episodes each subject gets.
        settings: As in `log_likelihood`: the agent's keywords, and `beta` or `epsilon`. A number can be one for each.
    """
    import pandas as pd

    if "seed" in settings:
        raise TypeError("Each subject has a seed of its own, so give seeds and not seed")
    names = pd.Index(checked_seeds(seeds))
    listed = {name: for_each_subject(name, value, names) for name, value in settings.items()}
    own = {name: values for name, values in listed.items() if values is not None}
    model = Model(algo, {name: settings[name] for name in settings if name not in own}, own)
    subjects = [Subject(0, {name: own[name][i] for name in own}, seed) for i, seed in enumerate(names.tolist())]
    stage = InEnvironment(env, env_args, trials)
    choices = stage.choices(model, subjects, perform(stage, model, subjects, n_jobs=n_jobs, progress_bar=progress_bar))
    return dataclasses.replace(choices, steps=choices.steps.assign(subject=names[choices.steps["subject"]]))


def stage_for(
    like: Choices | None,
    models_env: EnvSource | None = None,
    *,
    env: EnvSource | None = None,
    env_args: Mapping[str, Any] | None = None,
    trials: int | None = None,
    payoffs: Sequence[str] | None = None,
    chances: Sequence[str] | None = None,
) -> Stage:
    """Where a check simulates. `models_env` is the environment that the model was fitted with, if it needed one."""
    if sum(each is not None for each in (env, payoffs, chances)) > 1:
        raise TypeError("env, payoffs and chances each say where simulated rewards come from. Give one of them.")
    if env_args and env is None:
        raise TypeError("env_args are the arguments of an environment. Give that with env=.")
    if env is None and (like is None or trials is not None or like.task == "steps"):
        env = models_env
    if like is None or trials is not None:
        if env is None or trials is None:
            raise TypeError('Give both a task and its length, as in env="TDMC-Bandit-v0", trials=200')
        return InEnvironment(env, env_args, trials)
    return OwnTrials(like, payoffs, chances, models_env) if env is None else InEnvironment(env, env_args, like=like)
