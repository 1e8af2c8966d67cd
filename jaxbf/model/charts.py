"""Charts: for each kind of prior, coordinates on the real line and a way to draw."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.nn import log_sigmoid, sigmoid
from jax.scipy.special import gammaln, ndtr, ndtri
from numpyro.distributions import Distribution, biject_to, constraints

from jaxbf.model.distributions import element_support, is_family, limits, unwrap
from jaxbf.model.variates import Uniforms
from jaxbf.numerics.arrays import Array
from jaxbf.numerics.special import normal_quantile


class Frame(NamedTuple):
    """A Gaussian summary of what the data say of each coordinate, which centres a hierarchy."""

    root_precision: Array
    centre: Array


class Chart:
    """The general case: NumPyro's transform to the support, and its quantiles or its sampler."""

    def __init__(self, prior: Distribution, value_shape: tuple[int, ...]) -> None:
        self.prior, self.value_shape = prior, value_shape

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the coordinates."""
        return biject_to(self.prior.support).inverse_shape(self.value_shape)

    def place(self, x: Array, frame: Frame | None = None) -> tuple[Array, Array]:
        """The parameter at these coordinates, and the log prior density of the coordinates."""
        transform = biject_to(self.prior.support)
        value = transform(x)
        log_jacobian = jnp.sum(transform.log_abs_det_jacobian(x, value))
        return value, jnp.sum(self.prior.log_prob(value)) + log_jacobian

    def locate(self, value: Array, frame: Frame | None = None) -> Array:
        """The coordinates of a parameter value."""
        return biject_to(self.prior.support).inv(value)

    def draw(self, uniforms: Uniforms) -> tuple[Array, Array]:
        """A prior draw: its coordinates with no frame, and its value."""
        if not self.prior.event_shape and _works(self.prior.icdf, np.full(self.value_shape, 0.5)):
            value = self.prior.icdf(uniforms.take(self.value_shape))
        elif _works(lambda: self._sample(jax.random.key(0))):
            value = self._sample(uniforms.key())
        else:
            return self._draw_weighted(uniforms)
        return self.locate(value), value

    def _sample(self, key: Array) -> Array:
        batch_shape = self.value_shape[: len(self.value_shape) - self.prior.event_dim]
        return self.prior.expand(batch_shape).sample(key)

    def _draw_weighted(self, uniforms: Uniforms) -> tuple[Array, Array]:
        """With only a density to go on, weight draws from a wide Cauchy distribution."""
        x = 2 * jnp.tan(np.pi * (uniforms.take(self.shape) - 0.5))
        value, log_prior = self.place(x)
        uniforms.log_weight += log_prior + jnp.sum(jnp.log(np.pi * (2 + x**2 / 2)))
        return x, value


def _works(function: Callable, *arguments: Array) -> bool:
    try:
        jax.eval_shape(lambda *given: function(*given), *arguments)
    except (NotImplementedError, ImportError):
        return False
    return True


class Point(Chart):
    """A parameter that the others determine, so it has no coordinates."""

    shape = (0,)

    def place(self, x: Array, frame: Frame | None = None) -> tuple[Array, Array]:
        value = self.prior.v if isinstance(self.prior, dist.Delta) else self.prior.loc
        return jnp.broadcast_to(value, self.value_shape), jnp.zeros(())

    def locate(self, value: Array, frame: Frame | None = None) -> Array:
        return jnp.zeros(0)

    def draw(self, uniforms: Uniforms) -> tuple[Array, Array]:
        return jnp.zeros(0), self.place(None)[0]


class LocationScale(Chart):
    """value = loc + scale z, with the density taken on z so that a tiny scale does not round.

    With no frame the coordinate is z itself: the non-centred form. A frame standardises by the
    mean and spread that the value would have given its parents and Gaussian data. That is centred
    where the data are strong, non-centred where they are weak, and exact for Gaussian data.
    Power-law tails are drawn in by sinh, or no proposal would give weights of finite variance.
    """

    SCALARS = (dist.Normal, dist.StudentT, dist.Cauchy, dist.Laplace, dist.Logistic, dist.Gumbel)
    FAMILIES = (*SCALARS, dist.MultivariateNormal, dist.GaussianRandomWalk)

    def __init__(self, prior: Distribution, value_shape: tuple[int, ...]) -> None:
        super().__init__(prior, value_shape)
        self.loc = getattr(prior, "loc", 0.0)
        self.heavy_tailed = isinstance(prior, dist.Cauchy | dist.StudentT)
        if isinstance(prior, dist.MultivariateNormal):
            self.scale = jnp.linalg.norm(prior.scale_tril, axis=-1)
            correlation_root = prior.scale_tril / self.scale[..., None]
            self.standard = dist.MultivariateNormal(
                scale_tril=correlation_root, validate_args=False
            )
        elif isinstance(prior, dist.GaussianRandomWalk):
            self.scale = jnp.asarray(prior.scale)[..., None]
            self.standard = dist.GaussianRandomWalk(1.0, prior.num_steps, validate_args=False)
        else:
            self.scale = prior.scale
            family = next(each for each in self.SCALARS if isinstance(prior, each))
            df = [prior.df] if family is dist.StudentT else []
            self.standard = family(*df, validate_args=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value_shape

    def _conditional(self, frame: Frame | None) -> tuple[Array, Array]:
        """The mean and standard deviation of z that the frame implies."""
        if frame is None:
            return 0.0, 1.0
        strength = frame.root_precision * self.scale
        spread = jax.lax.rsqrt(1 + strength**2)
        return (spread * strength) * (spread * frame.root_precision) * (
            frame.centre - self.loc
        ), spread

    def standardised(self, x: Array, frame: Frame | None) -> tuple[Array, Array]:
        """z at these coordinates, and dz/dx."""
        mean, spread = self._conditional(frame)
        if self.heavy_tailed:
            return mean + jnp.sinh(spread * x), spread * jnp.cosh(spread * x)
        return (x, None) if frame is None else (mean + spread * x, spread)

    def coordinates(self, z: Array, frame: Frame | None) -> Array:
        """The inverse of `standardised`."""
        mean, spread = self._conditional(frame)
        return (jnp.arcsinh(z - mean) if self.heavy_tailed else z - mean) / spread

    def _value(self, z: Array) -> Array:
        return self.loc + jnp.where(self.scale < 0, np.nan, self.scale) * z

    def place(self, x: Array, frame: Frame | None = None) -> tuple[Array, Array]:
        z, slope = self.standardised(x, frame)
        log_jacobian = 0.0 if slope is None else jnp.sum(jnp.log(slope))
        log_prior = jnp.sum(self.standard.log_prob(z)) + log_jacobian
        if self.heavy_tailed:
            log_prior = jnp.where(log_jacobian == np.inf, -np.inf, log_prior)
        return self._value(z), log_prior

    def locate(self, value: Array, frame: Frame | None = None) -> Array:
        z = jnp.where(self.scale > 0, (value - self.loc) / self.scale, 0.0)
        return self.coordinates(z, frame)

    def draw(self, uniforms: Uniforms) -> tuple[Array, Array]:
        standard = self.standard
        if isinstance(standard, (dist.Cauchy, dist.Laplace, dist.Logistic, dist.Gumbel)):
            z = standard.icdf(uniforms.take(self.shape))
        else:
            z = uniforms.normal(self.shape)
        if isinstance(standard, dist.StudentT):
            half = standard.df / 2
            z *= jnp.exp((jnp.log(half) - uniforms.log_gamma(half, self.shape)) / 2)
        elif isinstance(standard, dist.MultivariateNormal):
            z = jnp.einsum("...ij,...j->...i", standard.scale_tril, z)
        elif isinstance(standard, dist.GaussianRandomWalk):
            z = jnp.cumsum(z, -1)
        return self.coordinates(z, None), self._value(z)

    def reframe(self, x: Array, curvature: Array, frame: Frame) -> Frame:
        """A better frame, from the posterior's curvature in each coordinate at its mode."""
        z, slope = self.standardised(x, frame)
        data_to_prior = curvature / slope**2 - 1
        root_precision = jnp.sqrt(data_to_prior) / self.scale
        centre = self._value(z * (1 + 1 / data_to_prior))
        informed = (data_to_prior > 0.02) & jnp.isfinite(root_precision * centre)
        return Frame(jnp.where(informed, root_precision, 0), jnp.where(informed, centre, 0))


