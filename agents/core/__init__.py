"""Everything between a rule and an environment: the drivers, the training loop, logs and files."""
