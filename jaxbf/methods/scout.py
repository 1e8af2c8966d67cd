"""The search for modes: survey the prior, and climb from its best and from random points."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbf.compiler import Vectorised
from jaxbf.execution.programs import on_cpu, tracing
from jaxbf.methods.job import Job, select
from jaxbf.model.charts import Frame
from jaxbf.model.model import Arrays
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array, log_sum_exp, stored
from jaxbf.numerics.hashing import derive
from jaxbf.numerics.linear import in_blocks
from jaxbf.numerics.newton import Summit, climb
from jaxbf.numerics.points import evenly_spread
from jaxbf.results.status import Finding, first_finding

MOST_COORDINATES = 2000
AUDITED = 16
AUDIT_SHARE = 1e-6
REFRAMINGS = 2
WEAK_PRIOR = 0.01

# Survey points come in eight kinds: prior draws, stretched about the prior's centre by these
# factors. The last is spread about the origin, as the centre of a vague prior can be absurd.
_STRETCH = np.array([1, 1, 1, 3, 0.3, 0.03, 30, np.nan])
_KINDS = len(_STRETCH)

Parts = Callable[[Target, Array, Arrays, Frame], tuple[Array, Array]]
"""What is maximised, as a part from the prior and the log likelihood."""


class Effort(NamedTuple):
    """How hard one round of scouting looks."""

    points: int
    climbs: int
    steps: int

    @staticmethod
    def full(target: Target) -> "Effort":
        """As much as the model's cost allows in a few milliseconds, and never very little."""
        points = min(max(2 ** round(math.log2(6e6 / (target.cost[0] + 100))), 256), 16384)
        step = _step_cost(target)
        return Effort(points, 16 if step < 3e4 else 8 if step < 3e6 else 4, 60)


GLANCE = Effort(32, 2, 30)
"""For each data set of a large batch."""


class Scouting(NamedTuple):
    """What scouting found. `modes` are sorted by `log_mass`, which is -inf for a repeat."""

    frame: Frame
    modes: Summit
    log_mass: Array
    """By Laplace's approximation."""
    rival_share: Array
    """The share of that mass outside the first mode."""
    evaluations: Array


class Peak(NamedTuple):
    """The heaviest mode of each data set."""

    frame: Frame
    mode: Summit
    regular: Array
    """Whether it is a smooth peak."""
    rival_share: Array
    evaluations: Array

    def doubt(self, negligible: float) -> Array:
        """The finding, if the posterior is anything but this one smooth peak."""
        return first_finding(
            (~self.regular, Finding.NO_MODE), (self.rival_share > negligible, Finding.SEVERAL_MODES)
        )


def check_dimension(*jobs: Job) -> None:
    """Refuse models too large for methods that hold a dense covariance."""
    if (dimension := max(job.target.dimension for job in jobs)) > MOST_COORDINATES:
        raise ValueError(
            f"The model has {dimension:,} parameters, and the limit is {MOST_COORDINATES:,}. "
            "Integrate some of them out in the likelihood."
        )


def _step_cost(target: Target) -> float:
    return (target.dimension + 1) * target.gradient_cost + 30 * target.dimension**3


def scouting_cost(target: Target) -> float:
    """Roughly the operations in one full search."""
    effort = Effort.full(target)
    return 2 * (
        effort.points * (target.cost[0] + 200) + 20 * effort.climbs * (_step_cost(target) + 1e4)
    )


def scout(
    job: Job,
    effort: Effort | None = None,
    *,
    frame: Frame | None = None,
    starts: Array | None = None,
    parts: Parts = Target.log_densities,
    rounds: int = 2,
) -> Scouting:
    """Find each data set's modes. Unless a frame is given, hierarchies first get one fitted.

    `starts`, shaped (data sets, climbs, unframed coordinates), replace those of the first round.
    """
    target = job.target
    effort = effort or Effort.full(target)
    reframings = REFRAMINGS if frame is None and target.children else 0
    return job.run(
        _scout,
        target.no_frame(job.size) if frame is None else frame,
        np.full((job.size, effort.climbs, target.dimension), np.nan) if starts is None else starts,
        common=(reframings, 1 if effort == GLANCE else rounds),
        together=max(1, int(2e5 / _step_cost(target))) if effort == GLANCE else 1,
        effort=effort,
        parts=parts,
    )


