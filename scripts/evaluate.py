"""`tdmc evaluate`: run a saved agent."""

import contextlib
import functools
import math
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import gymnasium as gym

from gym_tdmc.making import make_env
from gym_tdmc.mdp import TabularMDP
from gym_tdmc.recipes import from_recipe
from gym_tdmc.stack import Env, layers
from gym_tdmc.wrappers import Discretize
from tdmc_agents import Agent, PredictionAgent, algorithm, evaluate
from tdmc_agents.evaluation import actor
from tdmc_agents.planning import solve, start_values
from tdmc_scripts.new_file import NewFile
from tdmc_scripts.options import Count, command, env_args_option
from tdmc_scripts.record import AGENT, SETTINGS, Record, require_trust, trust_option


def load_agent(path: Path, trust: bool, env: Env | None = None, **settings: Any) -> Any:
    """One of our agents or, only if trusted, an SB3 DQN."""
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        if "policy.pth" in archive.namelist():
            require_trust(trust, f"{path} is a Stable-Baselines3 file and holds pickles")
            return algorithm("dqn").load(path, env, **settings)
    return Agent.load(path, env, **settings)


def spelled(arguments: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in arguments.items())


def described(name: str, arguments: dict[str, Any]) -> str:
    return f"{name} ({spelled(arguments)})" if arguments else name


def is_continuous(env: Env) -> bool:
    return isinstance(env.observation_space, gym.spaces.Box) and env.observation_space.dtype.kind == "f"


def _environment(
    agent: Any, path: Path, name: str | None, arguments: dict[str, Any], trust: bool
) -> tuple[Callable[..., Env], str]:
    """A function that makes the environment, and words that say which it is."""
    recipe = getattr(agent, "env_recipe", None)
    if name is not None:
        words = f"{described(name, arguments)}, as given"
        if recipe and is_continuous(make_env(name, **arguments)):
            for layer in layers(from_recipe(recipe)):
                if isinstance(layer, Discretize):
                    arguments, words = arguments | {"edges": layer.edges}, f"{words}, under the agent's own grid"
        return functools.partial(make_env, name, **arguments), words
    if arguments:
        raise click.UsageError("--env-arg needs --env: give the whole environment that you want.")
    if recipe:
        base = described(recipe["id"], recipe["kwargs"]) if "id" in recipe else "the table of transitions"
        wrappers = [described(kind, {} if kind == "Discretize" else kwargs) for kind, kwargs in recipe["wrappers"]]
        return functools.partial(from_recipe, recipe), f"{', under '.join([base, *wrappers])}, saved with the agent"
    if path.name == AGENT and path.with_name(SETTINGS).is_file():
        record = Record.read(path.parent, trust)
        return record.make_env, f"{described(record.env, record.env_args)}, from {SETTINGS}"
    raise ValueError(f"{path} does not say how to make its environment. Name it with --env.")


def report(agent: Any, env: Env, n_episodes: int, seed: int = 0, greedy: bool = True, cap: int | None = None) -> None:
    """Print how the agent does in `env`, which is used up, and how far from optimal it is where that is known."""
    result = evaluate(agent, env, n_episodes, seed, deterministic=greedy, max_episode_steps=cap, copy_env=False)
    error = f" +/- {result.returns.std(ddof=1) / math.sqrt(n_episodes):.2g} (standard error)" if n_episodes > 1 else ""
    click.echo(
        f"{'Greedy' if greedy else 'Sampled'} policy, {n_episodes:,} episode{'s' * (n_episodes > 1)}: "
        f"mean return {result.mean:.5g}{error}, from {result.returns.min():.5g} to {result.returns.max():.5g}; "
        f"mean length {result.lengths.mean():.5g}"
    )
    if greedy:
        with contextlib.suppress(ValueError):  # there is no model, or no finite optimum
            mdp = TabularMDP.from_env(env)
            value, best = start_values(mdp, agent.greedy_policy, agent.gamma), solve(mdp, agent.gamma).start_value
            click.echo(f"Exact value from the start, at gamma {agent.gamma:g}: {value:.5g}; the optimum is {best:.5g}")


def acts_greedily(agent: Any) -> bool:
    """A prediction agent has only the policy that it was given, which may be random."""
    return not isinstance(agent, PredictionAgent)


@command
@click.argument("saved_agent", type=click.Path(exists=True, path_type=Path))
@click.option("--env", "env_name", metavar="ID|CSV", help="Another environment than the one that it learned in.")
@env_args_option
@click.option("--episodes", type=Count(), default=100, help="How many episodes to run.")
@click.option("--seed", type=click.IntRange(0), default=0, help="Fixes the episodes.")
@click.option("--explore", is_flag=True, help="Choose as at the end of training, and not greedily.")
@click.option("--max-steps", type=Count(), help="Cut an episode off here.  [default: the time limit, or 10,000]")
@click.option("--gif", type=NewFile(".gif"), help="Record the first episodes in this new file: 600 frames at most.")
@click.option("--gif-episodes", type=click.IntRange(1, 100), default=1, metavar="N", help="How many to record.")
@trust_option
def main(
    saved_agent: Path,
    env_name: str | None,
    env_args: dict[str, Any],
    episodes: int,
    seed: int,
    explore: bool,
    max_steps: int | None,
    gif: Path | None,
    gif_episodes: int,
    trust: bool,
) -> None:
    """Run a saved agent's greedy policy, and print its returns.

    SAVED_AGENT is a folder that `tdmc train` made, or a file that `agent.save` wrote. Neither is changed.

    \b
    tdmc evaluate runs/q-learning_CartPole-v1_1 --gif pole.gif
    tdmc evaluate lake.zip --env FrozenLake-v1 --env-arg is_slippery=false
    """
    path = saved_agent / AGENT if saved_agent.is_dir() else saved_agent
    if not path.exists():
        raise ValueError(f"{saved_agent} has no {AGENT}. Give the folder of one run, or a saved agent's file.")
    agent = load_agent(path, trust)
    make, words = _environment(agent, path, env_name, env_args, trust)
    greedy = acts_greedily(agent) and not explore
    click.echo(f"Agent: {agent.name}, after {agent.num_timesteps:,} steps\nEnvironment: {words}")
    with make() as env:
        report(agent, env, episodes, seed, greedy, max_steps)
    if gif is not None:
        from tdmc_scripts.gif import record_gif

        with make(render_mode="rgb_array") as env:
            click.echo(record_gif(env, actor(agent, greedy, seed), gif, gif_episodes, seed, max_steps))


if __name__ == "__main__":
    main()
