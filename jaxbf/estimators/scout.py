"""The search for modes: survey the prior, and climb from its best and from random points."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbf.estimators import climbing
from jaxbf.estimators.climbing import KINDS, PLAIN_KINDS, Parts
from jaxbf.estimators.modes import far_log_mass, laplace_log_mass, rank
from jaxbf.model.bijectors import Centring
from jaxbf.model.model import Arrays
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array, log_sum_exp, namespace
from jaxbf.numerics.linear import inverse
from jaxbf.numerics.newton import Summit
from jaxbf.runtime.job import Job, concatenate, run_one, select
from jaxbf.runtime.programs import on_cpu, tracing
from jaxbf.runtime.workers import map_tasks

MAX_COORDINATES = 2000
REFRAMINGS = 2
WEAK_PRIOR = 0.01


class Effort(NamedTuple):
    """How hard one round of scouting looks."""

    points: int
    climbs: int
    steps: int

    @staticmethod
    def full(target: Target) -> "Effort":
        """As much as the model's cost allows in a few milliseconds, and never very little."""
        points = min(max(2 ** round(math.log2(6e6 / (target.cost.work + 50))), 256), 32768)
        # A hierarchy takes twice the rounds, in more dimensions than a denser survey would fill.
        points = min(points, 4096) if target.children and target.dimension > 4 else points
        step = _step_cost(target)
        return Effort(points, 16 if step < 3e4 else 8 if step < 3e6 else 4, 60)


GLANCE = Effort(32, 2, 30)
"""For a data set of a large batch whose log posterior is provably concave."""


class Scouting(NamedTuple):
    """What scouting found. `modes` are sorted by `log_mass`, which is -inf for a repeat."""

    centring: Centring
    modes: Summit
    log_mass: Array
    """By Laplace's approximation."""
    rival_share: Array
    """The share of the mass outside the first mode; 1 if peaks are too many to be sure of it."""
    evaluations: Array
    nan_seen: Array


def check_dimension(*jobs: Job) -> None:
    """Refuse models too large for methods that hold a dense covariance."""
    if (dimension := max(job.target.dimension for job in jobs)) > MAX_COORDINATES:
        raise ValueError(
            f"The model has {dimension:,} parameters, and the limit is {MAX_COORDINATES:,}. "
            "Integrate some of them out in the likelihood."
        )


def _step_cost(target: Target) -> float:
    return (target.dimension + 1) * target.gradients.cost + 30 * target.dimension**3


def scouting_cost(target: Target) -> float:
    """Roughly the operations in one full search."""
    effort = Effort.full(target)
    return 2 * (
        effort.points * (target.cost.work + 200) + 20 * effort.climbs * (_step_cost(target) + 1e4)
    )


def scout(
    job: Job,
    effort: Effort | None = None,
    *,
    centring: Centring | None = None,
    parts: Parts = Target.log_densities,
    rounds: int = 2,
) -> Scouting:
    """Find each data set's modes. Unless a centring is given, hierarchies first get one fitted."""
    target = job.target
    effort = effort or Effort.full(target)
    plan = _Plan(effort, parts, REFRAMINGS * (centring is None and bool(target.children)), rounds)
    centrings = target.uncentred(job.size) if centring is None else centring
    if effort == GLANCE:
        together = max(1, int(2e5 / _step_cost(target)))
        return job.run(
            _search_in_one_program, centrings, together=together, plan=plan._replace(rounds=1)
        )
    if tracing() or job.many:
        return job.run(_search_in_one_program, centrings, plan=plan)

    # Choosing and ranking on the host spares their compilation, which is most of a first call.
    def on_host(task: tuple[int, Job]) -> Scouting:
        index, single = task
        return select(plan.search(partial(run_one, single), target, select(centrings, index)), None)

    return concatenate(list(map_tasks(on_host, list(enumerate(job.singly())))))


