"""The mean of the likelihood over draws from the prior."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from jaxbf.compiler import Vectorised
from jaxbf.methods.averaging import Average, Integrand
from jaxbf.methods.job import Job
from jaxbf.methods.method import Estimate, Method, most_points, precision_name, whole_number
from jaxbf.model.model import Arrays
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array, namespace
from jaxbf.numerics.points import REPLICATES, Random, evenly_spread
from jaxbf.numerics.tally import Summary
from jaxbf.results.status import Finding, first_finding

FEWEST_EFFECTIVE_DRAWS = 30


@dataclass(frozen=True)
class MonteCarlo(Method):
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

    def average(self, job: Job) -> Average:
        return Average(job, _INTEGRANDS[self.sequence], dtype=self.dtype)

    def independent(self, draws: int) -> bool:
        """Whether to treat the draws as independent, which a few Sobol' points nearly are."""
        return self.sequence == "random" or draws < 4 * REPLICATES

    def estimate(self, job: Job) -> Estimate:
        average = self.average(job)
        return conclude(average, average.summary(self.draws, self.independent(self.draws)), self.draws)


def conclude(average: Average, summary: Summary, draws: int) -> Estimate:
    """The estimate from that many prior draws."""
    verdict = average.judge(summary)
    few = summary.effective_sample_size < FEWEST_EFFECTIVE_DRAWS

    few |= summary.largest_share > 0.1
    finding = first_finding(*verdict.checks, (few, Finding.FEW_DRAWS))
    spent = namespace(summary).full(average.job.size, draws)
    return Estimate(summary.log_mean, verdict.error, finding, spent, verdict.diagnostics)


def _integrand(sequence: Any, target: Target, data: Arrays, seed: Array, lanes: int) -> Integrand:
    def log_weight(u: Array) -> Array:
        _, parameters, correction = target.draw(u, data)
        weighted = target.log_likelihood(parameters, data) + correction
        return jnp.where(correction == -jnp.inf, correction, weighted)

    point = jax.ShapeDtypeStruct((target.uniforms,), target.origin.dtype)
    points = sequence(seed, target.uniforms, lanes)
    return Integrand(points, Vectorised(log_weight, point), lambda u: target.draw(u, data)[0])


_INTEGRANDS = {"sobol": partial(_integrand, evenly_spread), "random": partial(_integrand, Random)}
