"""The model at any number of points, for host loops over one data set. Points are rows."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbf.compiler import Vectorised
from jaxbf.model.bijectors import Centring
from jaxbf.model.model import Arrays
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array, barrier
from jaxbf.numerics.linear import in_blocks
from jaxbf.numerics.points import Random
from jaxbf.runtime.averaging import probe_nans
from jaxbf.runtime.job import Job, run_one
from jaxbf.runtime.workers import map_tasks

BLOCK = 4096


def log_densities(
    job: Job, x: Array, centring: Centring, towards: Array = 0.0, pull: float = 0.0
) -> Array:
    """The log prior and log likelihood at any number of points, or part of the way to another."""
    towards = np.broadcast_to(towards, x.shape[-1])

    def block(start: int) -> Array:
        part = x[start : start + BLOCK]
        part = part if len(part) == BLOCK else np.resize(part, (BLOCK, x.shape[-1]))
        return run_one(job, _densities, part, centring, towards, pull)

    return np.hstack([np.empty((2, 0)), *map_tasks(block, range(0, len(x), BLOCK))])[:, : len(x)]


def log_posterior(job: Job, x: Array, centring: Centring, *moved: Any) -> Array:
    """Their sum, with -inf for NaN."""
    with np.errstate(invalid="ignore"):
        values = np.add(*log_densities(job, x, centring, *moved))
    return np.where(values < np.inf, values, -np.inf)


def convert(job: Job, x: Array, old: Centring, new: Centring) -> Array:
    """The same points, of any leading shape, in another centring."""
    if not job.target.children:
        return x
    flat = x.reshape(-1, x.shape[-1])
    padded = np.resize(flat, (-(-len(flat) // 1024), 1024, x.shape[-1]))
    parts = [run_one(job, _convert, block, old, new) for block in padded]
    return np.concatenate(parts)[: len(flat)].reshape(x.shape)


def judge_nans(job: Job, best: Array, broken: Array) -> tuple[bool, Arrays]:
    """Whether any of these uncentred points is NaN by a fault in the model, and where."""
    if not len(broken):
        return False, {k: np.full(v.shape, np.nan) for k, v in job.target.values.items()}
    return run_one(job, _probe_nans, best, np.resize(broken, (8, job.target.dimension)))


def prior_draws(
    target: Target, data: Arrays, seed: Array, count: int = BLOCK
) -> tuple[Array, Array]:
    """A stage: independent draws with no centring, and their log weights."""
    u = Random(seed, target.uniforms, count).block(0, target.origin.dtype)
    x, log_weight = Vectorised(lambda u: target.draw(u, data)[::2], target.unit_point)(barrier(u))
    return x.T, log_weight


def _densities(
    target: Target,
    data: Arrays,
    _seed: Array,
    x: Array,
    centring: Centring,
    towards: Array,
    pull: Array,
) -> Array:
    moved = jnp.where(pull > 0, x + pull * (towards - x), x)
    return jnp.stack(in_blocks(target.vectorised(data, centring), moved.T, target.cost.width))


def _convert(
    target: Target, data: Arrays, _seed: Array, x: Array, old: Centring, new: Centring
) -> Array:
    return jax.vmap(lambda x: target.convert(x, data, old, new))(x)


def _probe_nans(target: Target, data: Arrays, _seed: Array, best: Array, broken: Array) -> tuple:
    return probe_nans(target, data, best, broken)
