"""Marginal likelihoods and Bayes factors on JAX."""

import os

import jax

if "JAX_ENABLE_X64" not in os.environ:
    jax.config.update("jax_enable_x64", True)

from jaxbf.methods.evidence import evidence
from jaxbf.methods.grid import Grid
from jaxbf.methods.monte_carlo import MonteCarlo
from jaxbf.model.model import Model
from jaxbf.results.bayes_factor import BayesFactor
from jaxbf.results.comparison import Comparison
from jaxbf.results.evidence import Evidence
from jaxbf.results.status import Status, UnreliableWarning

__all__ = ["BayesFactor", "Comparison", "Evidence", "Status", "UnreliableWarning"]
