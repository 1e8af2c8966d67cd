"""Quadrature on the real line, with nodes that move to where the integrand changes."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxbf.numerics.arrays import Array

NODES, ROUNDS = 2049, 7
_FURTHEST = 1e15


def cumulative_mass(
    log_density: Callable[[Array], Array], hints: Array
) -> tuple[Array, Array, Array]:
    """For several densities at once: nodes, the mass up to each, and the error of the total.

    Args:
        log_density: Takes and returns arrays shaped (densities, nodes).
        hints: For each density, fewer than `NODES` points at which it may have mass.
    """
    spread = np.sinh(np.arcsinh(_FURTHEST) * np.linspace(-1, 1, NODES - hints.shape[1]))
    hints = jnp.nan_to_num(hints).clip(-_FURTHEST, _FURTHEST)
    start: Array = jnp.sort(jnp.hstack([hints, np.tile(spread, (len(hints), 1))]))

    def refine(x: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        logs = log_density(x)
        # Overflow at the far nodes gives NaN or infinity.
        logs = jnp.where(logs < np.inf, logs, -np.inf)
        peak = jnp.nan_to_num(logs.max(1, keepdims=True), neginf=0)
        heights, widths = jnp.exp(logs - peak), jnp.diff(x)
        # The geometric mean is not thrown by a node next to a pole.
        areas = widths * jnp.exp((logs[:, 1:] + logs[:, :-1]) / 2 - peak)
        need = jnp.sqrt(widths * jnp.abs(jnp.diff(heights))) + 1e-300
        # A share of the nodes stays where it is, so that nothing found is lost.
        ranks = _from_zero(0.7 * need / need.sum(1, keepdims=True) + 0.3 / (NODES - 1))
        moved = jax.vmap(jnp.interp, (None, 0, 0))(np.linspace(0, 1, NODES), ranks, x)
        return moved, (x, _from_zero(areas) * jnp.exp(peak))

    _, (x, mass) = jax.lax.scan(refine, start, length=ROUNDS)
    return x[-1], mass[-1], jnp.ptp(mass[-3:, :, -1], 0)


def _from_zero(steps: Array) -> Array:
    return jnp.pad(jnp.cumsum(steps, 1), ((0, 0), (1, 0)))
