"""Bringing a saved agent from each released version of the format to the next.

A step is written against its two formats, and not against the code, so it is never edited once it is released.
"""

from typing import Any

Contents = tuple[dict[str, Any], dict[str, Any]]
"""A file's header, and its arrays by name."""


def _from_1(header: dict[str, Any], arrays: dict[str, Any]) -> Contents:
    """Version 1 used the names of private fields, held indexes and constants, and named a module."""
    stream = {
        "high": "state_high",
        "low": "state_low",
        "step_high": "increment_high",
        "step_low": "increment_low",
        "has_half": "has_uint32",
        "half": "uinteger",
    }
    renamed = {
        f"{side}/rng.{old}": f"{side}/random.{new}" for side in ("agent", "world") for old, new in stream.items()
    }
    renamed |= {
        "agent/n_visited": "agent/clock.states_visited",
        "agent/progress_per_step": "agent/clock.progress_per_step",
        "agent/progress_per_episode": "agent/clock.progress_per_episode",
        "agent/masked": "agent/masks.in_use",
        "agent/episode.total": "agent/episode.return",
        "world/elapsed": "world/elapsed_steps",
        "world/turn": "world/start_turn",
    }
    if "agent/v_table" in arrays and "agent/q_table" not in arrays:  # in any other agent, it is a user's own table
        renamed["agent/policy_table"] = "agent/policy_probabilities"
    places = "state last_action position speed angle spin steps_fallen shoulder elbow shoulder_spin elbow_spin"
    places += " just_reset player.cards player.count dealer.cards dealer.count suit face"
    renamed |= {f"world/dynamics.{name}": f"world/{name}" for name in places.split()}
    if ".TwoStepEnv " in (header["world"] or ""):
        trial = "state", "reward_probabilities", "drawn"
        renamed |= {f"world/dynamics.{name}": f"world/dynamics.simulator.{name}" for name in trial}
    indexes = "model.tried model.n_tried model.first_out model.first_in model.next_out model.next_in queue.places"
    dropped = {f"agent/{name}" for name in indexes.split()}

    for part, column in {"steps": "states", "traces": "states", "model": "states", "queue": "items"}.items():
        if (count := header["numbers"].get(f"agent/{part}.count")) is not None:
            if count != len(arrays[f"agent/{part}.{column}"]):
                raise ValueError(f"{part}.count is {count!r}, which is not the length of {part}.{column}")
            dropped.add(f"agent/{part}.count")

    def converted(members: dict[str, Any]) -> dict[str, Any]:
        kept = (name for name in members if name in renamed or not (name in dropped or name.startswith("world/")))
        return {renamed.get(name, name): members[name] for name in kept}

    world = None
    if header["world"] is not None:
        path, _, env_id = header["world"].partition(" ")
        world = {"class": path.rpartition(".")[2], "id": None if env_id == "None" else env_id}
    return header | {"numbers": converted(header["numbers"]), "world": world}, converted(arrays)


MIGRATIONS = {1: _from_1}
"""For each older version, the step to the one after it."""
