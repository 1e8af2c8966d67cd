"""The support of an ordered prior: vectors that never fall, between limits."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from numpyro.distributions import biject_to, constraints, transforms

from jaxbf.numerics.arrays import Array, namespace


class SortedVectors(constraints.Constraint):
    """A limit is None where there is none. Ties are allowed, as close values round to them."""

    event_dim = 1

    def __init__(self, low: Array | None, high: Array | None) -> None:
        self.low, self.high = low, high

    @property
    def lower_bound(self) -> Array:
        return -np.inf if self.low is None else self.low

    @property
    def upper_bound(self) -> Array:
        return np.inf if self.high is None else self.high

    def __call__(self, x: Array) -> Array:
        within = (x >= self.lower_bound) & (x <= self.upper_bound)
        return within.all(-1) & ~falls(x)

    def __repr__(self) -> str:
        return f"SortedVectors(lower_bound={self.lower_bound}, upper_bound={self.upper_bound})"

    def feasible_like(self, prototype: Array) -> Array:
        return biject_to(self)(jnp.zeros(jnp.shape(prototype)))

    def tree_flatten(self) -> tuple[Any, Any]:
        return (self.low, self.high), (("low", "high"), {})


def falls(x: Array) -> Array:
    """Whether any element of a vector is less than the one before it."""
    return namespace(x).any(x[..., 1:] < x[..., :-1], -1)


@biject_to.register(SortedVectors)
def _transform(support: SortedVectors) -> transforms.Transform:
    """For NumPyro's own samplers. Every step after the first keeps the order."""
    low, high = support.low, support.high
    steps = [transforms.OrderedTransform()]
    if low is not None:
        limited = constraints.greater_than(low) if high is None else constraints.interval(low, high)
        steps.append(biject_to(limited))
    elif high is not None:
        steps += [transforms.AffineTransform(0.0, -1.0), biject_to(constraints.less_than(high))]
    return transforms.ComposeTransform(steps)
