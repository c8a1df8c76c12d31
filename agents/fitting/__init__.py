"""Fitting any rule to recorded choices, and comparing the fits. `docs/fitting.md` is the reference."""

from tdmc_agents.fitting.checks.behaviour import check_behaviour
from tdmc_agents.fitting.checks.recovery import Candidate, recover_models, recover_parameters
from tdmc_agents.fitting.checks.regressors import regressors
from tdmc_agents.fitting.checks.simulation import simulate
from tdmc_agents.fitting.choices import Choices
from tdmc_agents.fitting.comparison import compare_fits, held_out, integrated_bic
from tdmc_agents.fitting.estimation import fit
from tdmc_agents.fitting.exceedance import exceedance
from tdmc_agents.fitting.fits import Fits, FitWarning
from tdmc_agents.fitting.likelihood import Likelihood, log_likelihood
from tdmc_agents.fitting.parameters import Free
from tdmc_agents.fitting.reading import read_choices

__all__ = [
    "Candidate",
    "Choices",
    "FitWarning",
    "Fits",
    "Free",
    "Likelihood",
    "check_behaviour",
    "compare_fits",
    "exceedance",
    "fit",
    "held_out",
    "integrated_bic",
    "log_likelihood",
    "read_choices",
    "recover_models",
    "recover_parameters",
    "regressors",
    "simulate",
]
