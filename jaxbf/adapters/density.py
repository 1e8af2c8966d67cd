"""A distribution that NumPyro has no class for."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.constraints import Constraint

from jaxbf.numerics.arrays import Array


class Density(Distribution):
    """A site's distribution, known by its normalised log density `function(value, *arguments)`.

    Args:
        sampler: The same distribution in a form that can be drawn from, if there is one.
        is_normalised: False for a density that the user wrote, whose mass must be checked.
    """

    support = constraints.dependent
    pytree_data_fields = ("arguments", "support", "sampler")
    pytree_aux_fields = ("site", "function", "is_normalised")

    def __init__(
        self,
        site: str,
        function: Callable[..., Array],
        arguments: Sequence[Array],
        shape: tuple[int, ...],
        support: Constraint,
        sampler: Distribution | None = None,
        is_normalised: bool = True,
    ) -> None:
        self.site, self.function, self.arguments = site, function, list(arguments)
        self.support, self.sampler, self.is_normalised = support, sampler, is_normalised
        rank = len(shape) - support.event_dim
        super().__init__(shape[:rank], shape[rank:], validate_args=False)

    def log_prob(self, value: Array) -> Array:
        return self.function(value, *self.arguments)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        if self.sampler is not None:
            return self.sampler.expand(self.batch_shape).sample(key, sample_shape)
        if hasattr(self.support, "lower_bound") and self.support.is_discrete and not sample_shape:
            return self._count_up(jax.random.uniform(key, self.batch_shape))
        raise NotImplementedError(
            f"Only the density of {self.site!r} was converted, so jaxbf cannot simulate it. "
            "Simulate with the library that the model came from."
        )

    def _count_up(self, quantile: Array) -> Array:
        """Inverts an integer's distribution function by adding probabilities from the lowest."""

        def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            value, left, _ = state
            mass = jnp.exp(log_mass := self.log_prob(value))
            # The mass underflows in both tails. Go on through the first, and stop in the second,
            # which rounding can leave a remainder for.
            approaching = (left == quantile) & jnp.isfinite(log_mass)
            going = (left > mass) & ((mass > 0) | approaching)
            return value + going, jnp.where(going, left - mass, -1.0), going.any()

        lowest = jnp.full(self.batch_shape, self.support.lower_bound, int)
        start: tuple[Array, Array, Array] = lowest, quantile, jnp.array(True)
        return jax.lax.while_loop(lambda state: state[2], step, start)[0]
