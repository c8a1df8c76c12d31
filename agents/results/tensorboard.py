"""The function that `Runs.write_tensorboard` replaces."""

from tdmc_agents.results.runs import Runs

write_aggregate = Runs.write_tensorboard
