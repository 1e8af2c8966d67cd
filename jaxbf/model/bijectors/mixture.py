"""The bijector of a mixture, which covers the supports of all its components."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro.distributions import Distribution

from jaxbf.model.bijectors.base import Bijector
from jaxbf.model.bijectors.bounded import Beta, Gamma
from jaxbf.model.bijectors.interval import Interval
from jaxbf.model.distributions import components
from jaxbf.model.variates import Uniforms
from jaxbf.numerics.arrays import Array


class Mixture(Interval):
    """Each component is drawn by its own bijector, and one of them is chosen."""

    def __init__(
        self,
        prior: Distribution,
        value_shape: tuple[int, ...],
        bijector_of: Callable[..., Bijector],
    ) -> None:
        super().__init__(prior, value_shape)
        self._axis, self._stacked = prior.mixture_dim, isinstance(prior, dist.MixtureSameFamily)
        self._events = value_shape[: len(value_shape) - prior.event_dim]
        stacked_shape = (*self._events, prior.mixture_size, *prior.event_shape)
        shape = stacked_shape if self._stacked else value_shape
        self.parts = [bijector_of(each, shape) for each in components(prior)]
        kinds = {type(part) for part in self.parts}
        self.shares_coordinates = kinds in ({Beta}, {Gamma})
        """Whether the components take their densities on our coordinates, where none rounds."""

    def _join(self, each: list[Array]) -> Array:
        return each[0] if self._stacked else jnp.stack(each, self._axis)

    @property
    def _log_shares(self) -> Array:
        return jax.nn.log_softmax(self.prior.mixing_distribution.logits)

    def terms(self, x: Array) -> tuple[Array, Array]:
        if not self.shares_coordinates:
            return super().terms(x)
        spread = jnp.expand_dims(x, self._axis) if self._stacked else x
        logs = self._join([part.terms(spread)[1] for part in self.parts])  # type: ignore[attr-defined]
        return self._map(x)[0], jax.nn.logsumexp(self._log_shares + self._by_event(logs), -1)

    def _draw(self, uniforms: Uniforms) -> tuple[Array, Array]:
        edges = jnp.cumsum(jnp.exp(self._log_shares), -1)[..., :-1]
        index = jnp.sum(uniforms.take(self._events)[..., None] > edges, -1)
        chosen = index[..., None] == jnp.arange(self.prior.mixture_size)
        chosen = chosen.reshape(chosen.shape + (1,) * self.prior.event_dim)

        def choose(each: tuple[Array, ...]) -> Array:
            return jnp.where(chosen, self._join(list(each)), 0.0).sum(self._axis)

        coordinates, values = zip(*(part._draw(uniforms) for part in self.parts), strict=True)
        value = choose(values)
        return choose(coordinates) if self.shares_coordinates else self.unconstrain(value), value
