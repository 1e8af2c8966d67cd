"""A census of the modes, from independent searches that go on while they find new ones."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jaxbf.execution.workers import map_tasks
from jaxbf.methods import moves
from jaxbf.methods.job import Job, concatenate, run_one, select
from jaxbf.methods.scout import (
    Effort,
    Scouting,
    climb_from,
    laplace_log_mass,
    rank,
    scout,
    scouting_cost,
)
from jaxbf.methods.tempering import BLOCK, convert, log_posterior
from jaxbf.model.charts import Frame
from jaxbf.numerics.arrays import Array
from jaxbf.numerics.mixture import Mixture
from jaxbf.numerics.newton import Summit

SEARCHES_AT_ONCE = 4
MOST_SEARCHES = 256
MOST_WORK = 2e10
MOST_MODES = 384
SURVEY_WORK = 3e8
MOST_SUSPECTS = 2**15


class Census(NamedTuple):
    """The modes of one data set, heaviest first."""

    modes: Summit
    sightings: Array
    """How many searches, or points of the survey, led to each."""
    evaluations: int

    @property
    def log_mass(self) -> Array:
        return laplace_log_mass(self.modes)

    @property
    def regular(self) -> Array:
        return self.modes.converged & self.modes.curved

    def unseen_share(self, log_evidence: float) -> float:
        """Good and Turing's estimate of the mass in unfound peaks: that of those found once."""
        once = self.regular & (self.sightings < 2)
        return float(np.exp(np.minimum(self.log_mass[once] - log_evidence, 0)).sum())

    def mixture(self, least_log_mass: float, most: int) -> Mixture:
        """Laplace's Gaussians for the peaks that matter, and for a few unfinished climbs."""
        matters = self.log_mass > least_log_mass
        chosen = np.flatnonzero(matters & (self.regular | (np.cumsum(~self.regular) <= 4)))[:most]
        weights = np.exp(self.log_mass[chosen] - self.log_mass[chosen].max(initial=-np.inf))
        return Mixture(weights / weights.sum(), self.modes.x[chosen], self.modes.basis[chosen])


def take_census(job: Job, frame: Frame, starts: Array | None, budget: float) -> Census:
    """Search a job of one data set until the searches have stopped finding new peaks."""
    target, frames = job.target, select(frame, None)
    most = min(MOST_WORK / scouting_cost(target), MOST_SEARCHES)
    capacity = min(MOST_MODES, max(8, int(2**10 / target.dimension**0.8)))
    survey = _Survey(job.reseeded(7), frame, budget / 8)
    searches: list[Summit] = []
    known: list[Summit] = []
    evaluations = quiet = peaks = 0

    def record(found: Iterable[Scouting]) -> None:
        nonlocal evaluations, known
        for each in found:
            searches.append(select(each.modes, (0, np.isfinite(each.log_mass[0]))))
            known.append(searches[-1])
            evaluations += int(each.evaluations[0])
        merged = rank(concatenate(known))
        known = [select(merged, np.flatnonzero(np.isfinite(merged.value))[:capacity])]

    def search(number: int) -> Scouting:
        return scout(job.reseeded(2, number), frame=frames)

    if starts is not None:
        # The user's own starts are no sample of the modes, so they do not count as lucky finds.
        record([climb_from(job, frames, starts[None])] * 2)
    while True:
        record(map_tasks(search, range(len(searches), len(searches) + SEARCHES_AT_ONCE)))
        if len(suspects := survey.unexplained(known[0])):
            record([climb_from(job.reseeded(8, len(searches)), frames, suspects[None])])
        (modes,) = known
        before, peaks = peaks, int(np.sum(modes.converged & modes.curved))
        quiet = 0 if peaks > before or peaks > capacity * 0.9 else quiet + SEARCHES_AT_ONCE
        spent = evaluations + survey.evaluations
        if quiet * 4 > len(searches) or len(searches) >= most or spent > budget:
            visits = [each.x for each in searches] + survey.visits
            return Census(modes, _count_near(modes, visits), spent)


def _count_near(modes: Summit, groups: list[Array]) -> Array:
    """For each mode, how many of the groups have a point at it."""
    gaussians = Mixture(np.ones(len(modes.x)), modes.x, modes.basis)
    near = (gaussians.distances(x).min(1) < 0.25 for x in groups if len(x) and len(modes.x))
    return sum(near, np.zeros(len(modes.x), int))


class _Survey:
    """A dense survey of the prior, from which each known mode strikes off the points on its slopes.

    A narrow mode may hold none of the highest points. But a valley parts its own from every other
    mode (the hill-valley test of Ursem 1999), so they are the highest that are left.
    """

    def __init__(self, job: Job, frame: Frame, budget: float) -> None:
        self.job, self.frame, target = job, frame, job.target
        affordable = min(SURVEY_WORK / (target.cost[0] + 100 * target.dimension), budget)
        blocks = int(np.clip(affordable / BLOCK, 1, 64))

        def block(number: int) -> tuple[Array, Array, Array]:
            unframed, _ = run_one(job.reseeded(number), moves.prior_draws, count=BLOCK)
            x = convert(job, unframed, target.no_frame(), frame)
            density = log_posterior(job, x, frame)
            return select((density, x, unframed), np.isfinite(density))

        self.points = concatenate(list(map_tasks(block, range(blocks))))
        self.points = select(self.points, np.argsort(-self.points[0]))
        self.evaluations = blocks * BLOCK
        self.tested: list[Array] = []
        self.visits: list[Array] = []
        """A mode that has struck off two or more points could have been found from each."""

    def unexplained(self, modes: Summit) -> Array:
        """The next few starts: the highest points that no mode has struck off."""
        peaks = select(modes, np.flatnonzero(modes.converged)[:32])
        for peak in peaks.x[_count_near(peaks, self.tested) == 0][:8]:
            self._strike_off(peak)
        count = Effort.full(self.job.target).climbs
        starts, self.points = self.points[2][:count], select(self.points, np.s_[count:])
        return starts

    def _strike_off(self, peak: Array) -> None:
        density, x, _ = self.points
        sloping = np.arange(min(len(x), MOST_SUSPECTS))
        for fraction in (0.15, 0.5):
            between = x[sloping] + fraction * (peak - x[sloping])
            self.evaluations += len(sloping)
            sloping = sloping[log_posterior(self.job, between, self.frame) >= density[sloping]]
        left = np.ones(min(len(x), MOST_SUSPECTS), bool)
        left[sloping] = False
        self.points = select(self.points, np.flatnonzero(left))
        self.tested.append(peak[None])
        self.visits += [peak[None]] * (len(sloping) > 1)
