"""The prior of ordered parameters: the order statistics of independent, like draws."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution, constraints, transforms

from jaxbf.model.distributions import (
    MIXTURES,
    is_custom,
    is_numpyros,
    layers,
    limits,
    steps_of,
    unwrap,
)
from jaxbf.model.sorted_vectors import SortedVectors, falls
from jaxbf.numerics.arrays import Array, is_traced

_EXAMPLE = "jaxbf.Ordered(dist.Normal(0, 2).expand([6]))"


class Ordered(Distribution):
    """The sorted draws of a vector whose k elements are independent and identically distributed.

    Its density is k! times that of the elements where they rise, and 0 elsewhere. Use it for cut
    points, change points and the means of a mixture. It gives the same evidence as `jnp.sort` in
    the likelihood, with one mode where that makes k!.

    Args:
        distribution: A continuous univariate distribution with an axis over the elements, such as
            `dist.Normal(0, 2).expand([6])`. The last axis is sorted, and the arguments may vary
            only along the others.
    """

    pytree_data_fields = ("base_dist",)

    def __init__(self, distribution: Distribution, *, validate_args: bool | None = None) -> None:
        self.base_dist = _element(distribution)
        shape = distribution.shape()
        super().__init__(shape[:-1], shape[-1:], validate_args=validate_args)

    @constraints.dependent_property(is_discrete=False, event_dim=1)
    def support(self) -> SortedVectors:
        return SortedVectors(*limits(self.base_dist))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return jnp.sort(self.base_dist.expand(self.shape()).sample(key, sample_shape))

    def log_prob(self, value: Array) -> Array:
        value = jnp.asarray(value)
        value = jnp.broadcast_to(value, jnp.broadcast_shapes(value.shape, self.shape()))
        log_prob = self.base_dist.log_prob(value).sum(-1) + math.lgamma(self.event_shape[0] + 1)
        support = self.support
        beyond = (value < support.lower_bound) | (value > support.upper_bound)
        return jnp.where(falls(value) | beyond.any(-1), -np.inf, log_prob)


def _element(distribution: Any) -> Distribution:
    """The univariate distribution that all the elements have."""
    if not isinstance(distribution, Distribution):
        raise TypeError(
            f"Ordered takes a NumPyro distribution, not {type(distribution).__name__}: {_EXAMPLE}. "
            "If it depends on parameters or data, write lambda p, d: jaxbf.Ordered(...)."
        )
    element, mask = unwrap(distribution)
    name = type(element).__name__
    if mask is not None:
        raise ValueError("Ordered cannot sort a masked distribution. Remove .mask(...).")
    if element.event_shape:
        raise ValueError(
            f"Ordered needs independent elements, but {name} draws them jointly. Give it a "
            f"univariate family, as in {_EXAMPLE}; for an order under a joint prior, use "
            "jaxbf.restriction."
        )
    if element.support.is_discrete or isinstance(element, dist.Delta):
        raise ValueError(
            f"Ordered needs a continuous distribution, but draws from {name} can tie. Order "
            "continuous parameters and round them, or use jnp.sort in the likelihood."
        )
    if not distribution.shape() or not distribution.shape()[-1]:
        raise ValueError(
            f"Ordered needs a vector, but this {name} has shape {distribution.shape()}. Give the "
            f"number of elements with .expand, as in {_EXAMPLE}."
        )
    _require_alike(element)
    return element


def _require_alike(element: Distribution) -> None:
    """The factor k! holds only if the arguments are the same along the last axis."""
    if element.batch_shape[-1:] in ((), (1,)):
        return
    name = type(element).__name__
    arguments = jax.tree.leaves(element, is_leaf=_is_list_of_numbers)
    vectors = [
        each
        for each in arguments
        if _is_list_of_numbers(each) or np.shape(each)[-1:] not in ((), (1,))
    ]
    if is_traced(vectors) or any(map(_is_opaque, layers(element))):
        raise ValueError(
            f"Ordered needs identically distributed elements, and cannot tell whether those of "
            f"this {name} are, since its arguments have an axis over them. Give it arguments "
            f"without that axis, and repeat it with .expand, as in {_EXAMPLE}."
        )
    if any(np.any(each != each[..., :1]) for each in map(np.asarray, vectors)):
        raise ValueError(
            f"Ordered needs identically distributed elements, but the arguments of this {name} "
            f"differ along its last axis. Give them all one distribution, as in {_EXAMPLE}; or "
            "give priors to the first element and to positive gaps, and add those up."
        )


def _is_list_of_numbers(value: Any) -> bool:
    """NumPyro keeps a list as it is given, and JAX would take it for so many scalars."""
    parts = Distribution | transforms.Transform
    return isinstance(value, list | tuple) and not all(isinstance(each, parts) for each in value)


def _is_opaque(layer: Distribution) -> bool:
    """A mixture's last axis runs over components; a user's class may keep arguments anywhere."""
    own_steps = not all(is_numpyros(type(step)) for step in steps_of(layer))
    return isinstance(layer, MIXTURES) or is_custom(layer) or own_steps
