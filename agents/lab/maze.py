"""Latent learning and a detour (after Tolman, and Russek et al. 2017)."""

from collections.abc import Mapping
from typing import Any

from gym_tdmc import TabularMDP
from gym_tdmc.envs.laboratory import DETOUR_MAZE, LATENT_MAZE, detour_maze, latent_maze
from tdmc_agents.core.exploration import EpsilonGreedy
from tdmc_agents.core.schedules import Linear
from tdmc_agents.lab.paradigm import Lineup, Report, figure, pass_table
from tdmc_agents.lab.phases import CONTROL, DEVALUED, Phase
from tdmc_agents.lab.protocol import Subjects, run_protocol
from tdmc_agents.lab.results import Results
from tdmc_agents.planning import solve

LINEUP = Lineup(
    ["q-learning", "successor-representation", "model-based"],
    {"gamma": 0.95, "learning_rate": 0.1, "forgetting": 0.1},
    explores_by_phase=True,
)
BESIDE_THE_GOAL = "".join(LATENT_MAZE).index("G") + 1
BESIDE_THE_WALL = "".join(DETOUR_MAZE).index("x") - 1


def protocol(first: TabularMDP, changed: TabularMDP, epsilon: Any, steps: int, place: int) -> list[Phase]:
    """Learn a maze. Then meet its change only from `place`, one random step at a time, and then run it once."""
    return [
        Phase("learn", first, steps=steps, settings={"exploration": EpsilonGreedy(epsilon)}),
        Phase(
            "placement",
            revalued_env=changed,
            starts=[place],
            episodes=200,
            max_episode_steps=1,
            settings={"exploration": EpsilonGreedy(1.0)},
        ),
        Phase("probe", episodes=1, max_episode_steps=50, learning=False, settings={"exploration": EpsilonGreedy(0.0)}),
    ]


def experiments() -> dict[str, tuple[TabularMDP, TabularMDP, Any, int, int]]:
    """The arguments of each `protocol`."""
    return {
        "latent": (latent_maze(), latent_maze(rewarded=True), 1.0, 20_000, BESIDE_THE_GOAL),
        "detour": (detour_maze(), detour_maze(blocked=True), Linear(1, 0.1, 0.5), 10_000, BESIDE_THE_WALL),
    }


def shortest_way(maze: TabularMDP) -> int:
    return round(-solve(maze.with_rewards(maze.rewards * 0 - 1), 1.0).start_value)


def run(agents: Mapping[str, Subjects], seeds: int, **options: Any) -> Report:
    results = Results()
    for name, (first, changed, *rest) in experiments().items():
        found, best = run_protocol(protocol(first, changed, *rest), agents, seeds, **options), shortest_way(changed)
        for agent in agents:
            for group in (DEVALUED, CONTROL):
                found.measures[agent, group, "probe", "pass"] = (
                    found.get(agent, "probe", "episode length", group) == best
                )
        results.include(found, f"{name} ")
    tests = {"Latent learning": "latent probe", "Detour": "detour probe"}
    legend = "A pass is a first run from the start, with learning off, as short as the changed maze allows."
    title = "Who finds the new best way at once, having met the change only from beside it?"
    mazes = [latent_maze(), detour_maze(blocked=True)], [BESIDE_THE_GOAL, BESIDE_THE_WALL]
    picture = figure("plot_passes", results, tests, title, "Share that take the new shortest way", mazes)
    return Report(results, pass_table(results, tests), legend, {"maze": picture})
