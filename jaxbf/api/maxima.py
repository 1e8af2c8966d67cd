"""Best fits: maximum likelihood with AIC and BIC, and the posterior's mode."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxbf.api.evidence import Batch, Checked, check_inputs
from jaxbf.estimators.mode_search import check_dimension, dense_effort, one_round
from jaxbf.inference.search import Search
from jaxbf.model.bijectors import Centring, Point
from jaxbf.model.likelihood import count_terms
from jaxbf.model.model import Arrays, Model
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array, namespace
from jaxbf.results.fits import MaximumLikelihood, MaximumPosterior
from jaxbf.results.status import Diagnosis, first_diagnosis, status_of
from jaxbf.runtime.job import Job
from jaxbf.runtime.problems import Objective
from jaxbf.runtime.runner import Runner

ROUNDS = 2
AGREEMENT = 1e-4


def maximum_likelihood(
    model: Model, data: Any, *, key: Any = 0, batch: Batch = None
) -> MaximumLikelihood:
    """The parameters that fit best, searched for over the prior's support, with AIC and BIC."""
    (checked,) = check_inputs([model], data, key, batch)
    return best_fit(checked).warned()


def best_fit(checked: Checked) -> MaximumLikelihood:
    """`maximum_likelihood` for a checked job. It does not warn."""
    parameters, value, terms, status = _maximise(checked, _likelihood_alone)
    free = checked.job.target.dimension
    with np.errstate(divide="ignore", invalid="ignore"):
        bic = free * namespace(terms).log(terms) - 2 * value
    name = checked.job.target.model.name
    return MaximumLikelihood(parameters, value, 2 * free - 2 * value, bic, status, name)


def maximum_posterior(
    model: Model, data: Any, *, key: Any = 0, batch: Batch = None
) -> MaximumPosterior:
    """The mode of the posterior density of the parameters as the model defines them."""
    (checked,) = check_inputs([model], data, key, batch)
    parameters, value, _, status = _maximise(checked, _users_density)
    return MaximumPosterior(parameters, value, status, model.name).warned()


def _likelihood_alone(
    target: Target, x: Array, data: Arrays, centring: Centring | None
) -> tuple[Array, Array]:
    log_prior, log_likelihood = target.log_densities(x, data, centring)
    return jnp.where(log_prior > -np.inf, 0.0, -np.inf), log_likelihood


def _users_density(
    target: Target, x: Array, data: Arrays, centring: Centring | None
) -> tuple[Array, Array]:
    """With no Jacobian, so that the mode does not depend on our coordinates."""
    parameters, _ = target.constrain(x, data, centring)
    log_priors = [jnp.zeros(())]

    def choose(name: str, prior: Any, bijector: Any) -> Array:
        if not isinstance(bijector, Point):
            log_priors.append(jnp.sum(prior.log_prob(parameters[name])))
        return parameters[name]

    target.walk(data, choose)
    return sum(log_priors), target.log_likelihood(parameters, data)


def _maximise(checked: Checked, objective: Objective) -> tuple:
    """The parameters, the maximum, the number of observations and the status."""
    check_dimension(checked.job)
    parameters, value, terms, settled = checked.on_valid(partial(_search, objective=objective))
    diagnosis = first_diagnosis(
        (~(value < np.inf), Diagnosis.NAN_LIKELIHOOD),
        (value == -np.inf, Diagnosis.NO_SUPPORT),
        (~settled, Diagnosis.NO_MAXIMUM),
    )
    ordered = {name: checked.shaped(parameters[name]) for name in checked.job.target.model.prior}
    return ordered, *checked.shaped((value, terms, status_of(checked.diagnosis(diagnosis))))


def _search(job: Job, objective: Objective) -> tuple[Array, ...]:
    """Two independent searches. Where there is a kink or an edge, their agreement must do."""
    target = job.target
    if not target.dimension:
        x, settled = np.zeros((job.size, 0)), np.ones(job.size, bool)
        return *job.run(_report, x, None, objective=objective), settled
    effort = dense_effort(target)._replace(
        tolerance=1e-10, steps=60, quorum=0, crossover=True, modes=32
    )
    runner, rows = Runner.of(job, objective), np.arange(job.size)

    def searched(runner: Runner) -> Search:
        search = one_round(runner, None, effort)
        for number in range(1, ROUNDS + 4 * min(sum(target.integers), 16)):
            search = one_round(runner.reseeded(number), search, effort)
        return search

    with np.errstate(all="ignore"):
        if target.circular:
            # Newton stalls at a circle's cut, so the cut first goes opposite a rough maximum.
            rough = searched(runner.reseeded("rough")).modes
            runner = runner.centred(job.run(_turned, rough.x[rows, rough.value.argmax(1)]))
        searches = [searched(runner.reseeded("maximum", number)) for number in range(2)]
    xp = namespace(searches)
    value, x, converged = (
        xp.concatenate([getattr(each.modes, field) for each in searches], 1)
        for field in ("value", "x", "converged")
    )
    best = value.argmax(1)
    with np.errstate(invalid="ignore"):
        gap = abs(searches[0].modes.value.max(1) - searches[1].modes.value.max(1))
    settled = (gap < AGREEMENT) | (converged[rows, best] & (not any(target.integers)))
    return *job.run(_report, x[rows, best], runner.centring, objective=objective), settled


def _turned(target: Target, data: Arrays, _seed: Array, x: Array) -> Centring:
    """With no curvature, hierarchies stay non-centred."""
    return target.recentre(x, jnp.zeros_like(x), data, target.uncentred())


def _report(
    target: Target,
    data: Arrays,
    _seed: Array,
    x: Array,
    centring: Centring | None,
    objective: Objective,
) -> tuple:
    parameters, _ = target.constrain(x, data, centring)
    value = sum(objective(target, x, data, centring))
    return parameters, value, count_terms(target.model, parameters, target.entries(data))
