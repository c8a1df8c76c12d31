"""Keeping a model in step with a toy-text `P` dictionary that its user may edit."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from gym_tdmc.mdp.model import TabularMDP
from gym_tdmc.mdp.toy_text import Transitions, read_P


class EditableP:
    """The dictionary that `env.P` hands out, and a snapshot that shows whether it has been edited."""

    def __init__(self, mdp: TabularMDP) -> None:
        # Tools that read `P` expect outcomes for every pair, so those that are not offered show their masked
        # outcomes, or else their stand-ins.
        self.P = mdp.filled().to_P()
        self._snapshot = _copy(self.P)

    def edited(self) -> bool:
        return self._snapshot != self.P

    def edited_at(self, state: int) -> bool:
        try:
            return self.P[state] != self._snapshot[state]
        except (LookupError, TypeError):
            return True

    def apply_to(self, mdp: TabularMDP) -> TabularMDP:
        """`mdp` with the transitions that `P` now holds."""
        if not isinstance(self.P, dict) or set(self.P) != set(range(mdp.n_states)):
            raise ValueError(
                f"P must be a dict with the keys 0 to {mdp.n_states - 1}. For other states, make a new env."
            )
        if not all(isinstance(row, dict) for row in self.P.values()):
            raise ValueError("Each P[state] must be a dict from actions to lists of outcomes.")
        table = {state: dict(row) for state, row in self.P.items()}
        masked = np.zeros(mdp.available.shape, bool)
        if mdp.masked is not None:
            masked = np.diff(mdp.masked.offsets).reshape(masked.shape) > 0
        stand_ins = []
        for state, action in np.argwhere(~mdp.available & ~masked).tolist():
            # A stand-in that was left alone, or was edited along with the action it copies, is still a stand-in.
            row, original = self.P[state], int(mdp.available[state].argmax())
            copied = not mdp.terminal[state] and row.get(action) == row.get(original)
            if copied or row.get(action) == self._snapshot[state].get(action):
                table[state].pop(action, None)
                stand_ins.append((state, action))
        for state, action in np.argwhere(masked).tolist():
            # An edited action stays masked, unless it has been emptied or its state has been made terminal.
            row = table[state]
            if not (row.get(action) and any(row.get(other) for other in np.flatnonzero(~masked[state]).tolist())):
                row.pop(action, None)
                stand_ins.append((state, action))
        edited = TabularMDP.from_outcomes(**read_P(table, mdp.n_actions), start=mdp.start, offered=~masked)
        for state, action in stand_ins:
            if not edited.terminal[state]:
                self.P[state][action] = list(self.P[state][int(edited.available[state].argmax())])
        self._snapshot = _copy(self.P)
        return replace(mdp, **edited.lists._asdict(), masked=edited.masked, tries=None)


def _copy(P: Transitions) -> dict[int, dict[int, Any]]:
    # Tuples are shared, so that comparing them is a test of identity. Slicing copies an outcome that is a list.
    return {
        state: {action: [outcome[:] for outcome in outcomes] for action, outcomes in row.items()}
        for state, row in P.items()
    }
