"""Gridworlds from ASCII maps, with walls, wind, slip and goals."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.checks import checked_number
from gym_tdmc.envs.tabular import TabularEnv, entry_point
from gym_tdmc.mdp.columns import check_model_size
from gym_tdmc.mdp.maps import WALL, GridLayout
from gym_tdmc.mdp.model import TabularMDP

MOVES = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}
"""The actions, clockwise and in CliffWalking's order."""

MAPS: dict[str, dict[str, Any]] = {
    # Russell and Norvig's 4 x 3 world.
    "4x3": {
        "desc": [
            "...G",
            ".#.H",
            "S...",
        ],
        "rewards": {"G": 1.0, "H": -1.0},
        "step_reward": -0.04,
        "slip": 0.2,
    },
    # Sutton and Barto, example 6.5.
    "windy": {
        "desc": [
            "..........",
            "..........",
            "..........",
            "S......G..",
            "..........",
            "..........",
            "..........",
        ],
        "wind": "0001112210",
        "rewards": {},
        "step_reward": -1.0,
    },
    # Sutton and Barto, example 8.1.
    "dyna-maze": {
        "desc": [
            ".......#G",
            "..#....#.",
            "S.#....#.",
            "..#......",
            ".....#...",
            ".........",
        ]
    },
}


def gridworld(
    desc: str | Sequence[str],
    *,
    rewards: Mapping[str, float] | None = None,
    step_reward: float = 0.0,
    terminals: str = "GH",
    slip: float = 0.0,
    wind: str | Sequence[int] | None = None,
) -> TabularMDP:
    """A gridworld whose cell (row, column) is state `row * columns + column`.

    Args:
        desc: The map, as rows or as one string of lines. `.` is floor, `#` a wall, and each `S` an equally likely
            start. Any other character must be `G`, `H`, or be named in `rewards` or `terminals`.
        rewards: What a step that ends on each character pays, in place of `step_reward`. By default `G` pays 1.
        step_reward: What every other step pays.
        terminals: The characters that end an episode.
        slip: The probability of moving at a right angle to the chosen direction, half to each side.
        wind: For each column, how many cells a step from it is pushed up (down, if negative).
    """
    lines = [line.strip() for line in desc.strip().splitlines()] if isinstance(desc, str) else list(desc)
    if not any("S" in line for line in lines):
        raise ValueError("The map has no start. Put an S on at least one cell.")
    grid = GridLayout(len(lines), len(lines[0]), tuple(lines), tuple(MOVES.values()))
    rewards = {"G": 1.0} if rewards is None else rewards
    if bad := [key for key in rewards if not isinstance(key, str) or len(key) != 1]:
        raise ValueError(f"rewards has the key {bad[0]!r}. Use single characters of the map, as in {{'G': 1.0}}.")
    if unknown := set("".join(lines)) - {".", "S", "G", "H", WALL, *rewards, *terminals}:
        raise ValueError(f"The map has {min(unknown)!r}. Use . for floor, or name it in `rewards` or `terminals`.")
    slip = checked_number("slip", slip, float, 0, 1)
    turns = {turn: chance for turn, chance in ((0, 1 - slip), (-1, slip / 2), (1, slip / 2)) if chance > 0}
    cells = np.array(list("".join(lines)))
    check_model_size(len(cells), len(MOVES), len(cells) * len(MOVES) * len(turns))

    live = np.flatnonzero(~np.isin(cells, [WALL, *terminals]))
    landings = _landings(grid, cells == WALL, live, _checked_wind(wind, grid.columns))
    directions = (np.arange(len(MOVES))[:, None] + np.array(list(turns))) % len(MOVES)
    next_states = landings[:, directions].ravel()
    pay = np.full(len(cells), step_reward, dtype=np.float64)
    for character, reward in rewards.items():
        pay[cells == character] = reward
    starts = cells == "S"
    return TabularMDP.from_outcomes(
        np.repeat(live, directions.size),
        np.tile(np.repeat(np.arange(len(MOVES)), len(turns)), len(live)),
        next_states,
        np.tile(list(turns.values()), len(live) * len(MOVES)),
        pay[next_states],
        n_states=len(cells),
        start=starts / starts.sum(),
        action_names=tuple(MOVES),
        grid=grid,
    )


def named_gridworld(map_name: str, **changes: Any) -> TabularMDP:
    """One of `MAPS`, with any arguments of `gridworld` changed."""
    if map_name not in MAPS:
        raise ValueError(f"There is no map {map_name!r}. Choose from {', '.join(MAPS)}, or draw your own as `desc`.")
    return gridworld(**(MAPS[map_name] | changes))


def _checked_wind(wind: str | Sequence[int] | None, columns: int) -> NDArray[np.int64]:
    if wind is None:
        return np.zeros(columns, dtype=np.int64)
    strengths = np.array(list(map(int, wind)) if isinstance(wind, str) and wind.isdecimal() else wind)
    if strengths.shape != (columns,) or strengths.dtype.kind not in "iu":
        raise ValueError(f"wind is {wind!r}. Give a list of {columns} whole numbers, one for each column.")
    return strengths.astype(np.int64)


def _landings(
    grid: GridLayout, walls: NDArray[np.bool_], states: NDArray[np.int64], wind: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Where each move leads from each of `states`: sideways first, then up or down until something is in the way."""
    blocked = np.pad(walls.reshape(grid.rows, grid.columns), 1, constant_values=True)[1:, 1:]
    # The border that is left lies past the last row and column, where the index -1 finds it too.
    row, column = np.divmod(states[:, None], grid.columns)
    down, right = np.array(list(MOVES.values())).T
    fall = down - wind[column]
    column = column + np.where(blocked[row, column + right], 0, right)
    for distance in range(min(np.abs(fall).max(initial=1), grid.rows)):
        ahead = row + np.sign(fall) * (np.abs(fall) > distance)
        row = np.where(blocked[ahead, column], row, ahead)
    return row * grid.columns + column


@entry_point(gridworld)
def make_gridworld(map_name: str | None = None, render_mode: str | None = None, **settings: Any) -> TabularEnv:
    if map_name is None and "desc" in settings:
        return TabularEnv(gridworld(**settings), render_mode)
    return TabularEnv(named_gridworld(map_name or "4x3", **settings), render_mode)
