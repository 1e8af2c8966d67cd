"""Gradients of a target's densities, in whichever form is cheaper."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbf.compiler import Vectorised, plain_cost
from jaxbf.model.model import Arrays
from jaxbf.numerics.arrays import Array
from jaxbf.numerics.lapack import unbatched

Densities = Callable[[Array], tuple[Array, Array]]


class Gradients(NamedTuple):
    """How to differentiate one target."""

    cost: int
    """The operations in one gradient, or 0 if JAX cannot differentiate the model."""
    compiled: bool
    """Whether to differentiate the compiled form, because its data reduce to a few sums."""
    calls_lapack: bool

    @staticmethod
    def of(target: Any) -> "Gradients":
        def cost(compiled: bool) -> int:
            def find(data: Arrays) -> int:
                written = lambda x: target.log_densities(x, data, None)  # noqa: E731
                densities = Vectorised(written, target.origin).at_one if compiled else written
                return plain_cost(jax.grad(lambda x: sum(densities(x))), target.origin)

            try:
                return target.measure(find)
            except (ValueError, TypeError, NotImplementedError):
                return 0

        written = cost(False)
        reduced = cost(True) if written > 8 * target.cost.work else 0
        return Gradients(reduced or written, reduced > 0, target.cost.calls_lapack)

    def at_columns(self, densities: Densities, x: Array, *powers: Array) -> tuple[Array, Array]:
        """The sum of the densities, each times its power, and its gradient, at each column.

        Args:
            densities: The `Vectorised` form if `compiled`, and otherwise those of one point.
        """

        def total(x: Array, prior_power: Array, likelihood_power: Array) -> Array:
            log_prior, log_likelihood = densities(x)
            return prior_power * log_prior + likelihood_power * log_likelihood

        def block(own: tuple) -> tuple[Array, Array]:
            if not self.compiled:
                slope = unbatched(jax.value_and_grad(total), self.calls_lapack)
                return jax.vmap(slope, -1, -1)(*own)
            values, pull_back = jax.vjp(lambda x: total(x, *own[1:]), own[0])
            return values, pull_back(jnp.ones_like(values))[0]

        # As many at once as fit in cache.
        count, room = x.shape[1], max(1, 2**21 // self.cost)
        if (blocks := -(-count // room)) == 1:
            return block((x, *powers))
        index = np.resize(np.arange(count), (blocks, -(-count // blocks)))
        stacks = tuple(jnp.moveaxis(jnp.asarray(each)[..., index], -2, 0) for each in (x, *powers))
        values, gradients = jax.lax.map(block, stacks)
        return values.ravel()[:count], jnp.hstack(gradients)[:, :count]
