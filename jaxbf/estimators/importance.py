"""Importance sampling from a proposal fitted at the mode."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jaxbf.estimators.method import Estimate, most_points, precision_name, whole_number
from jaxbf.estimators.peaks import scout_batch
from jaxbf.estimators.proposal import Proposal
from jaxbf.estimators.scout import check_dimension
from jaxbf.estimators.streaming import Streaming
from jaxbf.numerics.accumulator import Summary, pareto_limit
from jaxbf.numerics.arrays import Array, namespace
from jaxbf.results.status import Diagnosis, first_diagnosis
from jaxbf.runtime.averaging import Average
from jaxbf.runtime.job import Job

NEGLIGIBLE_SHARE = 1e-4
MIN_EFFECTIVE_DRAWS = 50
MAX_UNSEEN_SHARE = 0.01


@dataclass(frozen=True)
class Importance(Streaming):
    """Importance sampling with a heavy-tailed proposal at the mode, at a fixed cost.

    It suits a posterior with one smooth peak, and says so when it meets another kind.

    Args:
        draws: How many draws to use.
        dtype: "float32" is faster; the error then includes its rounding.
    """

    draws: int = 16_384
    dtype: Any = "float64"

    def __post_init__(self) -> None:
        draws = whole_number("draws", self.draws, 64, most_points())
        vars(self).update(draws=draws, dtype=precision_name(self.dtype))

    def check(self, *jobs: Job) -> None:
        check_dimension(*jobs)

    def stream(self, job: Job) -> tuple[Average, Callable[[Summary, int], Estimate]]:
        peak = scout_batch(job, NEGLIGIBLE_SHARE)
        average = Proposal.at(peak.mode, peak.centring).average(job.reseeded(1), self.dtype)

        def conclude(summary: Summary, draws: int) -> Estimate:
            estimate = weigh(average, summary, draws, peak.doubt(NEGLIGIBLE_SHARE))
            return estimate._replace(n_evaluations=draws + peak.evaluations, typical=peak.typical)

        return average, conclude


def weigh(average: Average, summary: Summary, draws: int, doubt: Array) -> Estimate:
    """Judge the weights. A doubt about the proposal ranks below a fault in the model."""
    verdict = average.judge(summary)
    # Weights that are all near their mean have no tail, whatever shape is fitted to it.
    stands_out = summary.largest_share * draws > 4 + draws**0.25
    stands_out &= summary.unseen_share > MAX_UNSEEN_SHARE
    diagnosis = first_diagnosis(
        *verdict.checks,
        (doubt != Diagnosis.NONE, doubt),
        (stands_out & (summary.pareto_k > pareto_limit(draws)), Diagnosis.HEAVY_TAILS),
        (summary.effective_sample_size < min(MIN_EFFECTIVE_DRAWS, draws / 4), Diagnosis.FEW_DRAWS),
    )
    diagnostics = verdict.diagnostics | {"pareto_k": summary.pareto_k}
    spent = namespace(summary).full(average.job.size, draws)
    return Estimate(summary.log_mean, verdict.error, diagnosis, spent, diagnostics)
