"""Importance sampling from a proposal fitted at the mode."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxbf.estimators.method import Estimate, most_points, precision_name, whole_number
from jaxbf.estimators.mode_search import (
    at_main_mode,
    check_dimension,
    doubt_of_one_mode,
    find_modes,
)
from jaxbf.estimators.streaming import Streaming
from jaxbf.estimators.verdicts import judge
from jaxbf.inference import policy
from jaxbf.inference.proposal import Proposal, laplace_proposal
from jaxbf.inference.search import Search
from jaxbf.model.target import Target
from jaxbf.numerics.accumulator import Summary, pareto_limit
from jaxbf.numerics.arrays import Array, namespace
from jaxbf.numerics.trees import select
from jaxbf.results.status import Diagnosis, first_diagnosis
from jaxbf.runtime.averaging import Average
from jaxbf.runtime.job import Job
from jaxbf.runtime.runner import Runner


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
        runner, search, settled = find_modes(Runner.of(job))
        doubt = doubt_of_one_mode(runner, search, settled, policy.NEGLIGIBLE_SHARE)
        (proposal, cost), typical = proposal_at_mode(runner, search), at_main_mode(runner, search)
        average = Average.over_proposal(runner.reseeded("draws"), proposal, self.draws, self.dtype)

        def conclude(summary: Summary, draws: int) -> Estimate:
            estimate = weigh(average, summary, draws, doubt)
            return estimate._replace(
                n_evaluations=draws + cost + search.evaluations, typical=typical
            )

        return average, conclude


def proposal_at_mode(runner: Runner, search: Search) -> tuple[Proposal, Array]:
    """With the evaluations that it took."""
    target, mode = runner.target, select(search.modes, np.s_[:, 0])
    if runner.job.many and (order := coupling_order(target)) and not target.may_be_concave:
        return runner.run(laplace_proposal, mode, order=order, steps=policy.BATCHED_COUPLING_STEPS)
    return runner.run(laplace_proposal, mode, work=128 * max(target.cost.work, 1024))


def coupling_order(target: Target) -> tuple[int, ...] | None:
    """The order of the coordinates in a coupled map, if the model suits one: first those of single
    parameters, and of them first the bounded ones."""
    if (
        target.dimension < policy.MIN_COUPLED_DIMENSION
        or any(target.integers)
        or not target.gradients.cost
    ):
        return None

    def precedence(name: str) -> tuple:
        box, at = target.supports[name], target.coordinates[name]
        unbounded = box is not None and bool(np.isinf(box[0]).all())
        return at.stop - at.start > 4, unbounded, at.stop - at.start

    every, names = range(target.dimension), sorted(target.free, key=precedence)
    return tuple(index for name in names for index in every[target.coordinates[name]])


def weigh(average: Average, summary: Summary, draws: Array | int, doubt: Array) -> Estimate:
    """Judge the weights. A doubt about the proposal ranks below a fault in the model."""
    verdict = judge(average, summary)
    # Weights that are all near their mean have no tail, whatever shape is fitted to it.
    stands_out = summary.largest_share * draws > policy.max_benign_weight(draws)
    stands_out &= summary.unseen_share > policy.MAX_UNSEEN_SHARE
    diagnosis = first_diagnosis(
        *verdict.checks,
        (doubt != Diagnosis.NONE, doubt),
        (stands_out & (summary.pareto_k > pareto_limit(draws)), Diagnosis.HEAVY_TAILS),
        (
            summary.effective_sample_size < np.minimum(policy.MIN_EFFECTIVE_DRAWS, draws / 4),
            Diagnosis.FEW_DRAWS,
        ),
    )
    diagnostics = verdict.diagnostics | {"pareto_k": summary.pareto_k}
    spent = namespace(summary).full(average.runner.size, draws)
    return Estimate(summary.log_mean, verdict.error, diagnosis, spent, diagnostics)
