"""Which chart suits which prior."""

from typing import Any

import numpyro.distributions as dist
from numpyro.distributions import Distribution, constraints

from jaxbf.model.charts.base import Chart, Frame, Point
from jaxbf.model.charts.bounded import Beta, Dirichlet, Gamma, HalfNormal, Integer
from jaxbf.model.charts.location_scale import LocationScale, Multivariate, RandomWalk
from jaxbf.model.distributions import element_support, is_family, limits, unwrap
from jaxbf.model.variates import Uniforms
from jaxbf.numerics.arrays import Array


class Transformed(Chart):
    """A function of another parameter, whose coordinates it keeps."""

    def __init__(self, prior: Distribution, value_shape: tuple[int, ...]) -> None:
        super().__init__(prior, value_shape)
        self.transform = dist.transforms.ComposeTransform(prior.transforms)
        self.base = chart_of(prior.base_dist, self.transform.inverse_shape(value_shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.base.shape

    def place(self, x: Array, frame: Frame | None = None) -> tuple[Array, Array]:
        value, log_prior = self.base.place(x, frame)
        return self.transform(value), log_prior

    def locate(self, value: Array, frame: Frame | None = None) -> Array:
        return self.base.locate(self.transform.inv(value), frame)

    def draw(self, uniforms: Uniforms) -> tuple[Array, Array]:
        x, value = self.base.draw(uniforms)
        return x, self.transform(value)


_BY_FAMILY: list[tuple[tuple[type[Distribution], ...], type[Chart]]] = [
    ((dist.Delta,), Point),
    (LocationScale.FAMILIES, LocationScale),
    ((dist.MultivariateNormal,), Multivariate),
    ((dist.GaussianRandomWalk,), RandomWalk),
    ((dist.HalfNormal,), HalfNormal),
    ((dist.Gamma,), Gamma),
    ((dist.Beta,), Beta),
    ((dist.Dirichlet,), Dirichlet),
    ((dist.TransformedDistribution,), Transformed),
]


def chart_of(prior: Distribution, value_shape: tuple[int, ...] | None = None) -> Chart:
    """The chart that suits a prior."""
    value_shape = prior.shape() if value_shape is None else value_shape
    inner, _ = unwrap(prior)
    for families, chart in _BY_FAMILY:
        if is_family(inner, *families):
            return chart(inner, value_shape)
    support = element_support(inner)
    if support.is_discrete and support.event_dim == 0 and limits(inner)[0] is not None:
        return Integer(inner, value_shape)
    if support.is_discrete or constraints.is_dependent(support):
        raise NotImplementedError
    return Chart(inner, value_shape)


def innermost(chart: Chart) -> Any:
    """The chart that holds the coordinates."""
    return innermost(chart.base) if isinstance(chart, Transformed) else chart
