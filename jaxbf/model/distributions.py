"""What we need to know of NumPyro's distributions, seen through their wrappers."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution, constraints, transforms

from jaxbf.internals import mask_of
from jaxbf.model.sorted_vectors import SortedVectors, falls
from jaxbf.numerics.arrays import Array, is_traced, namespace

MIXTURES = dist.MixtureGeneral, dist.MixtureSameFamily


def owner(distribution: Distribution, attribute: str) -> type:
    """The class from which it has this method or property."""
    return next(each for each in type(distribution).__mro__ if attribute in vars(each))


def is_numpyros(kind: type) -> bool:
    """Whether NumPyro defines this class."""
    return kind.__module__.startswith("numpyro.distributions.")


def is_custom(distribution: Distribution) -> bool:
    """Whether its density or its support was written outside NumPyro."""
    written = (owner(distribution, each) for each in ("log_prob", "support"))
    return "support" in vars(distribution) or not all(map(is_numpyros, written))


def is_family(distribution: Distribution, *families: type[Distribution]) -> bool:
    """Whether it has the density and support of one of these; a subclass may have changed them."""
    same_density = isinstance(distribution, families) and any(
        owner(distribution, "log_prob") in family.__mro__ for family in families
    )
    return same_density and not is_custom(distribution)


def unwrap(distribution: Distribution) -> tuple[Distribution, Array | None]:
    """The distribution inside `expand`, `to_event` and `mask`, and its mask if it has one."""
    mask = None
    while True:
        if isinstance(distribution, dist.MaskedDistribution):
            given = jnp.asarray(mask_of(distribution), dtype=bool)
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


def components(mixture: Distribution) -> list[Distribution]:
    """A mixture's components. Those of one family are a single distribution, with an axis more."""
    if isinstance(mixture, dist.MixtureSameFamily):
        return [mixture.component_distribution]
    return list(mixture.component_distributions)


def steps_of(distribution: Distribution) -> list[transforms.Transform]:
    """The transforms that it applies to its base, in order, with compositions taken apart."""

    def parts(step: transforms.Transform) -> list[transforms.Transform]:
        return [p for each in step.parts for p in parts(each)] if hasattr(step, "parts") else [step]

    return [part for step in getattr(distribution, "transforms", []) for part in parts(step)]


def is_even(step: transforms.Transform) -> bool:
    """Whether a transform gives x and -x the same value."""
    if isinstance(step, transforms.PowerTransform) and not is_traced(step.exponent):
        return not np.any(np.asarray(step.exponent) % 2)
    return isinstance(step, transforms.AbsTransform)


def is_folded(distribution: Distribution) -> bool:
    """Whether it transforms two values of a scalar base into one."""
    if distribution.event_shape or not any(map(is_even, steps_of(distribution))):
        return False
    ends = extremes(distribution.base_dist)
    for step in steps_of(distribution):
        if is_even(step) and (is_traced(ends[0]) or np.any(np.less(ends[0], 0))):
            return not distribution.base_dist.support.is_discrete
        ends = _image(ends, step)
    return False


def limits(distribution: Distribution) -> tuple[Array, Array]:
    """The lowest and highest value of each element, or None where there is no limit."""
    low, high = extremes(distribution)
    return None if is_endless(low) else low, None if is_endless(high) else high


def is_endless(end: Array) -> bool:
    """Whether a limit is known to be infinite for every element."""
    return not is_traced(end) and bool(np.isinf(end).all())


def extremes(distribution: Distribution) -> tuple[Array, Array]:
    """The limits, infinite where there are none. A compound's `support` is often not its own."""
    inner, _ = unwrap(distribution)
    if element_support(inner).event_dim:
        return bounds(element_support(inner))
    if is_family(inner, dist.Delta) and not inner.event_shape:
        return inner.v, inner.v
    if is_family(inner, *MIXTURES):
        return _hull(inner)
    if hasattr(inner, "gate") and not is_custom(inner):
        low, high = extremes(inner.base_dist)
        return _least([low, 0]), -_least([-high, 0])
    if type(inner) in (dist.TransformedDistribution, dist.FoldedDistribution):
        return reduce(_image, steps_of(inner), extremes(inner.base_dist))
    return bounds(element_support(inner))


def bounds(support: Any) -> tuple[Array, Array]:
    """The limits that a constraint states."""
    if isinstance(support, type(constraints.boolean)):
        return 0, 1
    return getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)


def _least(ends: list[Array]) -> Array:
    if any(is_endless(end) and np.all(np.less(end, 0)) for end in ends):
        return -np.inf
    return reduce(namespace(ends).minimum, ends)


def _hull(mixture: Distribution) -> tuple[Array, Array]:
    def over_components(end: Array) -> Array:
        axis = mixture.mixture_dim
        has_axis = isinstance(mixture, dist.MixtureSameFamily) and np.ndim(end) >= -axis
        return namespace(end).min(end, axis) if has_axis else end

    lows, highs = zip(*map(extremes, components(mixture)), strict=True)
    low = _least([over_components(end) for end in lows])
    return low, -_least([over_components(-end) for end in highs])


