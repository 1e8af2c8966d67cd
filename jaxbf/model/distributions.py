"""What we need to know of NumPyro's distributions, seen through their wrappers."""

from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution, constraints, transforms

from jaxbf.numerics.arrays import Array, is_traced


def is_family(distribution: Distribution, *families: type[Distribution]) -> bool:
    """Whether it has the density of one of these classes; a subclass may have changed it."""
    return any(type(distribution).log_prob is family.log_prob for family in families)


def unwrap(distribution: Distribution) -> tuple[Distribution, Array | None]:
    """The distribution inside `expand`, `to_event` and `mask`, and its mask if it has one."""
    mask = None
    while True:
        if isinstance(distribution, dist.MaskedDistribution):
            given = jnp.asarray(distribution._mask, dtype=bool)
            mask = given if mask is None else mask & given
        elif isinstance(distribution, dist.Independent):
            if mask is not None:
                mask = mask.reshape(mask.shape + (1,) * distribution.reinterpreted_batch_ndims)
        elif not isinstance(distribution, dist.ExpandedDistribution):
            return distribution, mask
        distribution = distribution.base_dist


def element_support(distribution: Distribution) -> Any:
    """The support, without the wrapper that groups its elements."""
    support = distribution.support
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return support


def limits(distribution: Distribution) -> tuple[Array, Array]:
    """The lowest and highest value of each element, or None where there is no limit."""
    support = element_support(distribution)
    if isinstance(support, type(constraints.boolean)):
        return 0, 1
    return getattr(support, "lower_bound", None), getattr(support, "upper_bound", None)


def known_box(distribution: Distribution) -> tuple[Array, Array, bool] | None:
    """The limits, NaN where not yet known, and whether values are integers; None if no box."""
    support = element_support(distribution)
    if support.event_dim:
        return None
    low, high = (
        default if limit is None else np.nan if is_traced(limit) else np.asarray(limit, float)
        for limit, default in zip(limits(distribution), (-np.inf, np.inf), strict=True)
    )
    return low, high, support.is_discrete


def _layers(distribution: Distribution) -> Iterator[Distribution]:
    yield distribution
    for inner in vars(distribution).values():
        for each in inner if isinstance(inner, list | tuple) else [inner]:
            if isinstance(each, Distribution):
                yield from _layers(each)


def _is_infinite(value: Array) -> bool:
    return not is_traced(value) and bool(np.any(np.isinf(value)))


def is_improper(distribution: Distribution) -> bool:
    """Whether it is flat on an unbounded region, or otherwise has no normalising constant."""
    for layer in _layers(distribution):
        if isinstance(layer, dist.ImproperUniform | dist.Unit):
            return True
        if isinstance(layer, dist.Uniform) and any(map(_is_infinite, (layer.low, layer.high))):
            return True
        if _is_infinite(vars(layer).get("scale", 1)):
            return True
    return False


def check_prior(name: str, prior: Any) -> None:
    """Refuse priors that look like one density and are another."""
    if not isinstance(prior, Distribution):
        raise TypeError(
            f"The prior of {name!r} returned {type(prior).__name__}, not a NumPyro distribution."
        )
    for layer in _layers(prior):
        if isinstance(layer, dist.MaskedDistribution):
            raise ValueError(
                f"The prior of {name!r} is masked, which makes it improper, and a marginal "
                "likelihood needs a proper prior. Remove .mask(...)."
            )
        parts = getattr(layer, "component_distributions", ())
        atom = any(isinstance(each, dist.Delta) for part in parts for each in _layers(part))
        if (atom or hasattr(layer, "gate")) and not layer.support.is_discrete:
            raise ValueError(
                f"The prior of {name!r} mixes a point mass with a density. Give it an indicator, "
                "such as {'on': dist.Bernoulli(0.5)}, and use p['on'] * value in the likelihood; "
                "or compare the model with model.fix(...)."
            )
        steps = getattr(layer, "transforms", [])
        steps = [part for step in steps for part in getattr(step, "parts", [step])]
        if any(isinstance(step, transforms.OrderedTransform) for step in steps):
            raise ValueError(
                f"The prior of {name!r} is an ordered transform of an unordered density, which is "
                "not the distribution of sorted draws. Give it the unordered prior and sort it in "
                "the likelihood with jnp.sort, which keeps the prior normalised."
            )


def check_fixed_value(name: str, prior: Distribution, value: Array) -> None:
    """Refuse a value of the wrong shape, or beyond the prior's support and its boundary."""
    if not fits(value.shape, prior.shape()):
        raise ValueError(
            f"Cannot fix {name!r}, of shape {prior.shape()}, at a value of shape {value.shape}."
        )
    low, high = limits(prior)
    if is_traced(value, low, high):
        return
    low, high = -np.inf if low is None else np.asarray(low), np.inf if high is None else high
    allowed = (value >= low) & (value <= np.asarray(high))
    if not np.all(allowed) or (prior.support.is_discrete and np.any(value % 1)):
        raise ValueError(
            f"Cannot fix {name!r} at {value}, which is outside its prior's support, "
            f"{prior.support}. Choose a value inside it or on its boundary."
        )


def fits(shape: tuple[int, ...], into: tuple[int, ...]) -> bool:
    """Whether a shape broadcasts to another without enlarging it."""
    pairs = zip(shape[::-1], into[::-1], strict=False)
    return len(shape) <= len(into) and all(length in (1, full) for length, full in pairs)