class HalfNormal(Chart):
    """Drawn through our own normal quantile, which is several times faster than NumPyro's."""

    def draw(self, uniforms: Uniforms) -> tuple[Array, Array]:
        value = -self.prior.scale * normal_quantile(uniforms.take(self.shape) / 2, jnp.log)
        return self.locate(value), value


class Gamma(Chart):
    """x = log(value). The density is taken on x, as a vague prior's value often underflows."""

    def place(self, x: Array, frame: Frame | None = None) -> tuple[Array, Array]:
        shape, rate, value = self.prior.concentration * 1.0, self.prior.rate, jnp.exp(x)
        return value, jnp.sum(shape * (x + jnp.log(rate)) - rate * value - gammaln(shape))

    def draw(self, uniforms: Uniforms) -> tuple[Array, Array]:
        x = uniforms.log_gamma(self.prior.concentration, self.shape) - jnp.log(self.prior.rate)
        return x, jnp.exp(x)


class Beta(Chart):
    """x = logit(value), with the density taken on x."""

    def place(self, x: Array, frame: Frame | None = None) -> tuple[Array, Array]:
        a, b = self.prior.concentration1 * 1.0, self.prior.concentration0 * 1.0
        log_beta = gammaln(a) + gammaln(b) - gammaln(a + b)
        return sigmoid(x), jnp.sum(a * log_sigmoid(x) + b * log_sigmoid(-x) - log_beta)

    def draw(self, uniforms: Uniforms) -> tuple[Array, Array]:
        a, b = self.prior.concentration1, self.prior.concentration0
        x = uniforms.log_gamma(a, self.shape) - uniforms.log_gamma(b, self.shape)
        return x, sigmoid(x)


