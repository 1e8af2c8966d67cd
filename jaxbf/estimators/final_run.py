"""Importance sampling from a frozen proposal, until the error meets a tolerance."""

from dataclasses import dataclass

import numpy as np

from jaxbf.estimators.importance import weigh
from jaxbf.estimators.method import Estimate
from jaxbf.inference import policy
from jaxbf.inference.missed_mass import missed_share
from jaxbf.inference.proposal import Proposal
from jaxbf.numerics.accumulator import Summary
from jaxbf.numerics.arrays import Array
from jaxbf.results.status import Diagnosis, first_diagnosis
from jaxbf.runtime.averaging import Average
from jaxbf.runtime.resampling import resample
from jaxbf.runtime.runner import Runner

EFFECTIVE_DRAWS_PER_POSTERIOR_DRAW = 4
SAMPLING_TROUBLE = Diagnosis.HEAVY_TAILS, Diagnosis.FEW_DRAWS, Diagnosis.NO_SUPPORT
"""What a better proposal might cure."""


@dataclass(frozen=True)
class FinalRun:
    """A run that falls short only sizes a fresh one, which avoids the bias of optional stopping."""

    tolerance: float
    budget: int
    posterior_draws: int
    max_draws: float = np.inf

    def __call__(
        self,
        runner: Runner,
        proposal: Proposal,
        spent: Array,
        doubt: Array,
        held_out: Array | None,
        draws: Array,
        sized: Array | bool = False,
    ) -> Estimate:
        """
        Args:
            spent: The evaluations so far, which the estimate's include.
            doubt: A diagnosis that stands, whatever the weights show.
            held_out: The log weights of posterior draws that took no part in the fit. Without
                them, only weights that are all near their mean are trusted.
            sized: Whether an earlier run chose this number of draws.
        """
        runner = runner.reseeded("final run")
        average = Average.over_proposal(runner, proposal, int(draws.mean()))
        summary = average.summary(draws)
        estimate = _checked(weigh(average, summary, draws, doubt), summary, draws, held_out)
        spent, error = spent + draws, estimate.standard_error
        wanted = EFFECTIVE_DRAWS_PER_POSTERIOR_DRAW * self.posterior_draws
        scarcity = wanted / summary.effective_sample_size
        power = policy.error_power(runner.target.dimension)
        growth = np.fmax((error / (policy.ERROR_MARGIN * self.tolerance)) ** power, scarcity)
        sound = estimate.diagnosis == Diagnosis.NONE
        short = (error > self.tolerance * np.where(sized, 1, policy.ERROR_MARGIN)) | (scarcity > 1)
        longer = draws * 2 ** np.ceil(np.log2(growth.clip(2, policy.MAX_GROWTH)))
        longer = np.minimum(longer, np.minimum(self.budget - spent, self.max_draws) // 512 * 512)
        again = sound & short & (longer > 1.2 * draws)
        if held_out is not None:
            # Mass that even the longest next run would miss calls for a better fit.
            reach = summary.log_mean + np.log(policy.MAX_GROWTH * draws * policy.MAX_UNSEEN_SHARE)
            again &= _missed(held_out, reach) < policy.MAX_UNSEEN_SHARE
        needed = np.maximum(draws * ((error / self.tolerance) ** 2 - 1), 0)
        over = sound & (error > self.tolerance)
        estimate = estimate._replace(
            diagnosis=np.where(over, Diagnosis.OVER_TOLERANCE, estimate.diagnosis),
            n_evaluations=spent,
            diagnostics=estimate.diagnostics | {"evaluations_needed": needed},
            draws=resample(
                average, draws, np.where(again, np.nan, summary.log_mean), self.posterior_draws
            ),
        )
        each = proposal, spent, doubt, held_out, longer.astype(int), growth < policy.MAX_GROWTH
        return runner.run_where(again, estimate, self, *each)


def _missed(held_out: Array, reach: Array) -> Array:
    """Chains start from the proposal, so they understate what it misses."""
    return 2 * missed_share(-np.log(held_out.shape[1]), held_out, reach[:, None])


def _checked(
    estimate: Estimate, summary: Summary, draws: Array, held_out: Array | None
) -> Estimate:
    """With the mass that the proposal misses in its error, or in its diagnosis."""
    diagnosis, largest = estimate.diagnosis, summary.largest_share * draws
    if held_out is None:
        suspect = (diagnosis == Diagnosis.NONE) & (largest > policy.max_benign_weight(draws))
        return estimate._replace(diagnosis=np.where(suspect, Diagnosis.HEAVY_TAILS, diagnosis))
    missed = _missed(held_out, np.log(largest) + summary.log_mean)
    # With the tails checked directly, their fitted shape matters only if a draw does.
    unseen = np.minimum(summary.unseen_share, 1.5 * summary.largest_share)
    error = np.sqrt(estimate.standard_error**2 - summary.unseen_share**2 + unseen**2 + missed**2)
    excused = (diagnosis == Diagnosis.HEAVY_TAILS) & (error < policy.MAX_MISSED_SHARE)
    diagnosis = first_diagnosis(
        ((diagnosis != Diagnosis.NONE) & ~excused, diagnosis),
        (
            _missed(held_out, summary.log_mean + np.log(draws / 100)) > policy.MAX_MISSED_SHARE,
            Diagnosis.SEARCHES_DISAGREE,
        ),
    )
    return estimate._replace(standard_error=error, diagnosis=diagnosis)
