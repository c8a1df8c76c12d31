"""The driver for transitions that the user reports, one at a time."""

from typing import Any

from gym_tdmc.any_env.vectors import Arrival
from tdmc_agents.core.learner import OBSERVED
from tdmc_agents.drivers.stepped import SteppedDriver
from tdmc_agents.drivers.training import check_finite


class ObservedDriver(SteppedDriver):
    def observe(
        self, obs: Any, action: Any, reward: Any, after: Arrival, terminated: Any, truncated: Any, next_action: Any
    ) -> None:
        rule, position = self.rule, self.position
        state, taken = self.state(obs), position.actions.index(action)
        committed = -1 if next_action is None else position.actions.index(next_action)
        if after.mask is not None and not terminated and rule._honours_masks:
            self.note_mask(self.state(after.obs), after.mask)
        if not position.observing or rule._disagrees([state, self.state(after.obs)]):
            rule._reconcile()
        position.observe(rule, state)
        rule._make_room(1)
        rule.episode.action, rule.episode.next_action = taken, committed
        if rule._has_users_code():
            self.relay.choose()
        self.tell(OBSERVED, after.obs, reward, terminated, truncated)
        self.learner.hand_over(rule.episodes)
        check_finite(rule._clock.total_error, type(rule).__name__, rule.num_timesteps)
