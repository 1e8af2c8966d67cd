"""Sequential Monte Carlo."""

from dataclasses import dataclass

import numpy as np

from jaxbf.estimators.census import Census, take_census
from jaxbf.estimators.method import Estimate, Method, Typical, require_host, whole_number
from jaxbf.estimators.scout import check_dimension, scout
from jaxbf.estimators.tempering import Population, systematic
from jaxbf.model.bijectors import Centring
from jaxbf.numerics.arrays import log_sum_exp, shares
from jaxbf.results.status import Diagnosis, first_diagnosis
from jaxbf.runtime.averaging import MAX_ROUNDING, rounding_error
from jaxbf.runtime.densities import convert, judge_nans
from jaxbf.runtime.job import Job, concatenate, select

ISLANDS = 16
MAX_PARTICLES = 2**22
WIDENING = 1.37
"""With it, four errors from 16 islands cover as often as four standard deviations would."""
MAX_ERROR = 0.4
MAX_CORRELATION = 0.8


@dataclass(frozen=True)
class SMC(Method):
    """Adaptive tempering from the prior to the posterior, with gradient and gradient-free moves.

    It needs no mode and no smoothness, but `Auto` is far more accurate for the same work.

    Args:
        particles: How many in all. They form 16 islands, whose spread gives the error.
    """

    particles: int = 8192

    def __post_init__(self) -> None:
        vars(self).update(particles=whole_number("particles", self.particles, 64, MAX_PARTICLES))

    def check(self, *jobs: Job) -> None:
        require_host("SMC")
        check_dimension(*jobs)

    def estimate(self, job: Job, draws: int = 0) -> Estimate:
        return concatenate([self._estimate_one(each, draws) for each in job.singly()])

    @np.errstate(all="ignore")
    def _estimate_one(self, job: Job, draws: int) -> Estimate:
        target = job.target
        centring = select(scout(job).centring, 0) if target.children else target.uncentred()
        census = take_census(job, centring, None, 500 * self.particles)
        estimate = temper_islands(job.reseeded(1), centring, census, self.particles, draws)
        return estimate._replace(n_evaluations=estimate.n_evaluations + census.evaluations)


def temper_islands(
    job: Job, centring: Centring, census: Census, particles: int, draws: int, budget: float = np.inf
) -> Estimate:
    """The mean of the islands' evidences, for a job of one data set."""
    size = -(-particles // ISLANDS // 4) * 4
    population = Population(job, centring, ISLANDS, size, patience=2)
    finished, target = population.temper(budget), job.target
    log_evidence = log_sum_exp(population.log_evidence)[None] - np.log(ISLANDS)
    weights = shares(population.log_evidence)
    rounding = rounding_error(job, log_evidence)
    error = np.hypot(WIDENING * np.std(weights, ddof=1) * np.sqrt(ISLANDS), rounding)
    x = np.full((max(draws, 1), target.dimension), np.nan)
    neglected, typical = False, x[0]
    if finished:
        generator = np.random.default_rng(int(job.seeds[0]))
        count = max(draws, particles)
        pooled = population.particles[systematic(generator, np.repeat(weights / size, size), count)]
        typical = pooled[0]
        neglected = census.neglects_a_peak(job, centring, pooled, log_evidence[0], error[0])
        x = (
            convert(job, pooled[: len(x)], centring, target.uncentred())
            if draws or population.broken
            else x
        )
    best = population.broken[0] if population.broken and not finished else x[0]
    harmful, nan_at = judge_nans(job, best, population.broken)
    diagnosis = first_diagnosis(
        (harmful, Diagnosis.NAN_LIKELIHOOD),
        (log_evidence == -np.inf, Diagnosis.NO_SUPPORT),
        (rounding > MAX_ROUNDING, Diagnosis.LOW_PRECISION),
        (not finished or population.worst_correlation > MAX_CORRELATION, Diagnosis.POOR_MIXING),
        (error > MAX_ERROR, Diagnosis.POOR_MIXING),
        (neglected, Diagnosis.SEARCHES_DISAGREE),
    )
    diagnostics = {
        "effective_sample_size": np.nan_to_num(size / np.sum(weights**2))[None],
        "pareto_k": np.array([np.nan]),
        "nan_at": {name: value[None] for name, value in nan_at.items()},
    }
    spent = np.array([population.evaluations])
    point = select(Typical(typical, centring, np.bool_(bool(population.broken))), None)
    return Estimate(
        log_evidence, error, diagnosis, spent, diagnostics, x[None] if draws else None, point
    )
