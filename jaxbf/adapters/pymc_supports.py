"""Where a PyMC variable lives, and whether its density there integrates to 1."""

import warnings
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pytensor.scalar as scalars
import pytensor.tensor as pt
from numpyro.distributions import constraints
from numpyro.distributions.constraints import Constraint
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.transforms import _default_transform
from pymc.logprob.abstract import MeasurableOp
from pymc.pytensorf import constant_fold
from pytensor.graph import Variable, ancestors

from jaxbf.adapters.pymc_families import Recipe, family
from jaxbf.numerics.arrays import Array


def _families(names: str) -> frozenset[str]:
    return frozenset(f"{name}RV" for name in names.split())


_FLAT = _families("Flat HalfFlat")
_UNNORMALISED = _FLAT | _families("CAR ICAR Wishart LKJCorr _LKJCholeskyCov")
"""Improper, or short of a constant in some release of PyMC."""
_COUNTS = _families("Binomial BetaBinomial Poisson NegBinomial Geometric DiscreteWeibull")
_POSITIVE = _families(
    "HalfNormal HalfCauchy HalfStudentT Exponential Gamma InvGamma LogNormal WeibullBeta Beta"
)
_CONTINUOUS = _POSITIVE | _families(
    """Normal StudentT Cauchy Laplace Logistic Gumbel Uniform Pareto TruncatedNormal Wald Moyal Rice
    Kumaraswamy AsymmetricLaplace SkewStudentT ExGaussian VonMises SkewNormal Triangular MvNormal
    MvStudentT MatrixNormal KroneckerNormal Dirichlet StickBreakingWeights ZeroSumNormal"""
)
_COMPOUND = _families("Truncated Mixture RandomWalk AutoRegressive")
_MAKES_ATOMS = (
    *(scalars.Clip, scalars.Switch, type(scalars.maximum), type(scalars.minimum), scalars.Sign),
    *(scalars.Floor, scalars.Ceil, scalars.RoundHalfToEven, scalars.RoundHalfAwayFromZero),
)
_BY_TRANSFORM = {
    None: constraints.real,
    "log": constraints.positive,
    "log_exp_m1": constraints.positive,
    "logodds": constraints.unit_interval,
    "circular": constraints.circular,
    "simplex": constraints.simplex,
}


def ingredients(variable: Variable, named: Collection[Variable]) -> Iterator[Any]:
    """The operations that make up a distribution, short of the model's other variables."""
    yield variable.owner.op
    inner = ancestors(variable.owner.inputs, blockers=named)
    ops = [
        variable.owner.op,
        *(each.owner.op for each in inner if each.owner and each not in named),
    ]
    for op in ops:
        if isinstance(op, MeasurableOp) and op is not variable.owner.op:
            yield op
        if hasattr(op, "base_rv_op"):
            yield op.base_rv_op
        if isinstance(op, CustomSymbolicDistRV):
            yield from (node.op for node in op.fgraph.apply_nodes)


def check_normalised(variable: Variable, ops: Collection[Any]) -> None:
    """Refuse a density that PyMC gives only up to a constant, or scales."""
    for op in ops:
        if family(op) in _UNNORMALISED:
            raise ValueError(
                f"{variable.name!r} is built on {_label(op)}, whose density in PyMC is not known "
                "to be normalised. Give it a proper distribution of another family; a random "
                "walk needs a proper init_dist."
            )
        if family(op) == "MinibatchRandomVariable" or "Simulator" in family(op):
            raise ValueError(
                f"{variable.name!r} uses total_size or a Simulator, so its density is only an "
                "estimate. A marginal likelihood needs the exact density of all the data."
            )


def check_transform(variable: Variable, transform: Any) -> None:
    """Refuse a transform that may cut the prior, which PyMC does without renormalising it."""
    if transform is None or isinstance(variable.owner.op, CustomDistRV):
        return
    if _region(transform) != _region(_default(variable)):
        raise ValueError(
            f"{variable.name!r} has the transform {transform.name!r}, which can cut its prior's "
            "support without renormalising it. Remove the transform. For limits use pm.Truncated; "
            "for an order, write a jaxbf.Model with a jaxbf.Ordered prior, or sort the variable "
            "with pt.sort where it is used, which is slower."
        )


def _default(variable: Variable) -> Any:
    with warnings.catch_warnings(action="ignore"):  # PyMC has already warned of its mixtures.
        return _default_transform(variable.owner.op, variable)


