"""The small tasks with which habit is told from goal-directed control."""

from typing import Any

from gym_tdmc.checks import checked_number
from gym_tdmc.envs.gridworld import gridworld
from gym_tdmc.envs.tabular import TabularEnv, entry_point
from gym_tdmc.mdp.model import TabularMDP

REVALUATIONS = ("reward", "transition", "policy")
PRESS, WAIT = 0, 1

LATENT_MAZE = (
    ".....#.",
    ".#.#.#.",
    "S#.#...",
    ".#.###.",
    "...#G..",
)
DETOUR_MAZE = (
    ".....",
    ".###.",
    "S.x.G",
)
"""The cell x is open at first, and is then walled up."""


def revaluation(kind: str, revalued: bool = False) -> TabularMDP:
    """State 0 chooses between states 1 and 2. Revaluation changes what follows them, and reverses the better choice.

    "reward" and "transition" have the chains 1, 3, 5 and 2, 4, 6, which pay 10 and 1 at their ends. The first swaps
    the pay, and the second crosses the last links. In "policy", 1 leads to 3 or 4 and 2 leads to 4 or 5, which pay
    0, 15 and 30 until the pay of 3 becomes 45.
    """
    if kind not in REVALUATIONS:
        raise ValueError(f"kind must be one of {', '.join(REVALUATIONS)}, not {kind!r}")
    checked_number("revalued", revalued, bool)
    if kind == "policy":
        links = {0: (1, 2), 1: (3, 4), 2: (4, 5)}
        pay = {3: 45 if revalued else 0, 4: 15, 5: 30}
    else:
        crossed, swapped = revalued and kind == "transition", revalued and kind == "reward"
        links = {0: (1, 2), 1: (3,), 2: (4,), 3: (6 if crossed else 5,), 4: (5 if crossed else 6,)}  # type: ignore[dict-item]
        pay = {5: 1, 6: 10} if swapped else {5: 10, 6: 1}
    rows = [(state, action, to, 1.0, pay.get(to, 0)) for state in links for action, to in enumerate(links[state])]
    return TabularMDP.from_outcomes(*zip(*rows, strict=True))


def lever_press(chance: float = 0.5, food: float = 1.0, leisure: float = 0.1) -> TabularMDP:
    """One choice a trial. Pressing gives food with probability `chance`, and waiting gives leisure.

    Each outcome is a state of its own, so its identity stays the same when its worth changes.
    """
    chance = checked_number("chance", chance, float, 0, 1)
    return TabularMDP.from_outcomes(
        [0, 0, 0],
        [PRESS, PRESS, WAIT],
        [1, 2, 3],
        [chance, 1 - chance, 1.0],
        [food, 0.0, leisure],
        state_names=("chamber", "food", "nothing", "leisure"),
        action_names=("press", "wait"),
    )


def latent_maze(rewarded: bool = False) -> TabularMDP:
    """A maze whose goal box is empty until it is `rewarded`."""
    return gridworld(LATENT_MAZE, rewards={"G": float(checked_number("rewarded", rewarded, bool))})


def detour_maze(blocked: bool = False) -> TabularMDP:
    """A short way and a long way to the goal, of which the short can be `blocked`."""
    return gridworld(
        [row.replace("x", "#" if checked_number("blocked", blocked, bool) else ".") for row in DETOUR_MAZE]
    )


TASKS: dict[str, Any] = {task.__name__: task for task in (revaluation, lever_press, latent_maze, detour_maze)}


@entry_point(*TASKS.values())
def make_task(task: str, render_mode: str | None = None, **arguments: Any) -> TabularEnv:
    return TabularEnv(TASKS[task](**arguments), render_mode)
