"""`Auto`'s quick rung: importance sampling around a single peak."""

from dataclasses import replace

import numpy as np

from jaxbf.estimators.finish import Finish
from jaxbf.estimators.flaring import can_flare, flared_proposal
from jaxbf.estimators.method import Estimate
from jaxbf.estimators.peaks import Peak
from jaxbf.estimators.proposal import Proposal
from jaxbf.estimators.scout import climb_from
from jaxbf.estimators.thorough import MAX_TEMPERED
from jaxbf.numerics.arrays import Array
from jaxbf.results.status import Diagnosis
from jaxbf.runtime.job import Job, concatenate, select
from jaxbf.runtime.workers import in_background

MIN_EFFICIENCY = 0.1
"""Below this share of effective draws, one Gaussian is not a fair picture of the posterior."""
MIN_WIDE_EFFICIENCY = 0.005
"""The same for a flared proposal in more dimensions than tempering serves."""
FAIR_EFFICIENCY = 0.3
"""Below this, in more than a few dimensions, it is worth flaring, and may hide a funnel."""
MIN_TO_GO_ON = 300_000
"""The evaluations that must be left, to try anything more than the first proposal."""
DEAR_DRAW = 20_000
"""In operations."""


def quick_estimate(job: Job, peak: Peak, doubt: Array, finish: Finish) -> Estimate:
    """Sample at the mode. If that is the only peak but the fit is poor, flare the proposal."""
    if peak.concave.any() and not peak.concave.all():
        groups = [np.flatnonzero(peak.concave == each) for each in (False, True)]
        parts = [
            quick_estimate(job.subset(at), select(peak, at), doubt[at], finish) for at in groups
        ]
        return select(concatenate(parts), np.argsort(np.concatenate(groups)))
    target, pilot = job.target, _pilot_draws(job, peak.concave.all())
    flares = can_flare(target)
    # Where draws are dear, a better proposal costs less than more of them.
    dear = flares and target.cost.work + target.dimension**2 > DEAR_DRAW
    least = FAIR_EFFICIENCY if dear or (flares and target.dimension > 4) else MIN_EFFICIENCY
    first = replace(finish, least_efficiency=least, retry_below=0 if dear else 2**15)
    estimate = first(
        job, Proposal.at(peak.mode, peak.centring), peak.evaluations, pilot, doubt=doubt
    )

    def flared(job: Job, peak: Peak, spent: Array) -> Estimate:
        proposal, reaches, cost = flared_proposal(job, peak.mode, peak.centring)
        second = replace(finish, least_efficiency=MIN_EFFICIENCY, retry_below=2**16)
        if target.dimension > MAX_TEMPERED:
            # Many small misfits add up to log-normal weights, which no mixture would improve on.
            second = replace(finish, least_efficiency=MIN_WIDE_EFFICIENCY, retry_below=2**20)
        doubt = np.where(reaches, Diagnosis.NONE, Diagnosis.HEAVY_TAILS)
        return second(job.reseeded(9), proposal, spent + cost, 2 * pilot, doubt=doubt)

    poor = np.isin(estimate.diagnosis, [Diagnosis.HEAVY_TAILS, Diagnosis.FEW_DRAWS]) & flares
    poor &= finish.budget - estimate.n_evaluations > MIN_TO_GO_ON
    return job.run_where(poor, estimate, flared, peak, estimate.n_evaluations)


def _pilot_draws(job: Job, concave: bool) -> int:
    """A generous run is part of the check, unless concavity has ruled out any surprise."""
    if concave:
        return 2 ** int(np.clip(8 + job.target.dimension.bit_length(), 10, 13))
    return 2 ** int(np.clip(np.log2(2e7 / job.target.cost.work), 12, 14))


def compile_ahead(job: Job) -> None:
    """Compile the later stages beside the survey, by running them on nothing."""
    target = job.target
    nowhere = np.full((1, target.dimension), np.nan)
    bases = np.eye(target.dimension)[None, None]
    proposal = Proposal(
        target.uncentred(1), np.ones((1, 1)), nowhere[None], bases, np.zeros((1, 1))
    )
    in_background(
        lambda: proposal.average(job).accumulate(0, 0),
        lambda: climb_from(job.singly()[0], target.uncentred(), nowhere),
    )
