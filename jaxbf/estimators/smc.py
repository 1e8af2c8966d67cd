"""Sequential Monte Carlo."""

from dataclasses import dataclass

import numpy as np

from jaxbf.estimators.method import Estimate, Method, Typical, whole_number
from jaxbf.estimators.mode_search import check_dimension, find_modes
from jaxbf.estimators.tempering import Tempering
from jaxbf.estimators.verdicts import judge_nans, rounding_error
from jaxbf.inference.missed_mass import mode_shares, starved_share
from jaxbf.inference.modes import Modes
from jaxbf.inference.policy import MAX_ROUNDING
from jaxbf.numerics.arrays import Array, log_sum_exp, shares
from jaxbf.numerics.trees import select
from jaxbf.results.status import Diagnosis, first_diagnosis
from jaxbf.runtime.job import Job, require_host
from jaxbf.runtime.runner import Runner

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
        def one(runner: Runner) -> Estimate:
            runner, search, _ = find_modes(runner, budget=500 * self.particles)
            estimate = temper_islands(
                runner.reseeded("smc"), select(search.modes, 0), self.particles, draws
            )
            return estimate._replace(n_evaluations=estimate.n_evaluations + search.evaluations)

        return Runner.of(job).each_alone(one)


def temper_islands(
    runner: Runner, modes: Modes, particles: int, draws: int, budget: float = np.inf
) -> Estimate:
    """The mean of the islands' evidences, for one data set."""
    size = -(-particles // ISLANDS // 4) * 4
    run = Tempering(runner, ISLANDS, size, patience=2)
    finished, problem = run.temper(budget), runner.problem()
    log_evidence = log_sum_exp(run.log_evidence)[None] - np.log(ISLANDS)
    weights = shares(run.log_evidence)
    rounding = rounding_error(runner.job, log_evidence)
    error = np.hypot(WIDENING * np.std(weights, ddof=1) * np.sqrt(ISLANDS), rounding)
    x: Array = np.full((problem.dimension, max(draws, 1)), np.nan)
    pooled = x
    neglected = False
    if finished:
        pooled = run.chains.x[:, run.resampled(np.repeat(weights, size), max(draws, particles))]
        neglected = neglects_a_mode(runner, modes, pooled, log_evidence[0], error[0])
        x = problem.uncentred(pooled[:, : x.shape[1]])
    best = run.broken[:, 0] if run.broken.size and not finished else x[:, 0]
    harmful, nan_at = judge_nans(runner, best, run.broken)
    diagnosis = first_diagnosis(
        (harmful, Diagnosis.NAN_LIKELIHOOD),
        (log_evidence == -np.inf, Diagnosis.NO_SUPPORT),
        (rounding > MAX_ROUNDING, Diagnosis.LOW_PRECISION),
        (not finished or run.worst_correlation > MAX_CORRELATION, Diagnosis.POOR_MIXING),
        (error > MAX_ERROR, Diagnosis.POOR_MIXING),
        (neglected, Diagnosis.SEARCHES_DISAGREE),
    )
    diagnostics = {
        "effective_sample_size": np.nan_to_num(size / np.sum(weights**2))[None],
        "pareto_k": np.array([np.nan]),
        "nan_at": nan_at,
    }
    typical = Typical(pooled[None, :, 0], runner.centring, np.array([run.broken.size > 0]))
    spent = np.array([run.evaluations])
    return Estimate(
        log_evidence, error, diagnosis, spent, diagnostics, x.T[None] if draws else None, typical
    )


def temper_to_tolerance(
    runner: Runner, modes: Modes, tolerance: float, budget: int, draws: int
) -> Estimate:
    """Runs that each size the next, for as long as the budget allows."""
    particles, spent = SMC.particles, 0
    while True:
        found = temper_islands(runner.reseeded(particles), modes, particles, draws, budget - spent)
        (cost,), (error,) = found.n_evaluations, found.standard_error
        spent, needed = spent + cost, 0.0
        if found.diagnosis != Diagnosis.NONE or error <= tolerance:
            break
        growth = 2 ** np.ceil(np.log2((error / (0.8 * tolerance)) ** 2))
        if 1.2 * cost * growth > budget - spent or particles * growth > MAX_PARTICLES:
            found = found._replace(diagnosis=np.array([Diagnosis.OVER_TOLERANCE]))
            needed = max(1.2 * cost * growth - (budget - spent), cost)
            break
        particles *= int(growth)
    diagnostics = found.diagnostics | {"evaluations_needed": np.array([needed])}
    return found._replace(n_evaluations=np.array([spent]), diagnostics=diagnostics)


def neglects_a_mode(
    runner: Runner, modes: Modes, x: Array, log_evidence: float, error: float
) -> bool:
    """Whether modes hold fewer of these posterior draws than an estimate and its error allow."""
    masses, held = mode_shares(runner.problem(), runner.job.seeds[0], modes, x, log_evidence)
    return bool(
        starved_share(masses, held) > error / 2 or (masses - held).sum() > np.expm1(2 * error) + 0.1
    )
