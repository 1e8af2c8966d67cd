"""Climbing to a maximum by Newton's method, in a trust region that adapts to the function."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbf.numerics.arrays import Array, barrier
from jaxbf.numerics.lapack import unbatched

MAX_GROWTH = 8.0


class Summit(NamedTuple):
    """Where a climb ended."""

    x: Array
    value: Array
    basis: Array
    """Columns that whiten the function: basis @ basis.T is minus the inverse Hessian."""
    log_volume: Array
    """log |det basis|."""
    converged: Array
    curved: Array
    """Whether the function curves down in every direction."""
    evaluations: Array


class _Climb(NamedTuple):
    summit: Summit
    slope: Array
    """The gradient in the basis, which is also Newton's step."""
    radius: Array
    stretch: Array
    done: Array


def climb(
    value_and_gradient: Callable[[Array], tuple[Array, Array]],
    start: Array,
    basis: Array,
    log_volume: Array,
    steps: Array,
    tolerance: float = 1e-8,
) -> Summit:
    """Maximise a function of a vector, from a start and a rough basis for its scales.

    Each step takes the Hessian from differences of the gradient along the current basis, and
    whitens the basis by it. So only the gradient is compiled, and badly scaled or correlated
    coordinates do no harm. Eigenvalues count by their size, which leads away from saddles.
    """
    dimension, epsilon = len(start), float(np.finfo(start.dtype).eps)
    spacing = 0.05 if epsilon > 1e-10 else 1e-5
    offsets = spacing * np.eye(dimension + 1, dimension, -1, dtype=start.dtype)
    probe = jax.vmap(value_and_gradient)
    eigh = unbatched(lambda matrix: tuple(jnp.linalg.eigh(matrix)), dimension > 4)

    def step(state: _Climb) -> _Climb:
        here, slope, radius, stretch, _ = state
        length = jnp.linalg.norm(slope)
        fraction = jnp.minimum(stretch, radius / length)
        x = here.x + here.basis @ (fraction * slope)
        values, gradients = barrier(probe(x + offsets @ here.basis.T))
        gradients = gradients @ here.basis
        hessian = (gradients[1:] - gradients[0]) / spacing
        smooth = jnp.isfinite(hessian).all()
        curvatures, axes = eigh(jnp.where(smooth, -hessian, 0))
        scales = jnp.minimum(lax.rsqrt(jnp.abs(curvatures)), MAX_GROWTH)
        new_slope = gradients[0] @ axes * scales

        noise = 16 * epsilon * jnp.abs(values[0])
        gain, first = values[0] - here.value, here.evaluations == 0
        expected = length**2 * fraction * (1 - jnp.minimum(fraction, 1) / 2)
        better = (gain >= -noise) & jnp.isfinite(values[0]) & smooth
        converged = new_slope @ new_slope < tolerance + noise
        curved = curvatures.min() > MAX_GROWTH**-2
        # The Hessian is accurate only if the basis that it was taken in was about right.
        flat = (new_slope @ new_slope < tolerance**2) & ~first
        settled = (curved | flat) & (scales.min() > 0.1)
        there = Summit(
            x,
            values[0],
            here.basis @ axes * scales,
            here.log_volume + jnp.log(scales).sum(),
            converged,
            curved,
            here.evaluations,
        )
        summit = jax.tree.map(lambda a, b: jnp.where(better, a, b), there, here)
        new_length = jnp.linalg.norm(new_slope)
        # The basis changes at each step, so a good step frees the next one to be Newton's own.
        widened = jnp.where(
            gain > expected / 4, 4 * jnp.maximum(radius, new_length * fraction), radius
        )
        radius = jnp.where(better, jnp.where(first, new_length, widened), length * fraction / 4)
        return _Climb(
            summit._replace(evaluations=here.evaluations + dimension + 1),
            jnp.where(better, new_slope, slope),
            jnp.maximum(radius, 1e-12),
            # On an exponential wall each Newton step gains more than it expects, and too little.
            jnp.where(better & (gain > 1.1 * expected) & (length > 3), 2 * stretch, 1.0),
            jnp.where(better, converged & settled, radius < 1e-6),
        )

    def unfinished(state: _Climb) -> Array:
        return ~state.done & (state.summit.evaluations < steps * (dimension + 1))

    no, one = jnp.asarray(False), jnp.ones((), start.dtype)
    begin = Summit(start, -np.inf * one, basis, log_volume * one, no, no, jnp.zeros((), int))
    return lax.while_loop(unfinished, step, _Climb(begin, 0 * start, one, one, no)).summit
