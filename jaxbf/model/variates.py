"""Prior draws made from uniform numbers, with no rejection loops, so that they vectorise."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from jaxbf.numerics.arrays import Array
from jaxbf.numerics.special import normal_quantile


class Uniforms:
    """Hands out the coordinates of a point in the unit cube, and collects the draw's weight."""

    def __init__(self, read: Callable[[int, int], Array]) -> None:
        self._read = read
        self.used = 0
        self.log_weight: Array = 0.0

    def take(self, shape: tuple[int, ...]) -> Array:
        start, self.used = self.used, self.used + math.prod(shape)
        return self._read(start, self.used).reshape(shape)

    def normal(self, shape: tuple[int, ...]) -> Array:
        return normal_quantile(self.take(shape), jnp.log)

    def key(self) -> Array:
        """A JAX key, for distributions that can only be sampled."""
        words = (self.take((2,)) * 2.0**32).astype(jnp.uint32)
        return jax.random.wrap_key_data(jnp.asarray(words), impl="threefry2x32")

    def log_gamma(self, concentration: Array, shape: tuple[int, ...]) -> Array:
        """The log of a Gamma draw, which does not underflow however small the concentration.

        This is the proposal of Marsaglia and Tsang (2000) for concentration + 1. Where they
        accept or reject, we weight by the same ratio, which stays within 5% of 1 in the bulk.
        """
        d = jnp.asarray(concentration, float) + 2 / 3
        z = self.normal(shape)
        root = 1 + z / jnp.sqrt(9 * d)
        log_cube = 3 * jnp.log(jnp.abs(root))
        constant = (d - 1 / 6) * jnp.log(d) - d - gammaln(d + 1 / 3) + math.log(2 * math.pi) / 2
        log_ratio = constant + z**2 / 2 + d * (log_cube - root**3 + 1)
        self.log_weight += jnp.sum(jnp.where(root > 0, log_ratio, -np.inf))
        return jnp.log(d) + log_cube + jnp.log(self.take(shape)) / concentration
