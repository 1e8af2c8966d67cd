"""Marginal likelihoods and Bayes factors on JAX."""

import os

import jax

if "JAX_ENABLE_X64" not in os.environ:
    jax.config.update("jax_enable_x64", True)

from jaxbf import default, exact, plot
from jaxbf.adapters import from_numpyro, from_pymc
from jaxbf.api.convergence import convergence
from jaxbf.api.criteria import criteria, dic
from jaxbf.api.evidence import evidence
from jaxbf.api.factors import bayes_factor, compare
from jaxbf.api.log_likelihood import log_likelihood
from jaxbf.api.maxima import maximum_likelihood, maximum_posterior
from jaxbf.api.posteriors import posterior, posterior_likelihood_ratio
from jaxbf.api.product_space import product_space
from jaxbf.api.restrictions import restriction
from jaxbf.api.savage_dickey import savage_dickey
from jaxbf.api.simulation import simulate
from jaxbf.estimators.auto import Auto
from jaxbf.estimators.bridge import Bridge
from jaxbf.estimators.grid import Grid
from jaxbf.estimators.importance import Importance
from jaxbf.estimators.laplace import Laplace
from jaxbf.estimators.monte_carlo import MonteCarlo
from jaxbf.estimators.smc import SMC
from jaxbf.model.model import Model
from jaxbf.model.ordered import Ordered
from jaxbf.model.periodic import Periodic
from jaxbf.results.bayes_factor import BayesFactor
from jaxbf.results.comparison import Comparison
from jaxbf.results.evidence import Evidence
from jaxbf.results.status import Status, UnreliableWarning
from jaxbf.studies.calibration import calibration
from jaxbf.studies.running import study
from jaxbf.studies.study import Study

__all__ = [
    "SMC",
    "Auto",
    "BayesFactor",
    "Bridge",
    "Comparison",
    "Evidence",
    "Grid",
    "Importance",
    "Laplace",
    "Model",
    "MonteCarlo",
    "Ordered",
    "Periodic",
    "Status",
    "Study",
    "UnreliableWarning",
    "bayes_factor",
    "calibration",
    "compare",
    "convergence",
    "criteria",
    "default",
    "dic",
    "evidence",
    "exact",
    "from_numpyro",
    "from_pymc",
    "log_likelihood",
    "maximum_likelihood",
    "maximum_posterior",
    "plot",
    "posterior",
    "posterior_likelihood_ratio",
    "product_space",
    "restriction",
    "savage_dickey",
    "simulate",
    "study",
]