def climb_from(job: Job, frame: Frame, starts: Array) -> Scouting:
    """The modes above any number of starts, shaped (data sets, starts, unframed coordinates)."""
    climbs, count = Effort.full(job.target).climbs, starts.shape[1]
    groups = np.resize(np.arange(count), (-(-count // climbs), climbs))
    parts = [scout(job, frame=frame, starts=starts[:, group], rounds=1) for group in groups]
    modes, log_mass = jax.tree.map(
        lambda *leaves: np.concatenate(leaves, 1), *((each.modes, each.log_mass) for each in parts)
    )
    return Scouting(frame, modes, log_mass, np.nan, sum(each.evaluations for each in parts))


def _peak(job: Job, effort: Effort | None = None) -> Peak:
    found = scout(job, effort)
    mode = select(found.modes, np.s_[:, 0])
    regular = mode.converged & mode.curved & (not any(job.target.integers))
    return Peak(found.frame, mode, regular, found.rival_share, found.evaluations)


def passes_audit(job: Job) -> bool:
    """Whether a full search finds just one regular peak in each of the first few data sets."""
    audited = job.subset(np.arange(min(AUDITED, job.size)))
    return not _peak(replace(audited, chunk=1)).doubt(AUDIT_SHARE).any()


def scout_batch(job: Job, negligible: float) -> Peak:
    """Each data set's heaviest mode, looking only as hard as the batch calls for.

    In a large batch that passes its audit, each data set gets a glance, and a full search only if
    the glance finds anything but one regular peak.
    """
    if tracing():
        return _peak(job)
    careful, glance = replace(job, chunk=1), job.glance
    if not (job.size > 8 * AUDITED and passes_audit(job) if glance is None else glance):
        return _peak(careful)
    found = _peak(job, GLANCE)
    return careful.run_where(found.doubt(negligible) != Finding.NONE, found, _peak)


def _survey_points(target: Target, data: Arrays, seed: Array, count: int) -> tuple[Array, Array]:
    """Points shaped (dimension, count), and each coordinate's spread under the prior."""
    u = evenly_spread(seed, target.uniforms, count).block(0, target.origin.dtype)
    u = jnp.where(np.arange(count) == 0, 0.5, u)
    x = stored(Vectorised(lambda u: target.draw(u, data)[0], target.unit_point)(stored(u)))
    x = jnp.where(jnp.isfinite(x), x, 0)
    centre = x[:, :1]
    spread = 2 * jnp.exp(jnp.log(jnp.abs(x[:, 1:32] - centre) + 1e-3).mean(1, keepdims=True))
    stretch = np.resize(_STRETCH, count)
    x = jnp.where(np.isnan(stretch), (x - centre) / spread, centre + stretch * (x - centre))
    return x, jnp.minimum(spread[:, 0], 2)


def _best_of_each_kind(score: Array) -> Array:
    score = jnp.where(score < np.inf, score, -np.inf).reshape(-1, _KINDS)
    return score.argmax(0) * _KINDS + np.arange(_KINDS)


def _choose_starts(effort: Effort, density: Array, favoured: Array, likelihood: Array) -> Array:
    """Half by the favoured score, a quarter at random, and a quarter by likelihood alone.

    Starts from the best points alone would all climb the widest mode.
    """

    def best(score: Array, count: int) -> Array:
        candidates = _best_of_each_kind(score)
        return candidates[jnp.argsort(jnp.nan_to_num(-score[candidates], nan=np.inf))[:count]]

    half, quarter = effort.climbs // 2, effort.climbs // 4
    first_finite = _best_of_each_kind(
        jnp.where(jnp.isfinite(density), np.arange(len(density)), np.nan)
    )
    random = first_finite[: half - quarter]
    return jnp.concatenate([best(favoured, half), random, best(likelihood, quarter)])


def _scout(
    target: Target,
    data: Arrays,
    seed: Array,
    frame: Frame,
    given: Array,
    reframings: Array,
    rounds: Array,
    *,
    effort: Effort,
    parts: Parts,
) -> Scouting:
    """Rounds alternate. One climbs from the densest points, and up the likelihood with a weak
    prior. The next finishes those climbs, and starts from points that lie beyond a valley.
    """
    dimension, climbs, half = target.dimension, effort.climbs, effort.points // 2
    by_likelihood = np.arange(climbs) >= climbs - climbs // 4

    def ascend(start: Array, prior_weight: Array, spread: Array, frame: Frame) -> Summit:
        def objective(x: Array) -> Array:
            x = x if target.gradient_cost else lax.stop_gradient(x)
            log_prior, log_likelihood = parts(target, x, data, frame)
            return prior_weight * log_prior + log_likelihood

        return climb(objective, start, jnp.diag(spread), jnp.log(spread).sum(), effort.steps)

    def one_round(index: Array, state: tuple) -> tuple:
        frame, known, unfinished, evaluations = state
        follows_up = (index >= reframings) & ((index - reframings) % 2 == 1)
        x, spread = _survey_points(target, data, derive(seed, index), effort.points)
        best = select(known, 0)
        if effort != GLANCE:
            x = _crossed(x, best.x, index > reframings, derive(seed, index, 1))
            nearer = x[:, :half] + 0.15 * (best.x[:, None] - x[:, :half])
            x = jnp.where(follows_up, jnp.hstack([x[:, :half], nearer]), x)
        densities = Vectorised(lambda x: parts(target, x, data, frame), target.origin)
        log_prior, log_likelihood = in_blocks(densities, stored(x), target.cost[1])
        density = favoured = log_prior + log_likelihood
        if effort != GLANCE:
            # Where the density falls on the way to the best mode, there must be another.
            parted = jnp.concatenate([density[:half] > density[half:], np.zeros(half, bool)])
            favoured -= jnp.where(follows_up & ~parted, 1e12, 0)
        likelihood = jnp.where(jnp.isfinite(density), log_likelihood, np.nan)
        starts = x.T[_choose_starts(effort, density, favoured, likelihood)]
        use_given = (index == reframings) & ~jnp.isnan(given[:, 0])
        convert = jax.vmap(lambda x: target.convert(x, data, target.no_frame(), frame))
        starts = jnp.where(use_given[:, None], convert(given), starts)
        starts = jnp.where((follows_up & by_likelihood)[:, None], unfinished, starts)
        weak = by_likelihood & ~follows_up & ~use_given
        together = climbs if not on_cpu() or effort == GLANCE or _step_cost(target) < 3e3 else None
        found = lax.map(
            lambda each: ascend(*each, spread, frame),
            (starts, jnp.where(weak, WEAK_PRIOR, 1.0)),
            batch_size=together,
        )
        evaluations += effort.points + found.evaluations.sum()
        found = found._replace(value=jnp.where(weak, -np.inf, found.value))
        known = known._replace(value=jnp.where(index <= reframings, -np.inf, known.value))
        known = rank(jax.tree.map(lambda *both: jnp.concatenate(both), found, known))
        known = select(known, np.s_[: len(state[1].value)])
        if target.children:
            best = select(known, 0)
            curvature = (jnp.linalg.inv(best.basis) ** 2).sum(0)
            fitted = target.reframe(best.x, curvature, data, frame)
            frame = jax.tree.map(lambda *f: jnp.where(index < reframings, *f), fitted, frame)
        return frame, known, found.x, evaluations

    kept = climbs if effort == GLANCE else 2 * climbs
    zeros, no = jnp.zeros(kept), jnp.zeros(kept, bool)
    basis = jnp.broadcast_to(jnp.eye(dimension), (kept, dimension, dimension))
    nothing = Summit(basis[:, 0], zeros - np.inf, basis, zeros, no, no, zeros.astype(int))
    state = frame, nothing, jnp.zeros((climbs, dimension)), jnp.zeros((), int)
    frame, modes, _, evaluations = lax.fori_loop(0, reframings + rounds, one_round, state)
    log_mass = laplace_log_mass(modes)
    rival_share = jnp.exp(log_sum_exp(log_mass[1:]) - log_sum_exp(log_mass))
    return Scouting(frame, modes, log_mass, rival_share, evaluations)


def _crossed(x: Array, best: Array, active: Array, seed: Array) -> Array:
    """One kind of point becomes the best one with a coordinate or so redrawn.

    That finds what a climb cannot: a better integer, or another peak of one periodic parameter.
    """
    dimension, count = x.shape
    redrawn = evenly_spread(seed, dimension, count).block(0, x.dtype) < 1.2 / dimension
    return jnp.where(active & (np.arange(count) % _KINDS == 1) & ~redrawn, best[:, None], x)


def laplace_log_mass(modes: Summit) -> Array:
    return modes.value + modes.log_volume + modes.x.shape[-1] / 2 * math.log(2 * math.pi)


def rank(modes: Summit) -> Summit:
    """Sort by mass, and give a value of -inf to any that lies on the slope of a higher one."""
    xp = jnp if isinstance(modes.x, jax.Array) else np
    # offsets[i, :, j] is mode j in the whitened coordinates of mode i.
    offsets = xp.linalg.inv(modes.basis) @ (modes.x.T - modes.x[..., None])
    distance = (offsets**2).sum(1)
    height = modes.value + 1e-3 * (modes.converged & modes.curved)
    order = np.arange(len(height))
    higher = (height[:, None] > height) | (height[:, None] == height) & (order[:, None] < order)
    # A climb that did not finish may have stalled well short of its peak.
    reach = xp.where(modes.converged, 0.25, 9.0 + modes.x.shape[-1])
    repeat = (higher & (distance < reach)).any(0)
    modes = modes._replace(value=xp.where(repeat, -np.inf, modes.value))
    return select(modes, xp.argsort(-laplace_log_mass(modes)))
