"""The log likelihood at parameters that the user gives."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxbf.api.evidence import Batch, check_inputs
from jaxbf.model.model import Arrays, Model
from jaxbf.model.parameters import given_parameters
from jaxbf.model.target import Target
from jaxbf.model.values import log_likelihoods
from jaxbf.numerics.arrays import Array, namespace
from jaxbf.numerics.trees import select
from jaxbf.runtime.batches import chunk_size, map_batch

CHECKED = 16
"""At this many draws, the compiled likelihood must agree with the written one."""


def log_likelihood(
    model: Model, data: Any, parameters: Mapping[str, Any], *, batch: Batch = None
) -> Array:
    """The log likelihood at one draw, or at many along the parameters' leading axes.

    With `batch`, the result gains a first axis over the data sets.
    """
    (checked,) = check_inputs([model], data, 0, batch)
    job, target = checked.job, checked.job.target
    values, shape = given_parameters(target, parameters)
    if absent := [name for name in target.free if name not in values]:
        raise ValueError(f"parameters needs a value for each of the model's; it lacks {absent}.")
    if not (count := math.prod(shape)):
        return checked.shaped(np.zeros((job.size, *shape)))

    def evaluate(values: Arrays, count: int, plain: bool) -> Array:
        def run(part: tuple) -> Array:
            return job.run(_evaluate, common=(part[1],), plain=plain).T

        chunk = chunk_size(count, 2**16)
        return map_batch(run, (np.empty((count, 0)), values), chunk)

    result = evaluate(values, count, plain := job.is_traced or count <= CHECKED or not values)
    if not plain:
        # Cancellation shows most where the log likelihood is near its peak.
        best = np.argpartition(-np.fmax.reduce(result, 1), CHECKED)[:CHECKED]
        written = evaluate(select(values, best), CHECKED, True)
        if not np.isclose(result[best], written, 1e-11, 1e-7, equal_nan=True).all():
            result = evaluate(values, count, True)
    result = namespace(result).where(checked.invalid, np.nan, result)
    return checked.shaped(result.T.reshape(job.size, *shape))


def _evaluate(target: Target, data: Arrays, _seed: Array, flat: Arrays, plain: bool) -> Array:
    return log_likelihoods(target, data, flat, plain)
