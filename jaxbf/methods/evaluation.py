"""The log likelihood at parameters that the user gives."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbf.compiler import Vectorised
from jaxbf.execution.batches import chunk_size, map_batch
from jaxbf.execution.programs import on_cpu, tracing
from jaxbf.methods.evidence import Batch, check_inputs
from jaxbf.model.model import Arrays, Model
from jaxbf.model.parameters import complete, given_parameters
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array, namespace
from jaxbf.numerics.linear import in_blocks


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

    def evaluate(part: tuple) -> Array:
        return job.run(_evaluate, common=(part[1],), plain=tracing() or len(part[0]) < 256).T

    chunk = chunk_size(count, 2**16 if on_cpu() else 2**20)
    result = map_batch(evaluate, (np.empty((count, 0)), values), chunk)
    result = namespace(result).where(checked.invalid, np.nan, result)
    return checked.shaped(result.T.reshape(job.size, *shape))


def _evaluate(target: Target, data: Arrays, _seed: Array, flat: Arrays, plain: bool) -> Array:
    """`plain` keeps the model as written, which is quick to compile and can be differentiated."""

    def at(values: Arrays) -> Array:
        return target.log_likelihood(complete(target, data, values), data)

    if not flat:
        return at({})[None]
    if plain:
        return jax.lax.map(at, flat, batch_size=max(1, 2**22 // target.cost.work))
    columns = [value.astype(float).reshape(len(value), -1) for value in flat.values()]
    edges, joined = np.cumsum([each.shape[1] for each in columns]), jnp.hstack(columns)
    fast = Vectorised(
        lambda x: at(dict(zip(flat, jnp.split(x, edges[:-1]), strict=True))), joined[0]
    )
    return in_blocks(fast, joined.T, target.cost.width)
