"""The bijector of a prior on a circle, which a centring can turn."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import erf, erfinv

from jaxbf.model.bijectors.base import Bijector, Centring, Elementwise
from jaxbf.model.distributions import extremes, is_family
from jaxbf.model.families import log_density
from jaxbf.model.variates import Uniforms
from jaxbf.numerics.arrays import Array


class Circular(Elementwise):
    """The circle is cut opposite its origin, and a probit map opens it onto the real line.

    The origin is the centring's `centre` wherever `root_precision` is positive, and otherwise the
    middle of the prior. A flat posterior is standard normal in these coordinates.
    """

    def __init__(self, on_interval: Bijector) -> None:
        """`on_interval` is the bijector that the prior would have if its ends were not joined."""
        super().__init__(on_interval.prior, on_interval.value_shape)
        self._on_interval = on_interval
        self.low, self.high = (end * 1.0 for end in extremes(self.prior))
        self._period = self.high - self.low

    def _origin(self, centring: Centring | None) -> Array:
        """In turns from the lower limit."""
        peaked = is_family(self.prior, dist.VonMises)
        middle = self._turns(self.prior.loc) if peaked else 0.5
        if centring is None:
            return middle
        return jnp.where(centring.root_precision > 0, self._turns(centring.centre), middle)

    def _turns(self, value: Array) -> Array:
        return (value - self.low) / self._period

    def standardised(self, x: Array, centring: Centring | None) -> tuple[Array, Array]:
        """The turns from the lower limit at these coordinates, and the log of their slope."""
        return self._origin(centring) + erf(x / np.sqrt(2)) / 2, -(x**2 + np.log(2 * np.pi)) / 2

    def coordinates(self, turns: Array, centring: Centring | None) -> Array:
        """The inverse of `standardised`. A point on the cut gets a finite coordinate."""
        offset = turns - self._origin(centring)
        most = 1 - np.finfo(offset.dtype).eps
        return np.sqrt(2) * erfinv(jnp.clip(2 * (offset - jnp.round(offset)), -most, most))

    def _value(self, turns: Array) -> Array:
        value = self.low + self._period * (turns - jnp.floor(turns))
        # Rounding can reach the upper limit. A constant in its place would have no gradient.
        return jnp.where(value < self.high, value, self.low + (value - self.high))

    def terms(self, x: Array, centring: Centring | None = None) -> tuple[Array, Array]:
        turns, log_slope = self.standardised(x, centring)
        value = self._value(turns)
        if is_family(self.prior, dist.Uniform):
            return value, log_slope + self._nan_if_no_period()
        log_jacobian = self._by_event(log_slope + jnp.log(self._period))
        return value, log_density(self.prior, value) + log_jacobian

    def _nan_if_no_period(self) -> Array:
        return jnp.where((self._period > 0) & (self._period < np.inf), 0.0, np.nan)

    def _constrain(self, x: Array, centring: Centring | None = None) -> tuple[Array, Array]:
        value, log_priors = self.terms(x, centring)
        return value, jnp.sum(log_priors)

    def unconstrain(self, value: Array, centring: Centring | None = None) -> Array:
        return self.coordinates(self._turns(jnp.asarray(value)), centring)

    def matches(self, given: Array, recovered: Array) -> Array:
        """A value at one end may come back at the other."""
        return super().matches(given, jnp.clip(given, self.low, self.high))

    def _draw(self, uniforms: Uniforms) -> tuple[Array, Array]:
        _, value = self._on_interval._draw(uniforms)
        uniforms.log_weight += jnp.sum(self._nan_if_no_period())
        return self.unconstrain(value), value

    def recentre(self, x: Array, curvature: Array, centring: Centring) -> Centring:
        """The centring that puts the origin at the mode, and so the cut opposite it."""
        centre = self._value(self.standardised(x, centring)[0])
        found = jnp.isfinite(centre)
        return Centring(jnp.where(found, 1 / self._period, 0), jnp.where(found, centre, 0))
