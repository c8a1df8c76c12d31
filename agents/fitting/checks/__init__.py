"""Checking a fit: simulation, recovery, behaviour and regressors. `docs/checking.md` is the guide."""
