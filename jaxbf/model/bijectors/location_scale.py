"""Bijectors for the parameters that make up hierarchies, which a centring can centre."""

from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.linalg import solve_triangular
from numpyro.distributions import Distribution

from jaxbf.model.bijectors.base import Bijector, Centring
from jaxbf.model.variates import Uniforms
from jaxbf.numerics.arrays import Array
from jaxbf.numerics.linear import MAX_UNROLLED


class LocationScale(Bijector):
    """value = loc + scale z, with the density taken on z so that a tiny scale does not round.

    With no centring the coordinate is z itself: the non-centred form. A centring uses instead the
    mean and spread that the value would have given its parents and Gaussian data. That is centred
    where the data are strong, non-centred where they are weak, and exact for Gaussian data.
    Power-law tails are drawn in by sinh, or no proposal would give weights of finite variance.
    """

    FAMILIES = (dist.Normal, dist.StudentT, dist.Cauchy, dist.Laplace, dist.Logistic, dist.Gumbel)

    def __init__(self, prior: Distribution, value_shape: tuple[int, ...]) -> None:
        super().__init__(prior, value_shape)
        self.loc, self.scale = getattr(prior, "loc", 0.0), self._own_scale()
        self.heavy_tailed = isinstance(prior, dist.Cauchy | dist.StudentT)
        family = next((each for each in self.FAMILIES if isinstance(prior, each)), dist.Normal)
        df = [prior.df] if family is dist.StudentT else []
        self.standard = family(*df, validate_args=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value_shape

    def _own_scale(self) -> Array:
        return self.prior.scale

    def _location(self, z: Array) -> Array:
        """Each element's location, which in a correlated vector follows the z before it."""
        return self.loc

    def _in_turn(self, start: Array, gain: Array) -> Array:
        """The z that equals start - gain * (_location(z) - loc)."""
        return start

    def _conditional(self, centring: Centring) -> tuple[Array, Array]:
        """The spread of z under the centring, and its mean for each unit that loc is short."""
        strength = centring.root_precision * self.scale
        spread = jax.lax.rsqrt(1 + strength**2)
        return spread, (spread * strength) * (spread * centring.root_precision)

    def standardised(self, x: Array, centring: Centring | None) -> tuple[Array, Array]:
        """z at these coordinates, and dz/dx."""
        if centring is None:
            return (jnp.sinh(x), jnp.cosh(x)) if self.heavy_tailed else (x, None)
        spread, gain = self._conditional(centring)
        mean = gain * (centring.centre - self.loc)
        if self.heavy_tailed:
            return mean + jnp.sinh(spread * x), spread * jnp.cosh(spread * x)
        return self._in_turn(mean + spread * x, gain), spread

    def coordinates(self, z: Array, centring: Centring | None) -> Array:
        """The inverse of `standardised`."""
        spread: Array | float = 1.0
        if centring is not None:
            spread, gain = self._conditional(centring)
            z = z - gain * (centring.centre - self._location(z))
        return (jnp.arcsinh(z) if self.heavy_tailed else z) / spread

    def _value(self, z: Array) -> Array:
        return self._location(z) + jnp.where(self.scale < 0, np.nan, self.scale) * z

    def _constrain(self, x: Array, centring: Centring | None = None) -> tuple[Array, Array]:
        z, slope = self.standardised(x, centring)
        log_jacobian = 0.0 if slope is None else jnp.sum(jnp.log(slope))
        log_prior = jnp.sum(self.standard.log_prob(z)) + log_jacobian
        if self.heavy_tailed:
            log_prior = jnp.where(log_jacobian == np.inf, -np.inf, log_prior)
        return self._value(z), log_prior

    def unconstrain(self, value: Array, centring: Centring | None = None) -> Array:
        gain = jnp.broadcast_to(jnp.where(self.scale > 0, 1 / self.scale, 0.0), self.shape)
        return self.coordinates(self._in_turn(gain * (value - self.loc), gain), centring)

    def _draw(self, uniforms: Uniforms) -> tuple[Array, Array]:
        standard = self.standard
        if isinstance(standard, (dist.Cauchy, dist.Laplace, dist.Logistic, dist.Gumbel)):
            z = standard.icdf(uniforms.take(self.shape))
        else:
            z = uniforms.normal(self.shape)
        if isinstance(standard, dist.StudentT):
            half = standard.df / 2
            z *= jnp.exp((jnp.log(half) - uniforms.log_gamma(half, self.shape)) / 2)
        return self.coordinates(z, None), self._value(z)

    def recentre(self, x: Array, curvature: Array, centring: Centring) -> Centring:
        """A better centring, from the posterior's curvature in each coordinate at its mode."""
        z, slope = self.standardised(x, centring)
        data_to_prior = curvature / slope**2 - 1
        root_precision = jnp.sqrt(data_to_prior) / self.scale
        centre = self._value(z) + self.scale * z / data_to_prior
        informed = (data_to_prior > 0.02) & jnp.isfinite(root_precision * centre)
        return Centring(jnp.where(informed, root_precision, 0), jnp.where(informed, centre, 0))


class Multivariate(LocationScale):
    """A normal vector, as a chain of elements that are each normal given those before.

    Its density stays finite as a correlation nears 1 or a scale reaches 0.
    """

    @cached_property
    def _root(self) -> Array:
        if (covariance := vars(self.prior).get("covariance_matrix")) is None:
            return self.prior.scale_tril
        # A scale that is fixed at 0 leaves nothing to factorise.
        return jnp.where(jnp.any(covariance, (-2, -1), keepdims=True), self.prior.scale_tril, 0)

    def _own_scale(self) -> Array:
        return jnp.diagonal(self._root, 0, -2, -1)

    def _location(self, z: Array) -> Array:
        return self.loc + (jnp.tril(self._root, -1) * z[..., None, :]).sum(-1)

    def _in_turn(self, start: Array, gain: Array) -> Array:
        links = gain[..., None] * jnp.tril(self._root, -1)
        if start.shape[-1] > MAX_UNROLLED:
            return solve_triangular(links, start[..., None], lower=True, unit_diagonal=True)[..., 0]
        z: list[Array] = []
        for i in range(start.shape[-1]):
            z.append(start[..., i] - sum(links[..., i, j] * each for j, each in enumerate(z)))
        return jnp.stack(z, -1)


class RandomWalk(LocationScale):
    """Each element's location is the one before it."""

    def _own_scale(self) -> Array:
        return jnp.asarray(self.prior.scale)[..., None]

    def _location(self, z: Array) -> Array:
        return self.scale * (jnp.cumsum(z, -1) - z)

    def _in_turn(self, start: Array, gain: Array) -> Array:
        def step(level: jax.Array, own: tuple[Array, Array]) -> tuple[jax.Array, Array]:
            z = own[0] - own[1] * level
            return level + self.scale[..., 0] * z, z

        steps = jnp.moveaxis(start, -1, 0), jnp.moveaxis(gain, -1, 0)
        return jnp.moveaxis(jax.lax.scan(step, jnp.zeros_like(start[..., 0]), steps)[1], 0, -1)
