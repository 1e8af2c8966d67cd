"""A dense survey of the prior, from which each known mode strikes off the points on its slopes.

A narrow mode may hold none of the highest points. But a valley parts its own from every other mode
(the hill-valley test of Ursem 1999), so they are the highest that are left.
"""

import numpy as np

from jaxbf.estimators.scout import Effort
from jaxbf.model.bijectors import Centring
from jaxbf.numerics.arrays import Array
from jaxbf.numerics.mixture import Mixture
from jaxbf.numerics.newton import Summit
from jaxbf.runtime.densities import BLOCK, convert, log_posterior, prior_draws
from jaxbf.runtime.job import Job, concatenate, run_one, select
from jaxbf.runtime.workers import map_tasks

SURVEY_WORK = 3e8
MAX_SUSPECTS = 2**15


def count_near(modes: Summit, groups: list[Array]) -> Array:
    """For each mode, how many of the groups have a point at it."""
    gaussians = Mixture(np.ones(len(modes.x)), modes.x, modes.basis)
    groups = [group for group in groups if len(group)]
    if not (groups and len(modes.x)):
        return np.zeros(len(modes.x), int)
    near = gaussians.distances(np.concatenate(groups)) < 0.25
    return np.logical_or.reduceat(near, np.cumsum([0, *map(len, groups[:-1])]), 1).sum(1)


class DenseSurvey:
    """The points that are not yet struck off, for a job of one data set."""

    def __init__(self, job: Job, centring: Centring, budget: float) -> None:
        self._job, self._centring, target = job, centring, job.target
        affordable = min(SURVEY_WORK / (target.cost.work + 100 * target.dimension), budget)
        blocks = int(np.clip(affordable / BLOCK, 1, 64))

        def block(number: int) -> tuple[Array, Array]:
            uncentred, _ = run_one(job.reseeded(number), prior_draws)
            x = convert(job, uncentred, target.uncentred(), centring)
            return x, log_posterior(job, x, centring)

        self._x, self._density = concatenate(list(map_tasks(block, range(blocks))))
        self._climbed = np.zeros(len(self._x), bool)
        self._tested: list[Array] = []
        self._keep(np.flatnonzero(np.isfinite(self._density)))
        self.evaluations = blocks * BLOCK

    def unexplained(self, modes: Summit, visits: list[Array]) -> Array:
        """The next few starts: the highest points that no mode has struck off.

        Any point that a mode strikes off could have led to it, so it is noted as a visit.
        """
        peaks = select(modes, np.flatnonzero(modes.converged)[:32])
        for peak in peaks.x[count_near(peaks, self._tested) == 0][:8]:
            self._tested.append(peak[None])
            visits += [peak[None]] * min(self._strike_off(peak), 2)
        chosen = self._highest(~self._climbed, Effort.full(self._job.target).climbs)
        self._climbed[chosen] = True
        return self._x[chosen]

    def _strike_off(self, peak: Array) -> int:
        sloping, x = np.arange(len(self._x)), self._x
        for pull in (0.15, 0.5):
            self.evaluations += len(x)
            rising = (
                log_posterior(self._job, x, self._centring, peak, pull) >= self._density[sloping]
            )
            sloping, x = sloping[rising], x.compress(rising, 0)
        suspect = np.ones(len(self._x), bool)
        suspect[sloping] = False
        self._keep(self._highest(suspect, MAX_SUSPECTS))
        return len(sloping)

    def _highest(self, among: Array, count: int) -> Array:
        if len(indices := np.flatnonzero(among)) <= count:
            return indices
        return indices[np.argpartition(-self._density[indices], count)[:count]]

    def _keep(self, indices: Array) -> None:
        each = self._x, self._density, self._climbed
        self._x, self._density, self._climbed = (values.take(indices, 0) for values in each)
