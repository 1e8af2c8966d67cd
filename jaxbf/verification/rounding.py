"""Measures the rounding in a log likelihood, as it was written and as it was compiled."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxbf.compiler.sensitivity import with_results_nudged
from jaxbf.model.bijectors import Centring
from jaxbf.model.model import Arrays
from jaxbf.model.target import Target
from jaxbf.model.values import log_likelihoods
from jaxbf.numerics.arrays import Array, namespace
from jaxbf.runtime.job import Job

POINTS, STEP = 12, 37
"""The step is in units of the last place: enough for every intermediate value to round anew."""
NEGLIGIBLE = 1e-3


class Rounding(NamedTuple):
    """In the log likelihood, for each data set."""

    written: Array
    compiled: Array
    """How far the compiled form lies from the written one."""

    @property
    def total(self) -> Array:
        return 2 * (self.written + self.compiled)

    @property
    def compiling_hurts(self) -> Array:
        return self.compiled > namespace(self).maximum(3 * self.written, NEGLIGIBLE / 2)


def measure_rounding(job: Job, x: Array, centring: Centring | None) -> Rounding:
    """At one weighty point of each data set, by differences along a line (Moré and Wild 2011).

    The steps are so short that third differences cancel the function and leave its noise. Medians
    keep an edge or a jump from passing for noise.
    """
    work = 2**9 * max(job.target.cost.work, job.target.data_size)
    written, compiled, nudged = job.run(_along_a_line, x, centring, work=work, brief=not job.many)
    xp = namespace(written)
    with np.errstate(all="ignore"):
        # Noise of standard deviation 1 gives third differences whose median size is 3.
        noise = _median_size(xp.diff(written, 3)) / 3
        # A posterior about as narrow as the gaps between floats is summed, and not integrated.
        curvature = _median_size(xp.diff(written, 2)) / STEP**2
        coarseness = 2 * xp.exp(-2 * math.pi**2 / curvature)
        # Along so short a line, a probability that has all but rounded to 1 does not move.
        cancellation = _median_size(nudged - written[..., :1])
        return Rounding(noise + coarseness + cancellation, _median_size(compiled - written))


def _median_size(values: Array) -> Array:
    """Of the finite values on the last axis; 0 if there are none."""
    xp = namespace(values)
    finite = xp.isfinite(values)
    sizes = xp.sort(xp.where(finite, abs(values), np.inf), -1)
    middle = xp.take_along_axis(sizes, finite.sum(-1, keepdims=True) // 2, -1)[..., 0]
    return xp.where(finite.any(-1), middle, 0)


def _along_a_line(
    target: Target, data: Arrays, _seed: Array, x: Array, centring: Centring | None
) -> tuple[Array, ...]:
    def line(value: Array) -> Array:
        steps = STEP * np.arange(POINTS).reshape(-1, *[1] * value.ndim)
        if not jnp.issubdtype(value.dtype, jnp.floating):
            return value + 0 * steps
        # Towards zero, floats only get denser, so every point is exact.
        return value + steps * (jnp.nextafter(value, 0) - value)

    parameters, _ = target.constrain(x, data, centring)
    points = {name: line(jnp.asarray(parameters[name])) for name in target.free}
    nudged = with_results_nudged(lambda values: target.log_likelihood(values, data), parameters)
    written, compiled = (log_likelihoods(target, data, points, plain) for plain in (True, False))
    return written, compiled, nudged[None]
