"""Transdimensional MCMC, as a cross-check on the marginal likelihoods."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxbf.api.evidence import Batch, exact_estimate, prepare
from jaxbf.api.factors import comparison, require_several
from jaxbf.estimators.fitted_proposal import BLOCK, FittedProposal
from jaxbf.estimators.method import Method, whole_number
from jaxbf.model.model import Model
from jaxbf.numerics.arrays import Array
from jaxbf.results.comparison import Comparison
from jaxbf.results.evidence import Evidence
from jaxbf.results.status import Diagnosis, Status, status_of
from jaxbf.runtime.job import Job, require_host
from jaxbf.runtime.runner import Runner

FITTED_DRAWS = 4096
MAX_ERROR = 0.1
MIN_JUMPS = 10
"""For each chain, on average."""
MAX_DISAGREEMENT = 5.0


def product_space(
    models: Sequence[Model],
    data: Any,
    *,
    prior_probabilities: Any = None,
    chains: int = 256,
    draws: int = 1024,
    method: Method | None = None,
    key: Any = 0,
    batch: Batch = None,
    samples: Any = None,
) -> Comparison:
    """Posterior model probabilities from how long Markov chains stay in each model.

    This is the sampler of Carlin and Chib (1995) in its Metropolis form (Dellaportas et al. 2002).
    A first run of `method` gives each model a pseudo-prior, and a weight that evens out the visits.
    The chains then correct the ratios of that run's evidences, but cannot check their common level.

    Args:
        chains: How many independent chains to run. Their spread gives the error.
        draws: The length of each, of which the first quarter is dropped. The other keywords are
            those of `compare`.
    """
    prior = require_several("product_space", models, prior_probabilities)
    chains, draws = (
        whole_number("chains", chains, 32, 2**14),
        whole_number("draws", draws, 16, 2**16),
    )
    require_host("product_space")
    method, inputs = prepare(models, data, method, key, batch, samples)
    pilots, x = zip(
        *(e.evidence_and_draws(method, FITTED_DRAWS + chains) for e in inputs), strict=True
    )
    pilot = comparison(pilots, prior)
    levels, errors, statuses = (
        np.reshape(each, (-1, len(models)))
        for each in (pilot.log_evidence, pilot.standard_error, pilot.status)
    )
    shifts, spreads, jumps = np.full((3, *levels.shape), np.nan)
    for index, jobs in enumerate(zip(*(each.job.singly() for each in inputs), strict=True)):
        if np.isfinite(levels[index]).all():
            own = zip(jobs, x, levels[index], strict=True)
            weights = [
                _log_weights(job, points[index], chains, draws) - level
                for job, points, level in own
            ]
            generator = np.random.default_rng(int(jobs[0].reseeded("jumps").seeds[0]))
            shifts[index], spreads[index], jumps[index] = _run(np.stack(weights), generator)

    gaps = abs(shifts) / np.hypot(spreads, np.nan_to_num(errors, nan=np.inf))
    stuck = ~(spreads < MAX_ERROR) | (jumps < MIN_JUMPS) | (gaps > MAX_DISAGREEMENT)
    diagnosis = np.where(
        stuck & (statuses < Status.UNRELIABLE), Diagnosis.FEW_JUMPS, Diagnosis.NONE
    )
    columns = (inputs[0].shaped(each).T for each in (shifts, spreads, jumps, diagnosis))
    return comparison(list(map(_corrected, pilots, *columns)), prior).warned()


def _log_weights(job: Job, x: Array, chains: int, draws: int) -> Array:
    """The posterior over the pseudo-prior: at each chain's start, then at each of its proposals."""
    if not job.target.dimension:
        return np.full((draws + 1, chains), exact_estimate(job).log_evidence[0])
    with np.errstate(all="ignore"):
        pseudo_prior = FittedProposal.fit(Runner.of(job), x[chains:].T)._replace(normal=False)
    problem, starts = pseudo_prior.runner.problem(), pseudo_prior.centred(x[:chains].T)
    parts = [problem.log_posterior(starts) - pseudo_prior.log_density(starts)]
    (seed,) = job.reseeded("pseudo-prior").seeds
    for block in range(-(-chains * draws // BLOCK)):
        points, log_density = pseudo_prior.draw(seed, block, independent=True)
        parts.append(problem.log_posterior(points) - log_density)
    return np.concatenate(parts)[: (draws + 1) * chains].reshape(-1, chains)


def _run(log_weights: Array, generator: np.random.Generator) -> tuple[Array, Array, float]:
    """Each model's log share of the visits over an even share, its error, and the jumps made.

    A step proposes a model at random, with parameters from its pseudo-prior. The other
    pseudo-priors cancel, so it is accepted by the ratio of weights, shaped (models, steps, chains).
    """
    count, steps, chains = log_weights.shape
    lanes = np.arange(chains)
    proposed = generator.integers(count, size=(steps, chains))
    model, current = proposed[0], log_weights[proposed[0], 0, lanes]
    visits, jumps = np.zeros((count, chains)), 0
    for step in range(1, steps):
        offered = log_weights[proposed[step], step, lanes]
        accept = offered + generator.exponential(size=chains) > current
        jumps += np.sum(accept & (proposed[step] != model))
        model, current = np.where(accept, proposed[step], model), np.where(accept, offered, current)
        visits[model, lanes] += step > steps // 4
    shares = visits.mean(1) / visits.mean(1).sum()
    with np.errstate(divide="ignore", invalid="ignore"):
        # One model's gain is another's loss. With this factor, the errors add as if independent.
        error = visits.std(1, ddof=1) / visits.mean(1) / np.sqrt(chains * (1 - shares))
        return np.log(shares * count), error, jumps / chains


def _corrected(
    pilot: Evidence, shift: Array, error: Array, jumps: Array, diagnosis: Array
) -> Evidence:
    """A first run that failed keeps its own diagnosis."""
    diagnosis = np.where(pilot.status >= Status.UNRELIABLE, pilot.diagnosis, diagnosis)
    return replace(
        pilot,
        log_evidence=pilot.log_evidence + np.where(np.isfinite(shift), shift, 0),
        standard_error=error,
        status=status_of(diagnosis),
        diagnosis=diagnosis,
        method="product space",
        diagnostics=pilot.diagnostics | {"jumps": jumps, "shift": shift},
    )
