"""Which bijector suits which prior."""

from typing import Any

import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution, constraints, transforms

from jaxbf.internals import TRUNCATED
from jaxbf.model.bijectors.base import Bijector, Centring, Point
from jaxbf.model.bijectors.bounded import Beta, Dirichlet, Gamma, HalfNormal, Integer
from jaxbf.model.bijectors.circular import Circular
from jaxbf.model.bijectors.interval import Interval, Truncated, Uniform
from jaxbf.model.bijectors.location_scale import LocationScale, Multivariate, RandomWalk
from jaxbf.model.bijectors.mixture import Mixture
from jaxbf.model.bijectors.order_statistics import LocationScaleOrderStatistics, OrderStatistics
from jaxbf.model.distributions import (
    MIXTURES,
    element_support,
    is_box,
    is_custom,
    is_family,
    is_folded,
    is_improper,
    layers,
    limits,
    owner,
    steps_of,
    unwrap,
)
from jaxbf.model.ordered import Ordered
from jaxbf.model.periodic import is_circular
from jaxbf.model.variates import Uniforms
from jaxbf.numerics.arrays import Array, is_traced


class Transformed(Bijector):
    """A function of another parameter, whose coordinates it keeps."""

    def __init__(self, prior: Distribution, value_shape: tuple[int, ...]) -> None:
        super().__init__(prior, value_shape)
        self.transform = dist.transforms.ComposeTransform(prior.transforms)
        self.base = bijector_of(prior.base_dist, self.transform.inverse_shape(value_shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.base.shape

    def _constrain(self, x: Array, centring: Centring | None = None) -> tuple[Array, Array]:
        value, log_prior = self.base._constrain(x, centring)
        return self.transform(value), log_prior

    def unconstrain(self, value: Array, centring: Centring | None = None) -> Array:
        return self.base.unconstrain(self.transform.inv(value), centring)

    def _draw(self, uniforms: Uniforms) -> tuple[Array, Array]:
        x, value = self.base._draw(uniforms)
        return x, self.transform(value)


_BY_FAMILY: list[tuple[tuple[type[Distribution], ...], type[Bijector]]] = [
    ((dist.Delta,), Point),
    (LocationScale.FAMILIES, LocationScale),
    ((dist.MultivariateNormal,), Multivariate),
    ((dist.GaussianRandomWalk,), RandomWalk),
    ((dist.HalfNormal,), HalfNormal),
    ((dist.Gamma,), Gamma),
    ((dist.Beta,), Beta),
    ((dist.Dirichlet,), Dirichlet),
]

_BOUNDED_DENSITIES = (
    *Truncated.BASES,
    *TRUNCATED,
    *MIXTURES,
    dist.CategoricalLogits,
    dist.CategoricalProbs,
    dist.ExpandedDistribution,
    dist.Exponential,
    dist.FoldedDistribution,
    dist.HalfCauchy,
    dist.HalfNormal,
    dist.Uniform,
    dist.VonMises,
)


def bijector_of(prior: Distribution, value_shape: tuple[int, ...] | None = None) -> Bijector:
    """The bijector that suits a prior."""
    value_shape = prior.shape() if value_shape is None else value_shape
    inner, _ = unwrap(prior)
    if owner(inner, "log_prob") is Ordered:
        element = bijector_of(inner.base_dist, value_shape)
        kind = LocationScaleOrderStatistics if type(element) is LocationScale else OrderStatistics
        return kind(inner, element, _rises(element))
    bijector = _by_family(inner, value_shape)
    return Circular(bijector) if is_circular(inner) else bijector


def _rises(bijector: Bijector) -> bool:
    """Whether each element's value is known to rise with its coordinate."""
    if not isinstance(bijector, Transformed):
        return isinstance(bijector, LocationScale | Interval | Gamma | Beta)

    def rises(step: transforms.Transform) -> bool:
        if type(step) is transforms.AffineTransform:
            return not is_traced(step.scale) and bool(np.all(np.greater(step.scale, 0)))
        return type(step) in (transforms.ExpTransform, transforms.SigmoidTransform)

    return _rises(bijector.base) and all(map(rises, steps_of(bijector.prior)))


def _by_family(inner: Distribution, value_shape: tuple[int, ...]) -> Bijector:
    for families, kind in _BY_FAMILY:
        if is_family(inner, *families):
            return kind(inner, value_shape)
    if is_family(inner, dist.TransformedDistribution) and not is_folded(inner):
        return Transformed(inner, value_shape)
    if is_family(inner, dist.Uniform) and not is_improper(inner):
        return Uniform(inner, value_shape)
    if is_family(inner, *TRUNCATED) and is_family(inner.base_dist, *Truncated.BASES):
        return Truncated(inner, value_shape)
    bijector = density_bijector(inner, value_shape)
    if is_family(inner, *MIXTURES) and isinstance(bijector, Interval):
        return Mixture(inner, value_shape, bijector_of)
    return bijector


def density_bijector(inner: Distribution, value_shape: tuple[int, ...]) -> Bijector:
    """The bijector that knows no more of a prior than its support, its density and its draws."""
    support = element_support(inner)
    if support.is_discrete and support.event_dim == 0 and limits(inner)[0] is not None:
        return Integer(inner, value_shape)
    if support.is_discrete or constraints.is_dependent(support):
        raise NotImplementedError
    return (Interval if is_box(support) else Bijector)(inner, value_shape)


def innermost(bijector: Bijector) -> Any:
    """The bijector that holds the coordinates."""
    return innermost(bijector.base) if isinstance(bijector, Transformed) else bijector


def follows_centring(bijector: Bijector, dependent: bool) -> bool:
    """Whether a centring can improve its coordinates, given whether its prior has parents."""
    inner = innermost(bijector)
    in_hierarchy = dependent and isinstance(inner, LocationScale | LocationScaleOrderStatistics)
    return in_hierarchy or isinstance(inner, Circular)


def is_exact(bijector: Bijector) -> bool:
    """Whether a bijector holds a mass of 1 by construction, so that there is nothing to check."""
    bijector = innermost(bijector)
    if isinstance(bijector, OrderStatistics):
        return is_exact(bijector.element)
    parts = list(layers(bijector.prior))
    # An adapter vouches for the densities that it takes from another library's own families.
    if any(is_custom(part) and not getattr(part, "is_normalised", False) for part in parts):
        return False
    if is_custom(bijector.prior):
        return True
    if type(bijector) not in (Interval, Mixture) or bijector.prior.event_shape:
        return True
    if isinstance(bijector, Mixture) and bijector.shares_coordinates:
        return True
    # The others may pile up so near to a limit that values round to it. StudentT holds a Chi2.
    return all(is_family(part, *_BOUNDED_DENSITIES) or type(part) is dist.Chi2 for part in parts)