def climb_from(job: Job, centring: Centring, starts: Array) -> Summit:
    """The ends of climbs from any number of starts, for a job of one data set."""
    plan = _Plan(Effort.full(job.target), Target.log_densities, 0, 0)
    count, ones = plan.effort.climbs, np.ones(job.target.dimension)
    groups = np.resize(np.arange(len(starts)), (-(-len(starts) // count), count))
    climb = partial(plan.climb, partial(run_one, job), job.target)
    return concatenate(
        [climb(starts[group], np.ones(count), ones / 2, centring) for group in groups]
    )


class _Plan(NamedTuple):
    """A search of one data set. `run(stage, ...)` runs a stage, on the host or inside a trace."""

    effort: Effort
    parts: Parts
    reframings: int
    rounds: int

    def climb(self, run: Callable, target: Target, *arguments: Any) -> Summit:
        abreast = not on_cpu() or self.effort == GLANCE or _step_cost(target) < 3e3
        settings = {"steps": self.effort.steps, "abreast": abreast, "parts": self.parts}
        if abreast or tracing() or _step_cost(target) < 1e7:
            return run(climbing.climbs, *arguments, brief=_step_cost(target) < 3e4, **settings)

        def alone(index: int) -> Summit:
            return run(climbing.climbs, *select(arguments[:2], [index]), *arguments[2:], **settings)

        return concatenate(list(map_tasks(alone, range(len(arguments[0])))))

    def search(self, run: Callable, target: Target, centring: Centring) -> Scouting:
        """Rounds alternate. One climbs from the densest points, from random ones, and up the
        likelihood under a weak prior. The next finishes those last climbs, and starts from points
        that a valley parts from the best mode.
        """
        count, climbs, _ = self.effort
        weak = np.arange(climbs) >= climbs - climbs // 4
        best, found, evaluations = np.zeros(target.dimension), list[Summit](), 0
        nan_seen = np.False_
        for index in range(-self.reframings, self.rounds):
            follows_up = index > 0 and index % 2
            if not follows_up:
                label, pull = index, _crossing(target.dimension, count, index)
            points = run(
                climbing.survey,
                *(label, centring, best, pull + 0.15 * (1 - pull) if follows_up else pull),
                count=count,
                parts=self.parts,
            )
            xp = namespace(points)
            with np.errstate(invalid="ignore"):
                density = points.log_prior + points.log_likelihood
            nan_seen |= (~(density.reshape(-1, KINDS)[:, :PLAIN_KINDS] < np.inf)).any()
            if not follows_up:
                first, first_density = points, density
                starts = first.x.T[_choose_starts(climbs, density, first.log_likelihood, 0)]
                if index < 0:
                    # A centring needs only the main peak, and a climb from NaN ends at once.
                    starts = xp.where(np.arange(climbs)[:, None] < climbs // 2, starts, np.nan)
                ends = self.climb(
                    run, target, starts, np.where(weak, WEAK_PRIOR, 1.0), first.spread, centring
                )
                found.append(ends._replace(value=xp.where(weak, -np.inf, ends.value)))
            else:
                favoured = xp.where(first_density > density, first_density, first_density - 1e12)
                starts = first.x.T[_choose_starts(climbs, favoured, None, 1)]
                starts = xp.concatenate([starts, ends.x[weak]])
                ends = self.climb(run, target, starts, np.ones(climbs), first.spread, centring)
                found.append(ends)
            evaluations += count + ends.evaluations.sum()
            modes = rank(jax.tree.map(lambda *each, xp=xp: xp.concatenate(each), *found))
            modes = select(modes, np.s_[: 2 * climbs])
            best, found = modes.x[0], [modes]
            if index < 0:
                curvature = (inverse(modes.basis[0]) ** 2).sum(0)
                centring, found = run(climbing.recentre, best, curvature, centring), []
        log_mass = laplace_log_mass(modes)
        elsewhere = log_sum_exp(log_mass[1:])
        with np.errstate(invalid="ignore", over="ignore"):
            # In a centring, the survey's points are no longer draws from the prior.
            if self.parts is Target.log_densities and not target.children:
                elsewhere = xp.logaddexp(elsewhere, far_log_mass(first, select(modes, 0)))
            rival_share = xp.exp(elsewhere - xp.logaddexp(elsewhere, log_mass[0]))
        # Where many climbs end on different peaks, a higher one has probably been missed.
        crowded = (xp.isfinite(log_mass) & modes.converged & modes.curved).sum() > 2 + climbs // 16
        rival_share = xp.where(crowded, 1, rival_share)
        return Scouting(centring, modes, log_mass, rival_share, evaluations, nan_seen)


def _search_in_one_program(
    target: Target, data: Arrays, seed: Array, centring: Centring, plan: _Plan
) -> Scouting:
    def run(stage: Callable, *arguments: Any, brief: bool = False, **settings: Any) -> Any:
        return jax.jit(partial(stage, target, **settings))(data, seed, *arguments)

    return plan.search(run, target, centring)


def _crossing(dimension: int, count: int, index: int) -> Array:
    """In later rounds, half the points keep all but a coordinate or so of the best one.

    That finds what a climb cannot: a better integer, or another peak of one periodic parameter.
    """
    if index <= 0:
        return np.zeros((1, 1))
    kept = np.random.default_rng(index).random((dimension, count)) > 1.2 / dimension
    return 1.0 * (kept & (np.arange(count) % 2 == 0))


def _choose_starts(climbs: int, density: Array, likelihood: Array | None, turn: int) -> Array:
    """Half are the densest, a quarter are at random, and the rest have the highest likelihood.

    Starts from the best points alone would all climb the widest mode.
    """
    xp = namespace(density)
    possible = xp.isfinite(density)

    def best(score: Array, count: int) -> Array:
        score = xp.where(possible, score, -np.inf)
        of_each_kind = score.reshape(-1, KINDS).argmax(0) * KINDS + np.arange(KINDS)
        return of_each_kind[xp.argsort(-score[of_each_kind])[:count]]

    # The first possible points of a few kinds, from a part of the survey that changes by turns.
    offset = KINDS * (1 + turn * len(density) // (2 * KINDS))
    first = possible[offset:].reshape(-1, KINDS).argmax(0) * KINDS + np.arange(KINDS) + offset
    chosen = [
        best(density, climbs // 2),
        first[np.array([0, 6, 1, 2][: climbs // 2 - climbs // 4])],
    ]
    if likelihood is not None and climbs >= 4:
        chosen.append(best(likelihood, climbs // 4))
    return xp.concatenate(chosen)
