"""Marginal likelihoods and Bayes factors on JAX."""

import os

import jax

if "JAX_ENABLE_X64" not in os.environ:
    jax.config.update("jax_enable_x64", True)

from jaxbf import default, exact, plot
from jaxbf.adapters import from_numpyro, from_pymc
from jaxbf.comparison.convergence import convergence
from jaxbf.comparison.criteria import criteria, dic
from jaxbf.comparison.factors import bayes_factor, compare
from jaxbf.comparison.jumping import product_space
from jaxbf.comparison.maxima import maximum_likelihood, maximum_posterior
from jaxbf.comparison.ordinates import savage_dickey
from jaxbf.comparison.posteriors import posterior, posterior_likelihood_ratio
from jaxbf.comparison.restrictions import restriction
from jaxbf.methods.auto import Auto
from jaxbf.methods.bridge import Bridge
from jaxbf.methods.evaluation import log_likelihood
from jaxbf.methods.evidence import evidence
from jaxbf.methods.grid import Grid
from jaxbf.methods.importance import Importance
from jaxbf.methods.laplace import Laplace
from jaxbf.methods.monte_carlo import MonteCarlo
from jaxbf.methods.smc import SMC
from jaxbf.model.model import Model
from jaxbf.model.simulation import simulate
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
