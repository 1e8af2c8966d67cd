"""The deviance information criterion, and a table of the criteria beside the evidence."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxbf.api.draws import constrain_draws
from jaxbf.api.evidence import Batch, Checked, prepare
from jaxbf.api.factors import comparison, require_several
from jaxbf.api.maxima import best_fit
from jaxbf.api.posteriors import MAX_DRAWS
from jaxbf.estimators.method import Method, whole_number
from jaxbf.model.model import Arrays, Model
from jaxbf.model.target import Target
from jaxbf.numerics.accumulator import WIDENING
from jaxbf.numerics.arrays import Array
from jaxbf.numerics.points import REPLICATES
from jaxbf.results.routes import Criteria, Deviance
from jaxbf.results.status import Status

DRAWS = 16_000
GROUPS = REPLICATES


def dic(
    model: Model,
    data: Any,
    *,
    draws: int = DRAWS,
    method: Method | None = None,
    key: Any = 0,
    batch: Batch = None,
    samples: Any = None,
) -> Deviance:
    """The deviance information criterion (Spiegelhalter et al. 2002). Lower is better.

    With D = -2 log likelihood, `effective_parameters` is the posterior mean of D less D at the
    posterior mean, and `dic` is the mean of D plus that. It depends on how the model is
    parameterised. An integer parameter's mean is rounded, and an angle's is its mean direction.

    Args:
        draws: How many to make if there are no samples. The rest are as for `evidence`.
    """
    draws = whole_number("draws", draws, 2 * GROUPS, MAX_DRAWS)
    method, (checked,) = prepare([model], data, method, key, batch, samples, draws_only=True)
    return _deviance(checked, method, draws).warned()


def criteria(
    models: Sequence[Model],
    data: Any,
    *,
    prior_probabilities: Any = None,
    method: Method | None = None,
    key: Any = 0,
    batch: Batch = None,
    samples: Any = None,
) -> Criteria:
    """`compare`, with each model's AIC, BIC and DIC beside its evidence.

    A criterion that cannot be trusted is NaN; `maximum_likelihood` or `dic` says why.
    """
    prior = require_several("criteria", models, prior_probabilities)
    method, inputs = prepare(models, data, method, key, batch, samples)
    deviances, fits = (
        [_deviance(each, method, DRAWS) for each in inputs],
        list(map(best_fit, inputs)),
    )

    def column(results: Sequence[Any], field: str) -> Array:
        kept = [np.where(e.status < Status.UNRELIABLE, getattr(e, field), np.nan) for e in results]
        return np.stack(kept, -1)

    return Criteria(
        **vars(comparison([each.evidence for each in deviances], prior)),
        aic=column(fits, "aic"),
        bic=column(fits, "bic"),
        dic=column(deviances, "dic"),
    ).warned()


def _deviance(checked: Checked, method: Method, draws: int) -> Deviance:
    job, given = checked.job, checked.samples
    evidence, x = checked.evidence_and_draws(method, draws if given is None else 0)
    x = x if given is None else given.reshape(job.size, -1, job.target.dimension)
    parameters, log_likelihood = constrain_draws(job, x)

    with np.errstate(invalid="ignore"):
        centres = {name: _means(job.target, name, parameters[name]) for name in job.target.free}
        mean = -2 * _jackknife(log_likelihood)
        at_mean = -2 * job.run(_log_likelihood_at, centres) if centres else mean
        values, effective = 2 * mean - at_mean, (mean - at_mean)[:, 0]
        error = WIDENING * np.sqrt((GROUPS - 1) * values[:, 1:].var(1))
        sensible = np.isfinite(values[:, 0]) & (effective > -0.01 - 4 * error)
    value, effective, error, sensible = checked.shaped((values[:, 0], effective, error, sensible))
    status = np.maximum(evidence.status, np.where(sensible, Status.OK, Status.UNRELIABLE))
    return Deviance(value, effective, error, status, evidence)


def _means(target: Target, name: str, values: Array) -> Array:
    """On a circle they are mean directions, and NaN if its ends are not constants."""
    if name not in target.circular:
        return _jackknife(values)
    low, high, _ = target.supports[name] or (np.nan, np.nan, False)
    turns = np.angle(_jackknife(np.exp(2j * np.pi * (values - low) / (high - low)))) / (2 * np.pi)
    return low + (high - low) * (turns % 1)


def _jackknife(values: Array) -> Array:
    """Means along axis 1: of all draws, then without each run of (autocorrelated) neighbours."""
    runs = np.array_split(np.moveaxis(np.asarray(values * 1.0), 1, 0), GROUPS)
    total, count = sum(run.sum(0) for run in runs), values.shape[1]
    return np.stack([total / count, *((total - r.sum(0)) / (count - len(r)) for r in runs)], 1)


def _log_likelihood_at(target: Target, data: Arrays, _seed: Array, centres: Arrays) -> Array:
    def at(centre: Arrays) -> Array:
        def choose(name: str, _: Any, bijector: Any) -> Array:
            if name not in centre:
                return bijector.constrain(None)[0]
            dtype = target.values[name].dtype
            return (centre[name].round() if dtype.kind == "i" else centre[name]).astype(dtype)

        return target.log_likelihood(target.walk(data, choose), data)

    return jax.lax.map(at, centres)
