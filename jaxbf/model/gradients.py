"""Gradients of a target's densities, in whichever form is cheaper."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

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
    origin: jax.ShapeDtypeStruct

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
        reduced = cost(True) if written > 30 * target.cost.work + 30_000 else 0
        return Gradients(reduced or written, reduced > 0, target.cost.calls_lapack, target.origin)

    def slope(self, densities: Densities, combine: Callable[..., Array]) -> Callable:
        """The value and gradient of `combine(*densities(x), *more)`, for `(x, *more)`.

        Build it outside any loop. Where the model has no gradient, it gives zero.
        """
        densities = Vectorised(densities, self.origin).at_one if self.compiled else densities

        def value(x: Array, *more: Array) -> Array:
            return combine(*densities(x if self.cost else jax.lax.stop_gradient(x)), *more)

        return unbatched(jax.value_and_grad(value), self.calls_lapack)

    def at_each(self, slope: Callable, points: Array) -> Any:
        """The slope at each row, taking as many at once as fit in cache."""
        together = 2 ** max(1, 2**21 // self.cost).bit_length() // 2
        return jax.lax.map(slope, points, batch_size=math.gcd(len(points), together))