def _region(transform: Any) -> Any:
    """Equal for transforms onto the same set. An interval is known by the code of its limits."""
    name = getattr(transform, "name", None)
    return transform.args_fn.__code__ if name == "interval" else _BY_TRANSFORM.get(name, name)


def prior_support(variable: Variable, transform: Any, ops: Collection[Any]) -> Recipe:
    """A region that holds all of a prior's mass, for a family with no counterpart in NumPyro."""
    op, discrete = variable.owner.op, np.dtype(variable.dtype).kind != "f"
    for each in ops:
        if not _is_integrable(each, discrete):
            raise ValueError(
                f"The prior of {variable.name!r} is built on {_label(each)}, which jaxbf cannot "
                "integrate over. Draw a parameter from a continuous distribution or a count "
                "distribution, and compute this one from it."
            )
    transform = transform or _default(variable)
    name = getattr(transform, "name", None)
    if discrete or family(op) == "TruncatedRV":
        return _between(*_limits(variable, discrete), discrete)
    if name == "interval":
        low, high = transform.args_fn(*variable.owner.inputs)
        return _between(low, high, discrete)
    if name == "zerosum":
        return Recipe(lambda: constraints.zero_sum(op.ndim_supp), [])
    if name not in _BY_TRANSFORM:
        raise ValueError(
            f"jaxbf cannot tell the support of {variable.name!r} from its transform, {name!r}. "
            "Use a log, logodds, interval or simplex transform."
        )
    return Recipe(lambda: _BY_TRANSFORM[name], [])


def _limits(variable: Variable, discrete: bool) -> tuple[Variable, Variable]:
    """The ends of a count or of a truncated distribution."""
    op, low, high = variable.owner.op, pt.constant(-np.inf), pt.constant(np.inf)
    if family(op) == "TruncatedRV":
        op, (low, high) = op.base_rv_op, variable.owner.inputs[-2:]
    if discrete:
        return pt.maximum(pt.ceil(low), int(family(op) == "GeometricRV")), pt.floor(high)
    return pt.maximum(low, 0) if family(op) in _POSITIVE else low, high


def check_covariance(variable: Variable, ops: Collection[Any]) -> None:
    """Refuse an `LKJCholeskyCov` whose standard deviations have mass below zero."""
    if any(op is not variable.owner.op and family(op) not in _POSITIVE for op in ops):
        raise ValueError(
            f"The sd_dist of {variable.name!r} is not known to be positive, so PyMC may cut it "
            "without renormalising. Use HalfNormal, Exponential or the like."
        )


def _is_integrable(op: Any, discrete: bool) -> bool:
    """Whether it keeps a prior to counts, or free of point masses. Users' densities are trusted."""
    if not isinstance(op, MeasurableOp):
        return not isinstance(getattr(op, "scalar_op", None), _MAKES_ATOMS)
    if discrete:
        return family(op) in _COUNTS | _families("Truncated")
    return is_custom(op) or family(op) in _CONTINUOUS | _COMPOUND


def _between(low: Variable | None, high: Variable | None, discrete: bool) -> Recipe:
    limits = {side: limit for side, limit in (("low", low), ("high", high)) if _is_finite(limit)}

    def build(*values: Array) -> Constraint:
        return _box(**dict(zip(limits, values, strict=True)), discrete=discrete)

    return Recipe(build, list(limits.values()))


def _box(low: Array | None = None, high: Array | None = None, *, discrete: bool) -> Constraint:
    if discrete and high is None:
        return constraints.integer_greater_than(low)
    if discrete:
        return constraints.integer_interval(low, high)
    if high is None:
        return constraints.real if low is None else constraints.greater_than(low)
    return constraints.less_than(high) if low is None else constraints.interval(low, high)


def _is_finite(limit: Variable | None) -> bool:
    if limit is None:
        return False
    (value,) = constant_fold([pt.as_tensor(limit)], raise_not_constant=False)
    return isinstance(value, Variable) or bool(np.isfinite(value).all())


def _label(op: Any) -> str:
    return family(getattr(op, "scalar_op", op)).strip("_").removesuffix("RV")


def is_custom(op: Any) -> bool:
    """Whether it is a `CustomDist`."""
    return isinstance(op, CustomDistRV | CustomSymbolicDistRV)
