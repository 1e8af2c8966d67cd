"""Bijectors for positive, bounded and integer parameters."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.nn import log_sigmoid, sigmoid
from jax.scipy.special import gammaln, ndtr, ndtri

from jaxbf.model.bijectors.base import Bijector, Centring, Elementwise
from jaxbf.model.bijectors.interval import Interval
from jaxbf.model.distributions import is_family, limits
from jaxbf.model.families import log_density
from jaxbf.model.variates import Uniforms
from jaxbf.numerics.arrays import Array
from jaxbf.numerics.special import normal_quantile


class HalfNormal(Interval):
    """Drawn through our own normal quantile, which is several times faster than NumPyro's."""

    def _draw(self, uniforms: Uniforms) -> tuple[Array, Array]:
        value = -self.prior.scale * normal_quantile(uniforms.take(self.shape) / 2, jnp.log)
        return self.unconstrain(value), value


class Gamma(Elementwise):
    """x = log(value). The density is taken on x, as a vague prior's value often underflows."""

    def terms(self, x: Array) -> tuple[Array, Array]:
        shape, rate, value = self.prior.concentration * 1.0, self.prior.rate, jnp.exp(x)
        return value, shape * (x + jnp.log(rate)) - rate * value - gammaln(shape)

    def _draw(self, uniforms: Uniforms) -> tuple[Array, Array]:
        x = uniforms.log_gamma(self.prior.concentration, self.shape) - jnp.log(self.prior.rate)
        return x, jnp.exp(x)


class Beta(Elementwise):
    """x = logit(value), with the density taken on x."""

    def terms(self, x: Array) -> tuple[Array, Array]:
        a, b = self.prior.concentration1 * 1.0, self.prior.concentration0 * 1.0
        log_beta = gammaln(a) + gammaln(b) - gammaln(a + b)
        return sigmoid(x), a * log_sigmoid(x) + b * log_sigmoid(-x) - log_beta

    def _draw(self, uniforms: Uniforms) -> tuple[Array, Array]:
        a, b = self.prior.concentration1, self.prior.concentration0
        x = uniforms.log_gamma(a, self.shape) - uniforms.log_gamma(b, self.shape)
        return x, sigmoid(x)


class Dirichlet(Bijector):
    """Stick-breaking, which makes the coordinates independent: each is the log of a share over the
    mean of the later ones. It works on logarithms, so as not to round away the corners."""

    def _constrain(self, x: Array, centring: Centring | None = None) -> tuple[Array, Array]:
        logits, zero = x - self._log_later_counts, jnp.zeros((*x.shape[:-1], 1))
        log_left = jnp.concatenate([zero, jnp.cumsum(log_sigmoid(-logits), -1)], -1)
        log_shares = log_left + jnp.concatenate([log_sigmoid(logits), zero], -1)
        alpha = jnp.broadcast_to(self.prior.concentration * 1.0, self.value_shape)
        constant = jnp.sum(gammaln(alpha.sum(-1))) - jnp.sum(gammaln(alpha))
        return jnp.exp(log_shares), jnp.sum(alpha * log_shares) + constant

    def unconstrain(self, value: Array, centring: Centring | None = None) -> Array:
        return self._from_logs(jnp.log(jnp.maximum(value, np.finfo(value.dtype).tiny)))

    def _draw(self, uniforms: Uniforms) -> tuple[Array, Array]:
        x = self._from_logs(uniforms.log_gamma(self.prior.concentration, self.value_shape))
        return x, self._constrain(x)[0]

    def _from_logs(self, logs: Array) -> Array:
        later = jax.lax.cumlogsumexp(jnp.asarray(logs[..., 1:]), logs.ndim - 1, reverse=True)
        return logs[..., :-1] - later + self._log_later_counts

    @property
    def _log_later_counts(self) -> Array:
        return np.log(np.arange(self.value_shape[-1] - 1, 0, -1))


class Integer(Elementwise):
    """Each integer owns a stretch of the real line, over which its probability is spread."""

    def terms(self, x: Array) -> tuple[Array, Array]:
        low, high = limits(self.prior)
        if high is None:
            offset, log_jacobian = jnp.exp(jnp.minimum(x, 40)), jnp.where(x < 40, x, -np.inf)
        else:
            count = jnp.asarray(high, float) - low + 1
            offset = jnp.minimum(count * ndtr(x), count - 1)
            log_jacobian = jnp.log(count) - (x**2 + np.log(2 * np.pi)) / 2
        value = (low + jnp.floor(offset)).astype(int)
        return value, log_density(self.prior, value) + self._by_event(log_jacobian)

    def unconstrain(
        self, value: Array, centring: Centring | None = None, within: Array = 0.5
    ) -> Array:
        low, high = limits(self.prior)
        offset = value - low + within
        return jnp.log(offset) if high is None else ndtri(offset / (high - low + 1))

    def _draw(self, uniforms: Uniforms) -> tuple[Array, Array]:
        uniform = is_family(self.prior, dist.DiscreteUniform)
        if not (uniform or self.has_sampler):
            return self._draw_weighted(uniforms)
        within = uniforms.take(self.shape)
        if uniform:
            x = normal_quantile(within, jnp.log)
            return x, self._constrain(x)[0]
        value = self._sample(uniforms.key()).astype(int)
        return self.unconstrain(value, within=within), value
