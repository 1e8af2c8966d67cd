"""Checks numerically that each prior has a mass of 1, and that its draws follow its density."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution, TransformedDistribution
from numpyro.distributions.transforms import PowerTransform

from jaxbf.compiler import Vectorised
from jaxbf.estimators.auto import Auto
from jaxbf.model import bijectors
from jaxbf.model.bijectors import Bijector
from jaxbf.model.data import Data
from jaxbf.model.distributions import is_numpyros, steps_of
from jaxbf.model.model import Arrays, Model
from jaxbf.model.target import Target
from jaxbf.model.variates import Uniforms
from jaxbf.numerics.arrays import Array, is_traced, namespace
from jaxbf.numerics.refinement import cumulative_mass
from jaxbf.results.status import Status, status_of
from jaxbf.runtime.job import Job

TOLERANCE = 2e-3
DRAWS, PARENT_DRAWS = 4096, 5
MAX_DISTANCE = 3 / math.sqrt(DRAWS)
"""Of Kolmogorov and Smirnov. A correct sampler exceeds it once in thirty million times."""


class Audit(NamedTuple):
    """The worst that was found of one prior."""

    mass: Array
    """1 unless it differs from that by more than its error."""
    strays: Array
    """The share of its draws that are outside its support."""
    distance: Array
    """Between the distribution functions of its draws and of its density."""

    @property
    def failed(self) -> Array:
        return (self.mass != 1) | (self.strays > TOLERANCE) | (self.distance > MAX_DISTANCE)


def unnormalised_data_sets(job: Job, by_value: bool, invalid: Array | None = None) -> Array:
    """The data sets for which a prior fails.

    Args:
        by_value: Whether the method starts from the parameters' values, and so needs their
            densities where others only push coordinates through a transform.
        invalid: The data sets known to be faulty. If it is given, and a prior fails for all the
            rest, an error says how.
    """
    target, failed = job.target, np.zeros(job.size, bool)
    for name in _unproven(target, by_value):
        audit = _remembered(job, name, by_value)
        failed = failed | audit.failed
        if invalid is not None and not is_traced(failed, invalid) and all(audit.failed | invalid):
            row = np.argmax(audit.failed & ~invalid)
            raise ValueError(_message(name, Audit(*(each[row] for each in audit))))
    return failed


def _message(name: str, audit: Audit) -> str:
    if audit.strays > TOLERANCE:
        fault = f"draws {audit.strays:.1%} of its values outside its support, which holds a mass"
        fault += f" of {audit.mass:.4g}. State the whole support, or correct `sample` and `icdf`."
    elif audit.mass != 1:
        fault = (
            f"has a mass of {audit.mass:.4g} over its support, and a marginal likelihood needs 1. "
            "Give `log_prob` its normalising constant and `support` the whole range; a transform "
            "must be one-to-one, and no mass so near a limit that values round to it. For an "
            "improper prior that all the models share, use dist.ImproperUniform."
        )
    else:
        fault = "draws values that do not follow its `log_prob`. Correct or remove `sample` and "
        fault += "`icdf`."
    return f"The prior of {name!r} {fault}"


def _doubted(bijector: Bijector, by_value: bool) -> Bijector | None:
    """The bijector whose mass must be measured, if any."""
    if by_value and _may_not_invert(bijector.prior):
        return bijectors.density_bijector(bijector.prior, bijector.prior.shape())
    inner = bijectors.innermost(bijector)
    if isinstance(inner, bijectors.OrderStatistics):
        # Sorting keeps the mass, so the elements' own prior is all that can be wrong.
        return _doubted(inner.element, by_value)
    # Elements that `expand` repeats need measuring only once.
    return None if bijectors.is_exact(bijector) else bijectors.bijector_of(inner.prior)


def _may_not_invert(prior: Distribution) -> bool:
    """NumPyro's transforms are one-to-one, apart from a power of a base that can be negative."""
    named_family = is_numpyros(type(prior)) and type(prior) is not TransformedDistribution
    doubtful = (isinstance(s, PowerTransform) or not is_numpyros(type(s)) for s in steps_of(prior))
    return not named_family and any(doubtful)


def _bijectors_at(target: Target, data: Arrays, parameters: Arrays) -> dict[str, Bijector]:
    found = {}

    def choose(name: str, _: Distribution, bijector: Bijector) -> Array:
        found[name] = bijector
        return parameters[name]

    target.walk(data, choose)
    return found


def _unproven(target: Target, by_value: bool) -> dict[str, bool]:
    """The priors to audit, and whether each is over vectors."""

    def find(data: Arrays) -> dict[str, bool]:
        values = {name: jnp.zeros(v.shape, v.dtype) for name, v in target.values.items()}
        each = _bijectors_at(target, data, values)
        proper = (name for name in target.free if name not in target.improper)
        doubted = {name: _doubted(each[name], by_value) for name in proper}
        return {name: not _is_scalar(bijector) for name, bijector in doubted.items() if bijector}

    return target.program(("unproven", by_value), lambda: [target.measure(find)])[0]


