"""Posterior draws, from the same work that estimates the evidence."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbf.execution.batches import map_batch
from jaxbf.methods.evidence import Checked, exact_estimate
from jaxbf.methods.job import Job, concatenate, run_one
from jaxbf.methods.method import Method
from jaxbf.model.model import Arrays
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array
from jaxbf.numerics.linear import in_blocks
from jaxbf.results.evidence import Evidence


class Draws(NamedTuple):
    """Arrays lead with axes over the data sets and the draws."""

    evidence: Evidence
    parameters: dict[str, Array]
    log_likelihood: Array


def draw_posterior(checked: Checked, method: Method, draws: int) -> Draws:
    """One model's evidence and draws. Fixed parameters are included, as constants."""
    job = checked.job
    if job.target.dimension:
        estimate = checked.on_valid(partial(method.estimate, draws=draws))
        name, x = type(method).__name__, estimate.draws
    else:
        estimate = checked.on_valid(exact_estimate)
        name, x = "exact", np.zeros((job.size, draws, 0))
    found = [_values(single, x[index]) for index, single in enumerate(job.singly())]  # type: ignore[index]
    parameters, log_likelihood = concatenate(found)
    ordered = {name: parameters[name] for name in job.target.model.declared}
    return Draws(checked.wrap(estimate, name), ordered, log_likelihood)


def _values(job: Job, x: Array) -> tuple[Arrays, Array]:
    found = map_batch(lambda part: run_one(job, _place, part), x, 1024)
    return jax.tree.map(lambda leaf: leaf[None], found)


def _place(target: Target, data: Arrays, _seed: Array, x: Array) -> tuple[Arrays, Array]:
    parameters = jax.vmap(lambda point: target.place(point, data)[0])(x)
    _, log_likelihood = in_blocks(target.vectorised(data, None), x.T, target.cost[1])
    return parameters, jnp.asarray(log_likelihood)
