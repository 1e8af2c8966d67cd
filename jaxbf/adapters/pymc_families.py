"""NumPyro's counterparts of PyMC's distributions, by the class names of their operations."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytensor.scalar as scalars
from numpyro.distributions import Distribution, constraints
from pytensor.graph import Variable

from jaxbf.numerics.arrays import Array, is_traced


class Recipe(NamedTuple):
    """A function, and the graphs of the arguments to call it with."""

    build: Callable[..., Any]
    arguments: list[Variable]


def _whole(count: Array) -> Array:
    return count.astype(int) if is_traced(count) else np.int64(count)


# Each takes the operation's own parameters, which are not always those that the user wrote.
_FAMILIES: dict[str, Callable[..., Distribution]] = {
    "NormalRV": dist.Normal,
    "StudentTRV": dist.StudentT,
    "CauchyRV": dist.Cauchy,
    "LaplaceRV": dist.Laplace,
    "LogisticRV": dist.Logistic,
    "GumbelRV": dist.Gumbel,
    "UniformRV": dist.Uniform,
    "BetaRV": dist.Beta,
    "LogNormalRV": dist.LogNormal,
    "LogitNormal": lambda mean, scale: dist.TransformedDistribution(
        dist.Normal(mean, scale), dist.transforms.SigmoidTransform()
    ),
    "InvGammaRV": dist.InverseGamma,
    "HalfNormalRV": lambda _zero, scale: dist.HalfNormal(scale),
    "HalfCauchyRV": lambda *zero_and_scale: dist.HalfCauchy(zero_and_scale[-1]),
    "HalfStudentTRV": lambda df, scale: dist.FoldedDistribution(dist.StudentT(df, 0.0, scale)),
    "ExponentialRV": lambda scale: dist.Exponential(1 / scale),
    "GammaRV": lambda shape, scale: dist.Gamma(shape, 1 / scale),
    "WeibullBetaRV": lambda shape, scale: dist.Weibull(scale, shape),
    "ParetoRV": lambda shape, least: dist.Pareto(least, shape),
    "FlatRV": lambda: dist.ImproperUniform(constraints.real, (), ()),
    "HalfFlatRV": lambda: dist.ImproperUniform(constraints.positive, (), ()),
    "MvNormalRV": lambda mean, covariance: dist.MultivariateNormal(mean, covariance),
    "MvStudentTRV": lambda df, mean, scale: dist.MultivariateStudentT(
        df, mean, jnp.linalg.cholesky(scale)
    ),
    "DirichletRV": dist.Dirichlet,
    "BernoulliRV": dist.Bernoulli,
    "BinomialRV": lambda trials, p: dist.Binomial(_whole(trials), p),
    "BetaBinomialRV": lambda trials, a, b: dist.BetaBinomial(a, b, _whole(trials)),
    "PoissonRV": dist.Poisson,
    "NegBinomialRV": lambda shape, p: dist.GammaPoisson(shape, p / (1 - p)),
    "CategoricalRV": dist.Categorical,
    "MultinomialRV": lambda trials, p: dist.Multinomial(_whole(trials), p),
    "DiscreteUniformRV": lambda low, high: dist.DiscreteUniform(_whole(low), _whole(high)),
}
_ON_LOGITS: dict[str, Callable[..., Distribution]] = {
    "BernoulliRV": lambda logits: dist.Bernoulli(logits=logits),
    "BinomialRV": lambda trials, logits: dist.Binomial(_whole(trials), logits=logits),
}
_SAMPLERS: dict[str, Callable[..., Distribution]] = {
    # NumPyro's density overflows far into a tail, so only its sampler is used.
    "TruncatedNormalRV": lambda mean, scale, low, high: dist.TruncatedNormal(
        mean, scale, low=low, high=high
    ),
    "GeometricRV": lambda p: dist.TransformedDistribution(
        dist.Geometric(p), dist.transforms.AffineTransform(1, 1)
    ),
}


def family(op: Any) -> str:
    """The name by which the tables know an operation."""
    return type(op).__name__


def counterpart(variable: Variable) -> Recipe | None:
    """The same distribution in NumPyro, if it has one."""
    kind = family(variable.owner.op)
    if kind not in _FAMILIES:
        return None
    parameters = _parameters(variable)
    if kind in _ON_LOGITS and _is_sigmoid(parameters[-1]):
        return Recipe(_ON_LOGITS[kind], [*parameters[:-1], parameters[-1].owner.inputs[0]])
    return Recipe(_FAMILIES[kind], parameters)


def sampler(variable: Variable) -> Recipe:
    """What can draw a variable that has no counterpart. It builds None if nothing can."""
    if (kind := family(variable.owner.op)) in _SAMPLERS:
        return Recipe(_SAMPLERS[kind], _parameters(variable))
    return Recipe(lambda: None, [])


def _parameters(variable: Variable) -> list[Variable]:
    return list(variable.owner.op.dist_params(variable.owner))


def _is_sigmoid(graph: Variable) -> bool:
    op = graph.owner and graph.owner.op
    return isinstance(getattr(op, "scalar_op", None), scalars.Sigmoid)
