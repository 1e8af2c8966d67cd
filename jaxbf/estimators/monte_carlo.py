"""The mean of the likelihood over draws from the prior."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax.numpy as jnp

from jaxbf.compiler import Vectorised
from jaxbf.estimators.method import Estimate, most_points, precision_name, whole_number
from jaxbf.estimators.streaming import Streaming
from jaxbf.estimators.verdicts import judge
from jaxbf.inference.proposal import Integrand
from jaxbf.numerics.accumulator import Summary
from jaxbf.numerics.arrays import Array, namespace
from jaxbf.numerics.points import Random, evenly_spread
from jaxbf.results.status import Diagnosis, first_diagnosis
from jaxbf.runtime.averaging import Average
from jaxbf.runtime.job import Job
from jaxbf.runtime.problems import TracedProblem
from jaxbf.runtime.runner import Runner

MIN_EFFECTIVE_DRAWS = 30


@dataclass(frozen=True)
class MonteCarlo(Streaming):
    """Averages the likelihood over the prior.

    It assumes nothing of the posterior's shape, but needs draws to land on it, so it suits few
    parameters and priors that are not much wider than the posterior.

    Args:
        draws: How many prior draws to use. Memory does not grow with it.
        sequence: "sobol" for scrambled Sobol' points, or "random" for the textbook estimator.
        dtype: "float32" is faster; the error then includes its rounding.
    """

    draws: int = 1_000_000
    sequence: str = "sobol"
    dtype: Any = "float64"

    def __post_init__(self) -> None:
        if self.sequence not in _INTEGRANDS:
            raise ValueError(f"sequence must be 'sobol' or 'random', not {self.sequence!r}.")
        draws = whole_number("draws", self.draws, 2, most_points())
        vars(self).update(draws=draws, dtype=precision_name(self.dtype))

    def independent(self, draws: int) -> bool:
        return self.sequence == "random" or super().independent(draws)

    def stream(self, job: Job) -> tuple[Average, Callable[[Summary, int], Estimate]]:
        average = Average(Runner.of(job), _INTEGRANDS[self.sequence], dtype=self.dtype)
        return average, partial(_conclude, average)


def _conclude(average: Average, summary: Summary, draws: int) -> Estimate:
    """The estimate from that many prior draws."""
    verdict = judge(average, summary)
    few = summary.effective_sample_size < MIN_EFFECTIVE_DRAWS

    few |= summary.largest_share > 0.1
    diagnosis = first_diagnosis(*verdict.checks, (few, Diagnosis.FEW_DRAWS))
    spent = namespace(summary).full(average.runner.size, draws)
    return Estimate(summary.log_mean, verdict.error, diagnosis, spent, verdict.diagnostics)


def _integrand(sequence: Any, problem: TracedProblem, seed: Array, lanes: int) -> Integrand:
    target, data = problem.target, problem.data

    def log_weight(u: Array) -> Array:
        _, parameters, correction = target.draw(u, data)
        weighted = target.log_likelihood(parameters, data) + correction
        return jnp.where(correction == -jnp.inf, correction, weighted)

    points = sequence(seed, target.uniforms, lanes)
    return Integrand(
        points, Vectorised(log_weight, target.unit_point), lambda u: problem.from_unit_cube(u)[0]
    )


_INTEGRANDS = {"sobol": partial(_integrand, evenly_spread), "random": partial(_integrand, Random)}
