"""The Savage–Dickey density ratio, with the correction of Verdinelli and Wasserman (1995)."""

from collections.abc import Mapping
from itertools import takewhile
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbf.api.evidence import Batch, Checked, prepare
from jaxbf.api.factors import ratio
from jaxbf.estimators.auto import Auto
from jaxbf.estimators.laplace import Laplace
from jaxbf.estimators.method import Method
from jaxbf.model.distributions import unwrap
from jaxbf.model.families import log_density_from_inside
from jaxbf.model.model import Arrays, Model, check_model
from jaxbf.model.names import Named, Reads
from jaxbf.model.samples import for_first_of_two
from jaxbf.model.target import Target
from jaxbf.model.walking import prior_of
from jaxbf.numerics.arrays import Array, log_sum_exp, namespace
from jaxbf.results.routes import DensityRatio
from jaxbf.runtime.problems import prior_draws

DRAWS = 4096


def savage_dickey(
    model: Model,
    data: Any,
    null: Mapping[str, Any],
    *,
    method: Method | None = None,
    key: Any = 0,
    batch: Batch = None,
    samples: Any = None,
) -> DensityRatio:
    """The Bayes factor for the model over `model.fix(**null)`, with the densities at the null.

    No draws are smoothed. The posterior's density at the null is the joint density, integrated
    over the other parameters there, and divided by the evidence. So the null may be joint, on a
    boundary or far in the tail, and the answer is that of `bayes_factor` for the two models.

    Args:
        null: The tested parameters and their values, such as {"b": 0.0}.
        samples: Draws from `model` alone. The other keywords are those of `evidence`.
    """
    return density_ratio(*prepare_nested(model, data, null, method, key, batch, samples)).warned()


def prepare_nested(
    model: Model, data: Any, null: Any, method: Method | None, key: Any, batch: Batch, samples: Any
) -> tuple[Method, Checked, Checked]:
    """The method, and the jobs of the full and the nested model."""
    check_model(model)
    if not isinstance(null, Mapping) or not null:
        raise TypeError(f"null must be a dict of values, such as {{'b': 0.0}}, not {null!r}.")
    given = for_first_of_two(samples)
    method, (full, nested) = prepare([model, model.fix(**null)], data, method, key, batch, given)
    return method, full, nested


def density_ratio(method: Method, full: Checked, nested: Checked) -> DensityRatio:
    """With f(ψ) the tested parameters' prior density at the null, given the others:

    prior density = E[f] under the nested model's prior,
    posterior density = E[f] under the nested model's posterior, over the Bayes factor,
    correction = the second mean over the first, which is 1 if f is constant.
    """
    job = nested.job
    tested = tuple(name for name in full.job.target.model.prior if name in job.target.model.fixed)
    varies = job.target.measure(lambda data: any(parents(job.target, data, n) for n in tested))
    own = method if full.samples is None else Auto()
    # Neither Laplace's method nor a trace gives draws. The factor itself needs none.
    draws = DRAWS * (varies and not isinstance(own, Laplace) and not job.is_traced)
    below, x = nested.evidence_and_draws(own, draws)
    factor = ratio(full.evidence(method), below)
    if varies:
        before = job.run(_mean_under_prior, tested=tested)
        after = job.run(_mean_at, x, tested=tested) if draws else before * np.nan
    else:
        before = after = job.run(
            _mean_at, np.zeros((job.size, 1, job.target.dimension)), tested=tested
        )
    before, after = nested.shaped((before, after))
    with np.errstate(invalid="ignore"):
        correction = after - before if varies else namespace(before).zeros_like(before)
        return DensityRatio(
            **vars(factor),
            log_prior_density=before,
            log_posterior_density=after - factor.log_bf,
            log_correction=correction,
        )


def parents(target: Target, data: Arrays, name: str) -> set[str]:
    """The parameters that this one's prior reads, apart from any that are fixed."""
    parameters, reads = target.constrain(jnp.zeros(target.dimension), data)[0], Reads()
    earlier = Named("earlier parameter", parameters, reads)
    prior_of(target.model, name, earlier, target.entries(data))
    return reads.among(takewhile(name.__ne__, target.model.declared)) & target.values.keys()


def conditional_log_prior(target: Target, data: Arrays, name: str, parameters: Arrays) -> Array:
    """One parameter's log prior density given the others; on a boundary, the limit from inside."""
    prior = prior_of(target.model, name, parameters, target.entries(data))
    return jnp.sum(log_density_from_inside(unwrap(prior)[0], parameters[name]))


def _mean_at(
    target: Target,
    data: Arrays,
    _seed: Array,
    x: Array,
    log_weights: Array = 0.0,
    *,
    tested: tuple[str, ...],
) -> Array:
    def log_density(point: Array) -> Array:
        parameters, _ = target.constrain(point, data)
        return sum(conditional_log_prior(target, data, name, parameters) for name in tested)

    return log_sum_exp(jax.vmap(log_density)(x) + log_weights) - np.log(len(x))


def _mean_under_prior(target: Target, data: Arrays, seed: Array, tested: tuple[str, ...]) -> Array:
    drawn = prior_draws(target, data, seed, 4 * DRAWS)
    return _mean_at(target, data, seed, *drawn, tested=tested)