def _is_scalar(bijector: Bijector) -> bool:
    return isinstance(bijector, bijectors.Elementwise) and not bijector.prior.event_shape


def _remembered(job: Job, name: str, by_value: bool) -> Audit:
    """Priors that do not depend on the data are audited once."""
    target = job.target

    def ignores_data(data: Arrays) -> bool:
        traced = Vectorised(lambda d: target.constrain(jnp.zeros(target.dimension), d)[1], data)
        return traced.constants is not None

    if (
        job.is_traced
        or not target.program("priors alike", lambda: [target.measure(ignores_data)])[0]
    ):
        return _audit(job, name, by_value)
    once = target.program(
        ("audit", name, by_value), lambda: _audit(job.subset([0]).singly()[0], name, by_value)
    )
    return Audit(*(np.broadcast_to(each, job.size) for each in once))


def _audit(job: Job, name: str, by_value: bool) -> Audit:
    audit = job.run(_by_quadrature, brief=True, name=name, by_value=by_value)
    names = list(job.target.model.declared)
    after_improper = any(names.index(each) < names.index(name) for each in job.target.improper)
    if after_improper or not _unproven(job.target, by_value)[name]:
        return audit
    # Over vectors, the mass is the evidence of a model that has no likelihood.
    model = job.target.program(("without likelihood", name), lambda: _up_to(job.target.model, name))
    found = Auto().estimate(
        Job.start(model, Data({**job.shared, **job.batched}, [*job.batched]), 0)
    )
    xp = namespace(found.log_evidence)
    reliable = status_of(found.diagnosis) == Status.OK
    allowed = xp.where(reliable, 5 * found.standard_error + TOLERANCE, 1)
    log_mass = xp.where(abs(found.log_evidence) > allowed, found.log_evidence, 0)
    return audit._replace(mass=xp.exp(log_mass.clip(max=700)) * audit.mass)


def _up_to(model: Model, name: str) -> Model:
    names = list(model.declared)
    kept = {each: model.declared[each] for each in names[: names.index(name) + 1]}
    fixed = {each: value for each, value in model.fixed.items() if each in kept}
    return Model(kept, log_likelihood=_flat).fix(**fixed)


def _flat(_parameters: Arrays, _data: Arrays) -> Array:
    return 0.0


def _by_quadrature(target: Target, data: Arrays, _seed: Array, name: str, by_value: bool) -> Audit:
    """The audit at a few draws of the earlier parameters."""

    def given(u: Array) -> Audit:
        bijector = _doubted(_bijectors_at(target, data, target.draw(u, data)[1])[name], by_value)
        assert bijector is not None
        return _measure(bijector)

    dependent = name != target.free[0] and not isinstance(target.model.declared[name], Distribution)
    count = PARENT_DRAWS if dependent else 1
    levels = np.tile((np.arange(count) + 0.5) / count, (target.uniforms, 1))
    audits = jax.vmap(given, 1)(np.random.default_rng(0).permuted(levels, axis=1))
    return _worst(audits)


def _worst(audits: Audit) -> Audit:
    mass = audits.mass[jnp.argmax(jnp.abs(audits.mass - 1))]
    return Audit(mass, audits.strays.max(), audits.distance.max())


def _measure(bijector: Any) -> Audit:
    def draw(u: Array) -> tuple[Array, Array, Array]:
        uniforms = Uniforms(lambda start, stop: u[start:stop])
        x, value = bijector.draw(uniforms)
        placed = bijector.constrain(x)[0]
        stray = jnp.isnan(x).any() | (jnp.abs(placed - value) > 1e-3 * (1 + jnp.abs(value))).any()
        return x, stray, uniforms.log_weight

    counter = Uniforms(lambda start, stop: jnp.full(stop - start, 0.5))
    jax.eval_shape(lambda: bijector.draw(counter))
    x, stray, log_weights = jax.vmap(draw)(np.random.default_rng(0).random((DRAWS, counter.used)))
    # Invalid arguments give NaN weights, which the estimators report.
    valid = ~jnp.isnan(log_weights).all()
    strays = jnp.where(valid, stray.mean(dtype=float), 0.0)
    if not _is_scalar(bijector):
        return Audit(jnp.ones(()), strays, jnp.zeros(()))

    def log_density(nodes: Array) -> Array:
        return jax.vmap(lambda x: bijector.terms(x.reshape(bijector.shape))[1].ravel(), 1, 1)(nodes)

    x = x.reshape(DRAWS, -1).T
    nodes, cumulative, error = cumulative_mass(log_density, x[:, :512])
    mass = cumulative[:, -1]
    wrong = valid & ~(jnp.abs(mass - 1) <= TOLERANCE + jnp.minimum(3 * error, 0.5))
    levels = jax.vmap(jnp.interp)(x, nodes, cumulative)
    edges = np.linspace(0, 1, 33)[1:-1]
    gaps = jnp.abs((levels[..., None] < edges).mean(1) - edges).max(1)
    distance = jnp.where(valid & (log_weights == 0).all(), gaps, 0.0)
    return _worst(Audit(jnp.where(wrong, mass, 1.0), strays, distance))
