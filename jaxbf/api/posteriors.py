"""Posterior draws, and Aitkin's ratio of posterior mean likelihoods."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxbf.api.draws import Draws, draw_posterior
from jaxbf.api.evidence import Batch, Checked, prepare
from jaxbf.api.factors import comparison, distinct_names, normalised_prior
from jaxbf.estimators.method import Method, whole_number
from jaxbf.model.data import Data
from jaxbf.model.likelihood import total_log_likelihood
from jaxbf.model.model import Model
from jaxbf.model.variants import variant
from jaxbf.numerics.arrays import Array
from jaxbf.results.fits import LikelihoodRatio
from jaxbf.results.posterior import Posterior

MAX_DRAWS = 10**7


def posterior(
    model: Model | Sequence[Model],
    data: Any,
    *,
    draws: int = 4000,
    prior_probabilities: Any = None,
    method: Method | None = None,
    key: Any = 0,
    batch: Batch = None,
    samples: Any = None,
) -> Posterior:
    """Equally weighted draws from the posterior, in random order.

    Given a list of models it averages over them, and returns the parameters that all of them
    have, free or fixed. The other keywords are those of `evidence`.
    """
    models = list(model) if isinstance(model, Sequence) else [model]
    draws = whole_number("draws", draws, 1, MAX_DRAWS)
    prior = normalised_prior(prior_probabilities, len(models))
    method, inputs = prepare(models, data, method, key, batch, samples, draws_only=True)
    names = _shared_parameters(models) if len(models) > 1 else list(models[0].prior)
    found = [draw_posterior(each, method, draws) for each in inputs]
    results = comparison([each.evidence for each in found], prior)
    values = _mix(found, names, results.probabilities, inputs[0].job.seeds)
    shaped = {name: inputs[0].shaped(values[name]) for name in names}
    return Posterior(shaped, results.status.max(-1), results.evidences).warned()


def _shared_parameters(models: Sequence[Model]) -> list[str]:
    names = [name for name in models[0].declared if all(name in each.declared for each in models)]
    if not names:
        raise ValueError(
            "These models share no parameter to average. Give the quantity the same name in each, "
            "and build a null model with model.fix(...), which keeps the name."
        )
    return names


def _mix(found: list[Draws], names: list[str], probabilities: Array, seeds: Array) -> dict:
    """Each draw comes from a model chosen by its posterior probability."""
    if len(found) == 1:
        return found[0].parameters
    size, draws = found[0].log_likelihood.shape
    marks = np.stack([np.random.default_rng(int(seed)).permutation(draws) for seed in seeds])
    edges = np.cumsum(probabilities.reshape(size, 1, -1), -1)[..., :-1]
    chosen = ((marks[..., None] + 0.5) / draws > edges).sum(-1)
    index = chosen, np.arange(size)[:, None], np.arange(draws)
    for name in names:
        if len(shapes := {each.parameters[name].shape[2:] for each in found}) > 1:
            raise ValueError(f"{name!r} cannot be averaged, as its shapes differ: {shapes}.")
    return {name: np.stack([each.parameters[name] for each in found])[index] for name in names}


def posterior_likelihood_ratio(
    first: Model,
    second: Model,
    data: Any,
    *,
    draws: int = 4000,
    method: Method | None = None,
    key: Any = 0,
    batch: Batch = None,
    samples: Any = None,
) -> LikelihoodRatio:
    """Aitkin's (1991) ratio of posterior mean likelihoods. It is not a Bayes factor.

    Each mean is the evidence with the likelihood squared, over the evidence itself. That is far
    more accurate than averaging over draws, which only fill `log_ratios`.
    """
    draws = whole_number("draws", draws, 1, MAX_DRAWS)
    method, inputs = prepare([first, second], data, method, key, batch, samples)
    top, bottom = (draw_posterior(each, method, draws) for each in inputs)
    squared = [_squared(each, Data(data, batch)).evidence(method) for each in inputs]
    parts = squared[0], bottom.evidence, squared[1], top.evidence
    with np.errstate(invalid="ignore"):
        values = [each.log_evidence for each in parts]
        log_ratio = values[0] + values[1] - values[2] - values[3]
        log_ratios = inputs[0].shaped(top.log_likelihood - bottom.log_likelihood)
    numerator, denominator = distinct_names([first.name, second.name])
    return LikelihoodRatio(
        log_ratio,
        np.sqrt(sum(each.standard_error**2 for each in parts)),
        log_ratios,
        np.max([each.status for each in parts], 0),
        names=(numerator, denominator),
        evidences=parts,
    ).warned()


def _squared(checked: Checked, data: Data) -> Checked:
    model = checked.job.target.model
    squared = variant(
        model, "likelihood squared", lambda p, d: 2 * total_log_likelihood(model, p, d)
    )
    return checked.for_variant(squared, data, "squared")
