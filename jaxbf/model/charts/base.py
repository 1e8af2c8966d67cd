"""What a chart is, and the one that serves any continuous prior."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution, biject_to

from jaxbf.model.variates import Uniforms
from jaxbf.numerics.arrays import Array


class Frame(NamedTuple):
    """A Gaussian summary of what the data say of each coordinate, which centres a hierarchy."""

    root_precision: Array
    centre: Array


class Chart:
    """The general case: NumPyro's transform to the support, and its quantiles or its sampler."""

    def __init__(self, prior: Distribution, value_shape: tuple[int, ...]) -> None:
        self.prior, self.value_shape = prior, value_shape

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the coordinates."""
        return biject_to(self.prior.support).inverse_shape(self.value_shape)

    def place(self, x: Array, frame: Frame | None = None) -> tuple[Array, Array]:
        """The parameter at these coordinates, and the log prior density of the coordinates."""
        transform = biject_to(self.prior.support)
        value = transform(x)
        log_jacobian = jnp.sum(transform.log_abs_det_jacobian(x, value))
        return value, jnp.sum(self.prior.log_prob(value)) + log_jacobian

    def locate(self, value: Array, frame: Frame | None = None) -> Array:
        """The coordinates of a parameter value."""
        return biject_to(self.prior.support).inv(value)

    def draw(self, uniforms: Uniforms) -> tuple[Array, Array]:
        """A prior draw: its coordinates with no frame, and its value."""
        if not self.prior.event_shape and _works(self.prior.icdf, np.full(self.value_shape, 0.5)):
            value = self.prior.icdf(uniforms.take(self.value_shape))
        elif _works(lambda: self._sample(jax.random.key(0))):
            value = self._sample(uniforms.key())
        else:
            return self._draw_weighted(uniforms)
        return self.locate(value), value

    def _sample(self, key: Array) -> Array:
        batch_shape = self.value_shape[: len(self.value_shape) - self.prior.event_dim]
        return self.prior.expand(batch_shape).sample(key)

    def _draw_weighted(self, uniforms: Uniforms) -> tuple[Array, Array]:
        """With only a density to go on, weight draws from a wide Cauchy distribution."""
        x = 2 * jnp.tan(np.pi * (uniforms.take(self.shape) - 0.5))
        value, log_prior = self.place(x)
        uniforms.log_weight += log_prior + jnp.sum(jnp.log(np.pi * (2 + x**2 / 2)))
        return x, value


def _works(function: Callable, *arguments: Array) -> bool:
    try:
        jax.eval_shape(lambda *given: function(*given), *arguments)
    except (NotImplementedError, ImportError):
        return False
    return True


class Point(Chart):
    """A parameter that the others determine, so it has no coordinates."""

    shape = (0,)

    def place(self, x: Array, frame: Frame | None = None) -> tuple[Array, Array]:
        value = (
            self.prior.v if isinstance(self.prior, dist.Delta) else getattr(self.prior, "loc", 0.0)
        )
        return jnp.broadcast_to(value, self.value_shape), jnp.zeros(())

    def locate(self, value: Array, frame: Frame | None = None) -> Array:
        return jnp.zeros(0)

    def draw(self, uniforms: Uniforms) -> tuple[Array, Array]:
        return jnp.zeros(0), self.place(None)[0]