class Dirichlet(Chart):
    """Log ratios to the last share. Stick-breaking would round away the simplex's corners."""

    def place(self, x: Array, frame: Frame | None = None) -> tuple[Array, Array]:
        log_shares = jax.nn.log_softmax(jnp.concatenate([x, jnp.zeros((*x.shape[:-1], 1))], -1))
        alpha = jnp.broadcast_to(self.prior.concentration * 1.0, self.value_shape)
        constant = jnp.sum(gammaln(alpha.sum(-1))) - jnp.sum(gammaln(alpha))
        return jnp.exp(log_shares), jnp.sum(alpha * log_shares) + constant

    def locate(self, value: Array, frame: Frame | None = None) -> Array:
        logs = jnp.log(jnp.maximum(value, np.finfo(value.dtype).tiny))
        return logs[..., :-1] - logs[..., -1:]

    def draw(self, uniforms: Uniforms) -> tuple[Array, Array]:
        logs = uniforms.log_gamma(self.prior.concentration, self.value_shape)
        x = logs[..., :-1] - logs[..., -1:]
        return x, self.place(x)[0]


class Integer(Chart):
    """Each integer owns a stretch of the real line, over which its probability is spread."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value_shape

    def place(self, x: Array, frame: Frame | None = None) -> tuple[Array, Array]:
        low, high = limits(self.prior)
        if high is None:
            offset, log_jacobian = jnp.exp(jnp.minimum(x, 40)), jnp.where(x < 40, x, -np.inf)
        else:
            count = jnp.asarray(high, float) - low + 1
            offset = jnp.minimum(count * ndtr(x), count - 1)
            log_jacobian = jnp.log(count) - (x**2 + np.log(2 * np.pi)) / 2
        value = (low + jnp.floor(offset)).astype(int)
        return value, jnp.sum(self.prior.log_prob(value)) + jnp.sum(log_jacobian)

    def locate(self, value: Array, frame: Frame | None = None, within: Array = 0.5) -> Array:
        low, high = limits(self.prior)
        offset = value - low + within
        return jnp.log(offset) if high is None else ndtri(offset / (high - low + 1))

    def draw(self, uniforms: Uniforms) -> tuple[Array, Array]:
        within = uniforms.take(self.shape)
        if isinstance(self.prior, dist.DiscreteUniform):
            x = normal_quantile(within, jnp.log)
            return x, self.place(x)[0]
        value = self._sample(uniforms.key()).astype(int)
        return self.locate(value, within=within), value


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
