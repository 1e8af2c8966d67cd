"""Importance sampling from a frozen proposal, until the error meets a tolerance."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from jaxbf.estimators.importance import weigh
from jaxbf.estimators.method import Estimate
from jaxbf.estimators.proposal import Proposal
from jaxbf.numerics.arrays import Array
from jaxbf.results.status import Diagnosis
from jaxbf.runtime.job import Job
from jaxbf.runtime.resampling import resample

MARGIN = 0.6
"""Runs are sized to reach this share of the tolerance, so that few stop on a lucky error."""
MAX_GROWTH = 16
HOPELESS_EFFICIENCY = 0.02
EFFECTIVE_DRAWS_PER_POSTERIOR_DRAW = 4


def sampling_trouble(diagnosis: Array) -> Array:
    """Whether a better proposal might cure it."""
    return np.isin(diagnosis, [Diagnosis.HEAVY_TAILS, Diagnosis.FEW_DRAWS, Diagnosis.NO_SUPPORT])


@dataclass(frozen=True)
class Finish:
    """Each run that falls short sizes a fresh one, so no estimate has chosen its own length."""

    tolerance: float
    budget: int
    posterior_draws: int
    retry_below: int = 0
    """A run of fewer draws that fails its diagnostics is tried again, longer."""
    most_draws: float = np.inf
    least_efficiency: float = 0.0
    """A run with a smaller share of effective draws fails."""
    review: Callable[[Estimate, int], Estimate] = lambda estimate, _draws: estimate

    def __call__(
        self,
        job: Job,
        proposal: Proposal,
        spent: Array,
        draws: int,
        sized: bool = False,
        doubt: Array = Diagnosis.NONE,
    ) -> Estimate:
        job = job.reseeded(3, draws)
        average = proposal.average(job)
        estimate = self.review(weigh(average, average.summary(draws), draws, doubt), draws)
        spent, error = spent + draws, estimate.standard_error
        useful = estimate.diagnostics["effective_sample_size"]
        poor = (estimate.diagnosis == Diagnosis.NONE) & (useful < self.least_efficiency * draws)
        estimate = estimate._replace(
            diagnosis=np.where(poor, Diagnosis.FEW_DRAWS, estimate.diagnosis)
        )
        with np.errstate(all="ignore"):
            scarcity = EFFECTIVE_DRAWS_PER_POSTERIOR_DRAW * self.posterior_draws / useful
            growth = np.maximum((error / (MARGIN * self.tolerance)) ** 2, scarcity)
            needed = np.maximum(draws * ((error / self.tolerance) ** 2 - 1), 0)
        sound = estimate.diagnosis == Diagnosis.NONE
        short = sound & ((error > self.tolerance * (1 if sized else MARGIN)) | (scarcity > 1))
        retry = sampling_trouble(estimate.diagnosis) & (draws < self.retry_below)
        retry &= useful > (self.least_efficiency / 2 or HOPELESS_EFFICIENCY) * draws
        retry &= doubt == Diagnosis.NONE
        growth = np.where(short, growth, MAX_GROWTH)
        longer = draws * 2 ** np.ceil(np.log2(growth.clip(2, MAX_GROWTH)))
        longer = np.minimum(longer, np.minimum(self.budget - spent, self.most_draws) // 512 * 512)
        again = (short | retry) & (longer > 1.2 * draws)
        estimate = estimate._replace(
            diagnosis=np.where(
                sound & (error > self.tolerance), Diagnosis.OVER_TOLERANCE, estimate.diagnosis
            ),
            n_evaluations=spent,
            diagnostics=estimate.diagnostics | {"evaluations_needed": needed},
            draws=resample(
                average, draws, np.where(again, np.nan, estimate.log_evidence), self.posterior_draws
            ),
        )
        for count, enough in {*zip(longer[again], growth[again] < MAX_GROWTH, strict=True)}:
            group = again & (longer == count) & ((growth < MAX_GROWTH) == enough)
            estimate = job.run_where(
                group, estimate, self, proposal, spent, draws=int(count), sized=bool(enough)
            )
        return estimate
