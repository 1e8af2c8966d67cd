"""From the user's posterior draws to chains of coordinates."""

from typing import Any

import jax
import numpy as np

from jaxbf.api import weighted_draws
from jaxbf.model.likelihood import with_rank
from jaxbf.model.model import Arrays
from jaxbf.model.samples import read_samples, unconstrain_draw
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array
from jaxbf.numerics.trees import select
from jaxbf.runtime.batches import map_batch
from jaxbf.runtime.job import Job, require_host, run_one
from jaxbf.runtime.runner import Runner

CHUNK = 4096


def unconstrain_samples(
    job: Job, samples: Any, is_batch: bool, invalid: Array
) -> tuple[Array, Array]:
    """Coordinates shaped (data sets, chains, draws, dimension), and the invalid data sets.

    Those now include any with a draw that its prior rules out. It is an error if that is all.
    Weighted draws come back resampled, so that they have equal weights.
    """
    require_host("Bridge")
    draws, weights = read_samples(samples, job.target, job.size if is_batch else None)
    if weights is None:
        found = [_unconstrain(single, select(draws, i)) for i, single in enumerate(job.singly())]
    else:
        length = weighted_draws.resampled_length(weights)
        found = [
            _unconstrain_weighted(single, select(draws, i), weights[i], length)
            for i, single in enumerate(job.singly())
        ]
    faults = [fault for _, fault in found]
    refused = invalid | np.array(faults, bool)
    if refused.all():
        raise ValueError(faults[np.argmin(invalid)])
    return np.stack([x for x, _ in found]), refused


def _unconstrain_weighted(
    job: Job, draws: Arrays, weights: Array, length: int
) -> tuple[Array, str]:
    nothing = np.zeros((len(weights), length, job.target.dimension))
    if fault := weighted_draws.fault(weights):
        return nothing, fault
    # A draw of weight zero may hold anything, so the heaviest stands in for it.
    heaviest = np.unravel_index(weights.argmax(), weights.shape)
    used = {
        name: np.where(with_rank(weights > 0, value.ndim), value, value[heaviest])
        for name, value in draws.items()
    }
    x, fault = _unconstrain(job, used)
    if fault:
        return nothing, fault
    _, log_likelihood = Runner.of(job).problem().log_densities(x.reshape(-1, x.shape[-1]).T)
    generator = np.random.default_rng(int(job.reseeded("resampling").seeds[0]))
    heights = log_likelihood.reshape(weights.shape)
    return weighted_draws.resample(x, weights, heights, length, generator), ""


def _unconstrain(job: Job, draws: Arrays) -> tuple[Array, str]:
    shape = next(iter(draws.values())).shape[:2]
    flat = {name: value.reshape(-1, *value.shape[2:]) * 1.0 for name, value in draws.items()}
    generator = np.random.default_rng(int(job.seeds[0]))
    jitter = generator.random((np.prod(shape), job.target.dimension * any(job.target.integers)))
    x, allowed = map_batch(lambda part: run_one(job, _coordinates, *part), (flat, jitter), CHUNK)
    x = x.reshape(*shape, -1)
    for name, flags in ((name, allowed[name]) for name in job.target.free):
        if not flags.all():
            return x, (
                f"{np.sum(~flags):,} draws of {name!r}, such as {flat[name][flags.argmin()]}, are "
                "missing or outside its prior's support. Give draws from this model, of the "
                "parameters themselves and not their unconstrained forms."
            )
    if not (finite := np.isfinite(x)).all():
        # A draw that rounded onto the edge of its support is as far out as any other.
        x = x.clip(x.min((0, 1), where=finite, initial=0), x.max((0, 1), where=finite, initial=0))
    return x, ""


def _coordinates(target: Target, data: Arrays, _seed: Array, draws: Arrays, jitter: Array) -> tuple:
    return jax.vmap(lambda draw, within: unconstrain_draw(target, draw, data, within))(
        draws, jitter
    )
