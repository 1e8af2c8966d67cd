"""Posterior draws, from the same work that estimates the evidence."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxbf.api.evidence import Checked
from jaxbf.estimators.method import Method
from jaxbf.model.model import Arrays
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array
from jaxbf.numerics.linear import in_blocks
from jaxbf.numerics.trees import concatenate
from jaxbf.results.evidence import Evidence
from jaxbf.runtime.batches import map_batch
from jaxbf.runtime.job import Job, run_one
from jaxbf.runtime.resampling import BLOCK


class Draws(NamedTuple):
    """Arrays lead with axes over the data sets and the draws."""

    evidence: Evidence
    parameters: dict[str, Array]
    log_likelihood: Array


def draw_posterior(checked: Checked, method: Method, draws: int) -> Draws:
    """One model's evidence and draws. Fixed parameters are included, as constants."""
    evidence, x = checked.evidence_and_draws(method, draws)
    return Draws(evidence, *constrain_draws(checked.job, x))


def constrain_draws(job: Job, x: Array) -> tuple[dict[str, Array], Array]:
    """The parameters and log likelihood at coordinates shaped (data sets, draws, dimension)."""
    found = [_values(single, x[index]) for index, single in enumerate(job.singly())]
    parameters, log_likelihood = concatenate(found)
    return {name: parameters[name] for name in job.target.model.declared}, log_likelihood


def _values(job: Job, x: Array) -> tuple[Arrays, Array]:
    found = map_batch(lambda part: run_one(job, _constrain, part), x, BLOCK)
    return jax.tree.map(lambda leaf: leaf[None], found)


def _constrain(target: Target, data: Arrays, _seed: Array, x: Array) -> tuple[Arrays, Array]:
    parameters = jax.vmap(lambda point: target.constrain(point, data)[0])(x)
    _, log_likelihood = in_blocks(target.vectorised(data, None), x.T, target.cost.width)
    return parameters, jnp.asarray(log_likelihood)
