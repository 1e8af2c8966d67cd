"""Bayes factors and model probabilities, from models or from their evidences."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxbf.api.evidence import Batch, evidences
from jaxbf.estimators.method import Method
from jaxbf.model.model import Model
from jaxbf.numerics.arrays import Array, is_traced, namespace
from jaxbf.results.bayes_factor import BayesFactor
from jaxbf.results.comparison import Comparison, Membership
from jaxbf.results.evidence import Evidence
from jaxbf.results.fingerprints import Observations, require_same_observations


def bayes_factor(
    first: Model | Evidence,
    second: Model | Evidence,
    data: Any = None,
    *,
    method: Method | None = None,
    key: Any = 0,
    batch: Batch = None,
    samples: Any = None,
) -> BayesFactor:
    """The Bayes factor for the first model over the second.

    Give two models and the data, or two `Evidence` results and nothing else. The keywords are
    those of `evidence`; `samples` is a list with an entry for each model.
    """
    return ratio(*_gather([first, second], data, method, key, batch, samples)).warned()


def compare(
    models: Sequence[Model] | Sequence[Evidence],
    data: Any = None,
    *,
    prior_probabilities: Any = None,
    method: Method | None = None,
    key: Any = 0,
    batch: Batch = None,
    samples: Any = None,
) -> Comparison:
    """The posterior probabilities of two or more models.

    Give models and the data, or `Evidence` results. `prior_probabilities` are equal by default,
    and are rescaled to sum to 1. The other keywords are those of `evidence`.
    """
    prior = require_several("compare", models, prior_probabilities)
    return comparison(_gather(models, data, method, key, batch, samples), prior).warned()


def ratio(first: Evidence, second: Evidence) -> BayesFactor:
    """The Bayes factor from independent evidences of one shape."""
    xp = namespace(first, second)
    with np.errstate(invalid="ignore"):
        log_bf = first.log_evidence - second.log_evidence
    numerator, denominator = distinct_names([first.name, second.name])
    return BayesFactor(
        log_bf,
        xp.hypot(first.standard_error, second.standard_error),
        xp.maximum(first.status, second.status),
        names=(numerator, denominator),
        evidences=(first, second),
    )


def comparison(results: Sequence[Evidence], prior: Array) -> Comparison:
    """The comparison of independent evidences of one shape."""
    xp = namespace(results, prior)
    log_evidence, error, status = (
        xp.stack([getattr(each, field) for each in results], -1)
        for field in ("log_evidence", "standard_error", "status")
    )
    parameters = dict.fromkeys(name for each in results for name in each.parameters)
    return Comparison(
        distinct_names([each.name for each in results]),
        log_evidence,
        error,
        status,
        xp.broadcast_to(prior, log_evidence.shape),
        membership=Membership(
            {name: np.array([name in each.parameters for each in results]) for name in parameters}
        ),
        evidences=tuple(results),
    )


def distinct_names(names: Sequence[str | None]) -> tuple[str, ...]:
    """The models' names, numbered by position where they are missing or shared."""
    counts = Counter(names)
    return tuple(
        name if name and counts[name] == 1 else f"{name or 'model'} {position}"
        for position, name in enumerate(names, 1)
    )


def require_several(verb: str, models: Any, probabilities: Any) -> Array:
    """Refuse fewer than two models, and return their prior probabilities."""
    if not isinstance(models, Sequence) or len(models) < 2:
        raise ValueError(f"{verb} needs a list of at least two models.")
    return normalised_prior(probabilities, len(models))


def normalised_prior(probabilities: Any, count: int) -> Array:
    """Prior model probabilities that sum to 1."""
    xp = namespace(probabilities)
    prior = xp.asarray(np.ones(count) if probabilities is None else probabilities, dtype=float)
    if prior.shape != (count,) or not (
        is_traced(prior) or (np.isfinite(prior).all() and prior.min() >= 0 and prior.max() > 0)
    ):
        raise ValueError(
            f"prior_probabilities must be {count} non-negative numbers, one for each model and "
            f"not all zero, but it is {probabilities}."
        )
    return prior / prior.sum()


def _gather(
    items: Sequence, data: Any, method: Any, key: Any, batch: Batch, samples: Any
) -> list[Evidence]:
    """The evidences of models, or the given evidences, broadcast to one shape."""
    if not any(isinstance(each, Evidence) for each in items):
        return evidences(items, data, method, key, batch, samples)
    if not all(isinstance(each, Evidence) for each in items):
        raise TypeError("Give only models or only evidences. Call jaxbf.evidence on the models.")
    if any(each is not None for each in (data, method, batch, samples)):
        raise TypeError(
            "Evidences are already computed, so leave out data, method, batch and samples."
        )
    if len(improper := {frozenset(each.improper) for each in items}) > 1:
        raise ValueError(
            f"Only some evidences rest on the improper priors of {sorted(set().union(*improper))}, "
            "so the arbitrary constants do not cancel. Compare the models in one call."
        )
    try:
        shape = np.broadcast_shapes(*(each.shape for each in items))
    except ValueError as error:
        raise ValueError(
            f"These evidences are for batches of different shapes: {[e.shape for e in items]}."
        ) from error
    for pooled in (False, True):
        alike = [each for each in items if each.fingerprints and each.pooled == pooled]
        known = [Observations(each.name, each.observed, each.fingerprints) for each in alike]
        for other in known[1:]:
            require_same_observations(known[0], other)
    return [each.broadcast_to(shape) for each in items]
