"""A census of the modes, from independent searches that go on while they find new ones."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jaxbf.estimators.modes import laplace_log_mass, rank
from jaxbf.estimators.scout import climb_from, scout, scouting_cost
from jaxbf.estimators.valleys import DenseSurvey, count_near
from jaxbf.model.bijectors import Centring
from jaxbf.numerics.arrays import Array, log_sum_exp
from jaxbf.numerics.mixture import Mixture
from jaxbf.numerics.newton import Summit
from jaxbf.runtime.densities import BLOCK, convert, log_posterior
from jaxbf.runtime.job import Job, concatenate, select
from jaxbf.runtime.workers import map_tasks

SEARCHES_AT_ONCE = 4
MAX_SEARCHES = 256
MAX_WORK = 2e10
MAX_MODES = 384
MAX_SURVEYS = 6
MAX_UNFINISHED = 4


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

    def neglects_a_peak(
        self, job: Job, centring: Centring, x: Array, log_evidence: float, error: float
    ) -> bool:
        """Whether peaks hold fewer of these posterior draws than an estimate and its error allow.

        Laplace's mass can be far too high on a curved ridge, so each peak's core is weighed by
        importance sampling, which errs low.
        """
        dimension, starved, short = x.shape[1], 0.0, 0.0
        generator = np.random.default_rng(int(job.seeds[0]))
        for k in np.flatnonzero(self.regular & (self.log_mass > log_evidence - 5))[:16]:
            peak = Mixture(np.ones(1), self.modes.x[[k]], self.modes.basis[[k]])
            drawn = peak.sample(generator, BLOCK)
            log_weights = (
                log_posterior(job, drawn, centring) - peak.log_density(drawn) - log_evidence
            )
            inside, held = (peak.distances(each)[0] < 2 * dimension + 4 for each in (drawn, x))
            share = np.mean(np.exp(np.minimum(log_weights, 3)) * inside)
            starved += share * (held.mean() < share / 4)
            short += share - held.mean()
        return bool(starved > error / 2 or short > np.expm1(2 * error) + 0.1)

    def mixture(self, least_log_mass: float, most: int) -> Mixture:
        """Laplace's Gaussians for the peaks that matter, and for a few unfinished climbs."""
        invertible = np.isfinite(np.linalg.slogdet(self.modes.basis)[1])
        matters = (self.log_mass > least_log_mass) & invertible
        chosen = np.flatnonzero(
            matters & (self.regular | (np.cumsum(~self.regular) <= MAX_UNFINISHED))
        )[:most]
        weights = np.exp(self.log_mass[chosen] - self.log_mass[chosen].max(initial=-np.inf))
        return Mixture(weights / weights.sum(), self.modes.x[chosen], self.modes.basis[chosen])


def take_census(job: Job, centring: Centring, starts: Array | None, budget: float) -> Census:
    """Search a job of one data set until the searches have stopped diagnosis new peaks."""
    target, centrings = job.target, select(centring, None)
    most = min(MAX_WORK / scouting_cost(target), MAX_SEARCHES)
    capacity = min(MAX_MODES, max(8, int(2**10 / target.dimension**0.8)))
    surveys = [DenseSurvey(job.reseeded(7), centring, budget / 8)]
    known: list[Summit] = []
    visits: list[Array] = []
    evaluations = searches = quiet = peaks = 0

    def record(found: Iterable[tuple[Summit, int]], sightings: int) -> None:
        nonlocal evaluations, known
        for summits, cost in found:
            known.append(select(summits, np.isfinite(summits.value)))
            visits.extend([known[-1].x] * sightings)
            evaluations += cost
        merged = rank(concatenate(known))
        known = [select(merged, np.flatnonzero(np.isfinite(merged.value))[:capacity])]

    def climb(starts: Array) -> list[tuple[Summit, int]]:
        summits = climb_from(job, centring, starts)
        return [(summits, summits.evaluations.sum())]

    def search(number: int) -> tuple[Summit, int]:
        found = select(scout(job.reseeded(2, number), centring=centrings), 0)
        return found.modes, found.evaluations

    if starts is not None:
        # The user's own starts are no sample of the modes, so they are not lucky finds.
        record(climb(convert(job, starts, target.uncentred(), centring)), sightings=2)
    while True:
        record(map_tasks(search, range(searches, searches + SEARCHES_AT_ONCE)), sightings=1)
        searches += SEARCHES_AT_ONCE
        if len(suspects := surveys[-1].unexplained(known[0], visits)):
            record(climb(suspects), sightings=0)
        (modes,) = known
        spent = evaluations + sum(survey.evaluations for survey in surveys)
        before, peaks = peaks, int(np.sum(modes.converged & modes.curved))
        quiet = 0 if peaks > before or peaks > capacity * 0.9 else quiet + SEARCHES_AT_ONCE
        exhausted = searches >= most or spent > budget
        if quiet * 4 > searches or exhausted:
            census = Census(modes, count_near(modes, visits), spent)
            lucky = census.unseen_share(log_sum_exp(census.log_mass)) > 1e-3
            if exhausted or not lucky or len(surveys) == MAX_SURVEYS:
                return census._replace(modes=_narrowed(job, centring, modes))
            surveys.append(DenseSurvey(job.reseeded(7, searches), centring, budget / 8))


def _narrowed(job: Job, centring: Centring, modes: Summit) -> Summit:
    """Where a climb did not finish, its basis may be far too wide: shrink it to fit the density."""
    dimension, scales = job.target.dimension, 0.25 ** np.arange(24)
    z = np.random.default_rng(0).standard_normal((64, dimension))
    basis, log_volume = modes.basis.copy(), modes.log_volume.copy()
    for k in np.flatnonzero(~(modes.converged & modes.curved))[:MAX_UNFINISHED]:
        around = modes.x[k] + scales[:, None, None] * (z @ basis[k].T)
        values = log_posterior(job, around.reshape(-1, dimension), centring).reshape(
            len(scales), -1
        )
        scale = scales[np.argmax(np.sort(values)[:, -8] > modes.value[k] - dimension - 3)]
        basis[k] *= scale
        log_volume[k] += dimension * np.log(scale)
    return modes._replace(basis=basis, log_volume=log_volume)