def _image(ends: tuple[Array, Array], step: transforms.Transform) -> tuple[Array, Array]:
    """Where a transform takes an interval. What is known while tracing stays known."""
    low, high = ends
    if is_even(step):
        low, high = -_least([-low, high, 0]), -_least([low, -high])
    if type(step) is transforms.AbsTransform:
        return low, high
    if type(step) is transforms.ExpTransform:
        return namespace(low).exp(low), namespace(high).exp(high)
    if type(step) is transforms.AffineTransform and not is_traced(step.scale):
        if np.all(np.less(step.scale, 0)):
            low, high = -high, -low
        elif not np.all(np.greater(step.scale, 0)):
            return -np.inf, np.inf
        low, high = (e if is_endless(e) else step.loc + abs(step.scale) * e for e in (low, high))
        return low, high
    # A transform's codomain follows from the domain that it was told of, which may be too narrow.
    return (-np.inf, np.inf) if type(step) is transforms.AffineTransform else bounds(step.codomain)


def is_box(support: Any) -> bool:
    """Whether a constraint does no more than bound each element."""
    bounded = hasattr(support, "lower_bound") or hasattr(support, "upper_bound")
    return not support.event_dim and (bounded or support is constraints.real)


def known_box(distribution: Distribution) -> tuple[Array, Array, bool] | None:
    """The limits, NaN where not yet known, and whether values are integers; None if no box."""
    support = element_support(distribution)
    if support.event_dim:
        return None
    low, high = (
        np.nan if is_traced(end) else np.asarray(end, float) for end in extremes(distribution)
    )
    return low, high, support.is_discrete


def layers(distribution: Distribution) -> Iterator[Distribution]:
    """The distribution, and all that it is built from."""
    yield distribution
    for inner in vars(distribution).values():
        for each in inner if isinstance(inner, list | tuple) else [inner]:
            if isinstance(each, Distribution):
                yield from layers(each)


def _is_infinite(value: Array) -> bool:
    return not is_traced(value) and bool(np.any(np.isinf(value)))


def is_improper(distribution: Distribution) -> bool:
    """Whether it is flat on an unbounded region, or otherwise has no normalising constant."""
    for layer in layers(distribution):
        if isinstance(layer, dist.ImproperUniform | dist.Unit):
            return True
        if isinstance(layer, dist.Uniform) and any(map(_is_infinite, (layer.low, layer.high))):
            return True
        if _is_infinite(vars(layer).get("scale", 1)):
            return True
    return False


def _is_atom(distribution: Distribution) -> bool:
    return any(isinstance(each, dist.Delta) for each in layers(distribution))


def check_prior(name: str, prior: Any) -> None:
    """Refuse priors that look like one density and are another."""
    if not isinstance(prior, Distribution):
        raise TypeError(
            f"The prior of {name!r} returned {type(prior).__name__}, not a NumPyro distribution."
        )
    for layer in layers(prior):
        if isinstance(layer, dist.MaskedDistribution):
            raise ValueError(
                f"The prior of {name!r} is masked, which makes it improper, and a marginal "
                "likelihood needs a proper prior. Remove .mask(...)."
            )
        parts = getattr(layer, "component_distributions", ())
        atom = any(map(_is_atom, parts))
        if parts and len({part.support.is_discrete for part in parts if not _is_atom(part)}) > 1:
            raise ValueError(
                f"The prior of {name!r} mixes integers with a density. Give each part a parameter "
                "of its own, and choose between them with an indicator, such as dist.Bernoulli."
            )
        if (atom or hasattr(layer, "gate")) and not layer.support.is_discrete:
            raise ValueError(
                f"The prior of {name!r} mixes a point mass with a density. Give it an indicator, "
                "such as {'on': dist.Bernoulli(0.5)}, and use p['on'] * value in the likelihood; "
                "or compare the model with model.fix(...)."
            )
        if any(isinstance(step, transforms.OrderedTransform) for step in steps_of(layer)):
            raise ValueError(
                f"The prior of {name!r} is an ordered transform of an unordered density, which is "
                "not the distribution of sorted draws. For those, use jaxbf.Ordered, as in "
                "jaxbf.Ordered(dist.Normal(0, 2).expand([6]))."
            )


def check_fixed_value(name: str, prior: Distribution, value: Array) -> None:
    """Refuse a value of the wrong shape, or beyond the prior's support and its boundary."""
    if not fits(value.shape, prior.shape()):
        raise ValueError(
            f"Cannot fix {name!r}, of shape {prior.shape()}, at a value of shape {value.shape}."
        )
    ordered = isinstance(element_support(prior), SortedVectors)
    if ordered and value.ndim and not is_traced(value) and falls(np.asarray(value)).any():
        raise ValueError(f"Cannot fix {name!r} at {value}, since its prior is ordered. Sort it.")
    low, high = (-np.inf, np.inf) if is_family(prior, dist.Delta) else extremes(prior)
    if is_traced(value, low, high):
        return
    allowed = (value >= np.asarray(low)) & (value <= np.asarray(high))
    if not np.all(allowed) or (prior.support.is_discrete and np.any(value % 1)):
        raise ValueError(
            f"Cannot fix {name!r} at {value}, which is outside its prior's support, "
            f"{prior.support}. Choose a value inside it or on its boundary."
        )


def fits(shape: tuple[int, ...], into: tuple[int, ...]) -> bool:
    """Whether a shape broadcasts to another without enlarging it."""
    pairs = zip(shape[::-1], into[::-1], strict=False)
    return len(shape) <= len(into) and all(length in (1, full) for length, full in pairs)
