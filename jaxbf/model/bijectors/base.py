"""What a bijector is, and the one that serves any continuous prior."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution, biject_to

from jaxbf.model.distributions import is_numpyros, layers, owner
from jaxbf.model.families import log_density
from jaxbf.model.validity import nan_if_any_invalid
from jaxbf.model.variates import Uniforms
from jaxbf.numerics.arrays import Array


class Centring(NamedTuple):
    """A Gaussian summary of what the data say of each coordinate.

    It centres a hierarchy, and turns a circle so that its cut lies opposite the mode.
    """

    root_precision: Array
    centre: Array


class Bijector:
    """The general case: NumPyro's transform to the support, and its quantiles or its sampler."""

    def __init__(self, prior: Distribution, value_shape: tuple[int, ...]) -> None:
        self.prior, self.value_shape = prior, value_shape

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the coordinates."""
        return biject_to(self.prior.support).inverse_shape(self.value_shape)

    def constrain(self, x: Array, centring: Centring | None = None) -> tuple[Array, Array]:
        """The parameter at these coordinates, and the log prior density of the coordinates."""
        value, log_prior = self._constrain(x, centring)
        return value, log_prior + nan_if_any_invalid(self.prior)

    def draw(self, uniforms: Uniforms) -> tuple[Array, Array]:
        """A prior draw: its coordinates with no centring, and its value."""
        uniforms.log_weight += nan_if_any_invalid(self.prior)
        return self._draw(uniforms)

    def _constrain(self, x: Array, centring: Centring | None = None) -> tuple[Array, Array]:
        transform = biject_to(self.prior.support)
        value = transform(x)
        log_jacobian = jnp.sum(transform.log_abs_det_jacobian(x, value))
        return value, jnp.sum(log_density(self.prior, value)) + log_jacobian

    def unconstrain(self, value: Array, centring: Centring | None = None) -> Array:
        """The coordinates of a parameter value."""
        return biject_to(self.prior.support).inv(value)

    def matches(self, given: Array, recovered: Array) -> Array:
        """Whether a value came back from its coordinates, as only one in the support does."""
        # Values in float32 need the slack.
        return jnp.all(jnp.abs(recovered - given) <= 1e-5 * (1 + jnp.abs(recovered)))

    @property
    def has_quantiles(self) -> bool:
        """Whether the prior has an `icdf` that belongs to its density."""
        usable = not self.prior.event_shape and _matches_density(self.prior, "icdf")
        return usable and _works(self.prior.icdf, np.full(self.value_shape, 0.5))

    @property
    def has_sampler(self) -> bool:
        """Whether the prior has a `sample` that belongs to its density."""
        usable = _matches_density(self.prior, "sample")
        return usable and _works(lambda: self._sample(jax.random.key(0)))

    def _draw(self, uniforms: Uniforms) -> tuple[Array, Array]:
        if self.has_quantiles:
            value = self.prior.icdf(uniforms.take(self.value_shape))
        elif self.has_sampler:
            value = self._sample(uniforms.key())
        else:
            return self._draw_weighted(uniforms)
        return self.unconstrain(value), value

    def _sample(self, key: Array) -> Array:
        batch_shape = self.value_shape[: len(self.value_shape) - self.prior.event_dim]
        return self.prior.expand(batch_shape).sample(key)

    def _draw_weighted(self, uniforms: Uniforms) -> tuple[Array, Array]:
        """With only a density to go on, weight draws from a wide Cauchy distribution."""
        x = 2 * jnp.tan(np.pi * (uniforms.take(self.shape) - 0.5))
        value, log_prior = self._constrain(x)
        uniforms.log_weight += log_prior + jnp.sum(jnp.log(np.pi * (2 + x**2 / 2)))
        return x, value


def _matches_density(prior: Distribution, method: str) -> bool:
    """A subclass that overrides only one of `log_prob` and a way to draw has parted them."""

    def matches(layer: Distribution) -> bool:
        density, drawing = owner(layer, "log_prob"), owner(layer, method)
        return density is drawing or (is_numpyros(density) and is_numpyros(drawing))

    return all(map(matches, layers(prior)))


class Elementwise(Bijector):
    """A bijector with one coordinate for each element."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value_shape

    def terms(self, x: Array) -> tuple[Array, Array]:
        """The values at these coordinates, and the log prior density of each event's own."""
        raise NotImplementedError

    def _constrain(self, x: Array, centring: Centring | None = None) -> tuple[Array, Array]:
        value, log_priors = self.terms(x)
        return value, jnp.sum(log_priors)

    def _by_event(self, logs: Array) -> Array:
        return jnp.sum(logs, tuple(range(-self.prior.event_dim, 0)))


def _works(function: Callable, *arguments: Array) -> bool:
    try:
        jax.eval_shape(lambda *given: function(*given), *arguments)
    except (NotImplementedError, ImportError):
        return False
    return True


class Point(Bijector):
    """A parameter that the others determine, so it has no coordinates."""

    shape = (0,)

    def _constrain(self, x: Array, centring: Centring | None = None) -> tuple[Array, Array]:
        if not isinstance(self.prior, dist.Delta):
            return jnp.broadcast_to(getattr(self.prior, "loc", 0.0), self.value_shape), 0.0
        events = self.value_shape[: len(self.value_shape) - self.prior.event_dim]
        log_factor = jnp.sum(jnp.broadcast_to(self.prior.log_density, events), dtype=float)
        return jnp.broadcast_to(self.prior.v, self.value_shape), log_factor

    def unconstrain(self, value: Array, centring: Centring | None = None) -> Array:
        return jnp.zeros(0)

    def _draw(self, uniforms: Uniforms) -> tuple[Array, Array]:
        value, log_factor = self._constrain(None)
        uniforms.log_weight += log_factor
        return jnp.zeros(0), value
