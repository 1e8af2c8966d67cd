"""Methods that average a stream of draws, and so can report along the way."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from itertools import pairwise

from jaxbf.estimators.method import Estimate, Method
from jaxbf.estimators.verdicts import weightiest
from jaxbf.numerics.accumulator import Summary, summarise
from jaxbf.numerics.points import REPLICATES
from jaxbf.runtime.averaging import Average
from jaxbf.runtime.job import Job
from jaxbf.runtime.resampling import resample


class Streaming(Method):
    """A subclass says what to average, and how to judge the summary of some number of draws."""

    draws: int

    @abstractmethod
    def stream(self, job: Job) -> tuple[Average, Callable[[Summary, int], Estimate]]: ...

    def independent(self, draws: int) -> bool:
        """Whether to treat the draws as independent, which a few Sobol' points nearly are."""
        return draws < 4 * REPLICATES

    def estimate(self, job: Job, draws: int = 0) -> Estimate:
        average, conclude = self.stream(job)
        summary = average.summary(self.draws, self.independent(self.draws))
        x = resample(average, self.draws, summary.log_mean, draws)
        estimate = conclude(summary, self.draws)
        return estimate._replace(draws=x, typical=estimate.typical or weightiest(average, summary))

    def running(self, job: Job, counts: Sequence[int]) -> list[Estimate]:
        """The estimate after each of these rising numbers of draws."""
        average, conclude = self.stream(job)
        estimates, sums = [], None
        for start, stop in pairwise([0, *counts]):
            part = average.accumulate(start, stop)
            sums = part if sums is None else sums.merge(part)
            estimates.append(conclude(summarise(sums, stop, self.independent(stop)), stop))
        return estimates
