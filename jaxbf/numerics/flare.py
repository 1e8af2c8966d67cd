"""A Gaussian whose first few coordinates may scale and bow the rest, fitted by its gradients.

With many coefficients, a noise or group scale widens or narrows all of them at once, and the mode
lies far from the mass. No ellipsoid at the mode fits that funnel.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbf.numerics.arrays import Array, barrier
from jaxbf.numerics.linear import column_sums, matmul

MAX_LEADING = 8
REACH = 4.0
"""Beyond this many standard deviations the fit has seen nothing, so the flare goes no further."""
STEPS = 8


class Flare(NamedTuple):
    """Coordinate i becomes z exp(scalings[i] @ h) + bows[i] @ (h² - 1), for the leading ones h.

    Both matrices are strictly lower triangular, so the Jacobian is the product of the scales.
    """

    scalings: Array
    bows: Array

    def __call__(self, z: Array) -> tuple[Array, Array]:
        """The image of points shaped (dimension, count), and the log of the Jacobian."""
        leading = z[: self.bows.shape[1]].clip(-REACH, REACH)
        log_scales = matmul(self.scalings, leading)
        flared = z * jnp.exp(log_scales) + matmul(self.bows, leading**2 - 1)
        return barrier(flared), column_sums(log_scales)

    def pull_back(self, z: Array, gradient: Array) -> Array:
        """The gradient in z of a log density of the flared points, with the Jacobian."""
        count = self.bows.shape[1]
        leading = z[:count].clip(-REACH, REACH)
        direct = gradient * jnp.exp(self.scalings @ leading)
        through = self.scalings.T @ (z * direct + 1) + 2 * leading * (self.bows.T @ gradient)
        return direct.at[:count].add(jnp.where(leading == z[:count], through, 0))


class Flared(NamedTuple):
    """The image of a standard normal z under mean + root @ flare(z)."""

    mean: Array
    root: Array
    log_volume: Array
    flare: Flare


def fit(
    gradients: Callable[[Array], Array], z: Array, mean: Array, basis: Array, order: Array
) -> Flared:
    """Move a Gaussian to where the density's gradient in z is most nearly -z.

    Each step regresses that gradient on z, which is Newton's step on the variational bound.

    Args:
        gradients: Of the log density, at points shaped (dimension, count).
        z: Standard normal draws of that shape, several times more than the dimension.
        mean: The centre to start from.
        basis: The square root of the covariance to start from.
        order: The coordinates, with those first that may scale the others.
    """
    dimension, leading = len(mean), min(MAX_LEADING, len(mean) - 1)
    below = np.tri(dimension, leading, -1)
    # Exact first and second moments, and no odd ones, leave a Gaussian with no sampling noise.
    z = jnp.linalg.qr(z.T)[0].T * np.sqrt(z.shape[1])
    z = jnp.hstack([z, -z])
    count = z.shape[1]

    def damped(moments: Array) -> Array:
        return below * (moments / 2).clip(-0.2, 0.2)

    def step(now: Flared, _: None) -> tuple[Flared, None]:
        slopes = now.root.T @ gradients(now.mean[:, None] + now.root @ now.flare(z)[0])
        excess = jnp.nan_to_num(now.flare.pull_back(z, slopes) + z).clip(-30, 30)
        drift, linear = excess.mean(1), excess @ z.T / count
        curvatures, axes = jnp.linalg.eigh(jnp.eye(dimension) - linear)
        half = axes / jnp.sqrt(curvatures.clip(0.4, 8))
        change = jnp.linalg.cholesky(half @ half.T)
        shift = half @ (half.T @ drift)
        shift *= jnp.minimum(1, 3 / jnp.abs(shift).max())
        rest = (excess - drift[:, None] - linear @ z) * (half**2).sum(1, keepdims=True) / count
        scalings = now.flare.scalings + 0.7 * damped((z * rest) @ z[:leading].T)
        bows = now.flare.bows + 0.5 * damped(rest @ (z[:leading] ** 2 - 1).T)
        scales = jnp.exp(scalings @ shift[:leading])
        flare = Flare(scalings @ change[:leading, :leading], bows)
        log_volume = now.log_volume + jnp.log(scales * jnp.diag(change)).sum()
        root = now.root * scales
        return Flared(now.mean + root @ shift, root @ change, log_volume, flare), None

    triangle = jnp.linalg.qr(basis[order].T, mode="r").T
    log_volume = jnp.log(jnp.abs(jnp.diag(triangle))).sum()
    start = Flared(mean, triangle[np.argsort(order)], log_volume, Flare(0 * below, 0 * below))
    return lax.scan(step, start, length=STEPS)[0]
