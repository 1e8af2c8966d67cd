"""The multistart search for modes: screen the prior, optimise, and test for valleys."""

from typing import NamedTuple

import numpy as np

from jaxbf.inference import policy
from jaxbf.inference.missed_mass import missed_share
from jaxbf.inference.modes import Modes, heaviest, merge
from jaxbf.inference.newton import (
    Optima,
    confirmed,
    maximise,
    stencil_of_gradients,
    stencil_of_values,
)
from jaxbf.inference.policy import Effort
from jaxbf.inference.problem import Problem, possible, unnormalised
from jaxbf.numerics import radial
from jaxbf.numerics.arrays import Array, assigned, barrier, log_sum_exp, namespace, needed
from jaxbf.numerics.hashing import derive
from jaxbf.numerics.linear import column_sums, matmul, triangular_inverse
from jaxbf.numerics.points import evenly_spread, uniforms
from jaxbf.numerics.trees import select

# Screened points are prior draws, stretched about the prior's centre by these factors in turn. NaN
# spreads them about the origin instead, as the centre of a very vague prior can be absurd.
_STRETCH = np.array([[1, 1, 1, 3, 1, 1, 0.3, np.nan], [1, 1, 1, 30, 1, 1, 0.03, np.nan]]).ravel()
_MAX_STRETCHED = 8192
_MAX_WEIGHED = 2048
_NUDGE = 1 / 16
"""Of the way to a mode. A longer step would often cross the valley around a narrow one."""
_PULLS = np.linspace(0, 1, 8, endpoint=False)
"""The shares of the way to a mode at which the hill-valley test looks."""


class Search(NamedTuple):
    """The state of one data set's search."""

    modes: Modes
    pending: Array
    """Columns: unfinished optimisations that a valley parts from the highest mode, or else NaN."""
    starts: Array
    optima: Array
    """How many smooth local maxima have been seen, however light."""
    last_gain: Array
    """The starts that it took to find all the mass that matters, beyond the first round."""
    distant_share: Array
    """The mass that prior draws find far from the heaviest mode, over that mode's."""
    nan_seen: Array
    evaluations: Array

    @staticmethod
    def start(dimension: int, effort: Effort) -> "Search":
        modes, pending = (
            Modes.none(effort.modes, dimension),
            np.full((dimension, effort.weak), np.nan),
        )
        zero = np.zeros((), int)
        return Search(modes, pending, zero, zero, zero, zero * 1.0, zero > 0, zero)

    @property
    def rival_share(self) -> Array:
        """The mass outside the heaviest mode, over that mode's."""
        xp, log_mass = namespace(self), self.modes.log_mass
        return xp.exp(log_sum_exp(log_mass[..., 1:]) - log_mass[..., 0]) + self.distant_share

    def is_settled(self, effort: Effort) -> Array:
        """Whether there are grounds to stop: all starts agree, or few still find anything new."""
        xp, modes = namespace(self), self.modes
        followed_up = (self.starts > effort.starts) | xp.isnan(self.pending[..., 0, :]).all(-1)
        unanimous = (modes.found.sum(-1) == 1) & (self.optima <= 1)
        for_optima = xp.minimum(
            policy.STARTS_PER_OPTIMUM * self.optima, policy.MAX_STARTS_FOR_LIGHT_OPTIMA
        )
        enough = xp.maximum(xp.maximum(for_optima, effort.min_starts), self.last_gain * 4 / 3)
        confirmed = (modes.hits[..., 0] >= policy.MIN_HITS) | ~modes.regular[..., 0]
        confirmed &= modes.lucky_share() < policy.MAX_LUCKY_SHARE
        return followed_up & (unanimous | (self.starts >= enough) & confirmed)


def search_round(problem: Problem, seed: Array, search: Search, effort: Effort) -> Search:
    """A phase: screen fresh points, optimise from some, and merge the ends into the modes."""
    xp, known = problem.xp, search.modes
    x, log_weight, spread = _screened_points(problem, seed, search, effort)
    log_prior, log_likelihood = problem.log_densities(x)
    raw = unnormalised(log_prior, log_likelihood)
    density = possible(raw)
    starts, tests = _choose_starts(problem, known, x, density, log_likelihood, effort)
    pending = xp.hstack([np.full((len(x), effort.starts - effort.weak), np.nan), search.pending])
    weak = (np.arange(effort.starts) >= effort.starts - effort.weak) & xp.isnan(pending[0])
    starts = xp.where(xp.isnan(pending), starts, pending)
    ends, cost = _optimise(problem, known, starts, spread, weak, effort)

    # Weak optimisations end at no mode of the posterior, and others may not have finished.
    loose = (weak | ~ends.regular) & (ends.value > -np.inf)
    ends, pending = ends._replace(value=xp.where(weak, -np.inf, ends.value)), search.pending
    if effort.weak:
        on_slope, tests = _on_slope(problem, known, ends, loose), tests + len(_PULLS) * loose.sum()
        ends = ends._replace(value=xp.where(on_slope, -np.inf, ends.value))
        unfinished = loose & ~on_slope & (weak | ~ends.converged)
        first = xp.argsort(~unfinished, stable=True)[: effort.weak]
        pending = xp.where(unfinished[first], ends.x.T[:, first], np.nan)
    merged = merge(known, ends)
    modes, starts = heaviest(merged, effort.modes), search.starts + effort.starts
    gain = modes.smooth_log_mass - known.smooth_log_mass
    gained = (gain > policy.MAX_LUCKY_SHARE) & modes.regular[0] & (search.starts > 0)
    return Search(
        modes,
        pending,
        starts,
        search.optima + _count_regular(merged) - _count_regular(known),
        xp.where(gained, starts, search.last_gain),
        _distant_share(problem, modes, x, log_weight + log_likelihood, density),
        search.nan_seen | ((_stretches(effort.points) == 1) & ~(raw < np.inf)).any(),
        search.evaluations + effort.points + tests + cost,
    )


def search_from(
    problem: Problem, _seed: Array, search: Search, starts: Array, effort: Effort
) -> Search:
    """A phase, from given columns. They were chosen, so a mode that they reach is not lucky."""
    spread, weak = np.full(problem.dimension, 0.5), np.zeros(starts.shape[1], bool)
    ends, cost = _optimise(problem, search.modes, problem.centred(starts), spread, weak, effort)
    modes = merge(search.modes, ends, policy.MIN_HITS)
    return search._replace(
        modes=heaviest(modes, len(search.modes.x)),
        optima=search.optima + _count_regular(modes) - _count_regular(search.modes),
        evaluations=search.evaluations + cost,
    )


def _count_regular(modes: Modes) -> Array:
    return (modes.found & modes.regular).sum()


def _optimise(
    problem: Problem, known: Modes, starts: Array, spread: Array, weak: Array, effort: Effort
) -> tuple[Optima, Array]:
    xp = problem.xp
    by_gradient = problem.dimension > effort.max_differenced and problem.has_gradient
    stencil = (stencil_of_gradients if by_gradient else stencil_of_values)(problem)
    power = xp.where(weak, policy.WEAK_PRIOR_POWER, 1.0)
    steps = xp.where(weak, effort.steps // 3, effort.steps)
    limits = effort.tolerance, effort.quorum, known.value.max()
    ends, cost = maximise(problem, stencil, starts, spread, power, steps, *limits)
    ends, probes = confirmed(problem, ends)
    return ends, cost + probes


def _stretches(points: int) -> np.ndarray:
    return np.where(np.arange(points) < _MAX_STRETCHED, np.resize(_STRETCH, points), 1)


def _screened_points(problem: Problem, seed: Array, search: Search, effort: Effort) -> tuple:
    """The points, their log weights as prior draws, and a cautious scale for each coordinate."""
    xp, index = problem.xp, np.arange(effort.points)
    u = evenly_spread(seed, problem.uniforms, effort.points).block(0, xp.result_type(float))
    x, log_weight = problem.from_unit_cube(barrier(xp.where(index == 0, 0.5, u)))
    x = barrier(xp.where(xp.isfinite(x), x, 0))
    centre, stretch = x[:, :1], _stretches(effort.points)
    spread = 2 * xp.exp(xp.log(abs(x[:, 1:32] - centre) + 1e-3).mean(1, keepdims=True))
    x = xp.where(np.isnan(stretch), (x - centre) / spread, centre + stretch * (x - centre))
    if effort.crossover:
        # This finds what Newton cannot: a better integer, or another peak of one periodic term.
        kept = uniforms(derive(seed, "crossover"), len(x), effort.points) > 1.2 / len(x)
        crossed = kept & (index >= effort.points // 2) & (search.starts > 0)
        x = xp.where(crossed, search.modes.x[search.modes.value.argmax(), :, None], x)
    drawn = (stretch == 1) & (index > 0) & (index < _MAX_WEIGHED)
    log_weight = xp.where(drawn, log_weight - np.log(drawn.sum()), -np.inf)
    return barrier(x), log_weight, xp.minimum(spread[:, 0], 2)


def _best_of_groups(scores: Array, groups: int, offset: int = 0) -> Array:
    """The index of the first best score in each of that many interleaved groups."""
    if not groups:
        return np.zeros(0, int)
    table = scores[: len(scores) // groups * groups].reshape(-1, groups)
    return table.argmax(0) * groups + np.arange(groups) + offset


def _choose_starts(
    problem: Problem, known: Modes, x: Array, density: Array, log_likelihood: Array, effort: Effort
) -> tuple[Array, Array]:
    """The starts, and the evaluations that it took. The densest alone would all lead to the widest
    mode, so others are random, beyond a valley, or have the highest likelihood."""
    xp, usable, skipped = problem.xp, density > -np.inf, len(_STRETCH)
    densest = _best_of_groups(density, effort.densest)
    random = _best_of_groups(usable[skipped:], effort.random, skipped)
    likeliest = _best_of_groups(xp.where(usable, log_likelihood, -np.inf), effort.weak)
    if not effort.weak:
        return x[:, xp.concatenate([densest, random])], 0
    to_nearest, to_any, cost = _rises(problem, known, x, density, effort.neighbours)
    # Each further neighbour clears false suspects, but also half of the true ones.
    tests, count = (to_nearest, to_any)[: effort.neighbours], effort.random // 2
    scores = [xp.where(rising, -np.inf, density) for rising in tests]
    suspects = xp.concatenate([_best_of_groups(each, count // len(tests)) for each in scores])
    suspects = xp.where((usable & ~to_nearest)[suspects], suspects, random[:count])
    # No suspect lies on a known mode's slope, so a narrow one would never be reached again.
    lucky = known.found & known.regular & (known.hits < policy.MIN_HITS)
    mode = select(known, lucky.argmax())
    whitened = matmul(triangular_inverse(mode.scale), x - mode.x[:, None])
    nearest = xp.where(lucky.any(), column_sums(whitened**2).argmin(), densest[-1])
    densest = assigned(densest, -1, nearest)
    return x[:, xp.concatenate([densest, suspects, random[count:], likeliest])], cost


def _rises(problem: Problem, known: Modes, x: Array, density: Array, neighbours: int) -> tuple:
    """Whether each point rises towards the nearest mode, or any of the nearest, and the cost.

    This is the hill-valley test (Ursem 1999). A narrow mode may hold none of the densest points,
    but it holds the densest that do not rise. The densest point stands in until a mode is higher.
    """
    xp, top = problem.xp, density.argmax()
    is_mode = known.found & (known.regular | (known.value == known.value.max()))
    counts = xp.append(is_mode, density[top] > known.value.max())
    at = needed(counts | (xp.arange(len(counts)) == counts.argmax()))
    tops, counts = xp.vstack([known.x, x[:, top]])[at], counts[at]
    # Nearest is where a round Laplace approximation predicts the highest density.
    log_width = xp.where(known.regular, known.log_det / len(x), 0)
    precisions = xp.exp(-2 * xp.append(log_width, log_width[0]))[at, None] / 2
    depths = xp.where(counts, -xp.append(known.value, density[top])[at], np.inf)[:, None]

    def rises(at: Array | slice, rank: int) -> Array:
        towards, own = tops.T, x[:, at]
        if len(tops) > 1:
            squares = (tops**2).sum(1)[:, None] - 2 * matmul(tops, own) + column_sums(own**2)
            distances = depths + precisions * squares
            towards = towards[:, distances.argsort(0)[rank] if rank else distances.argmin(0)]
        moved = problem.log_posterior(barrier(own + _NUDGE * (towards - own)))
        return (moved >= density[at]) & (rank < counts.sum())

    to_nearest = rises(np.s_[:], 0)
    rising, cost = to_nearest, len(density)
    for rank in range(1, min(neighbours, len(tops))):
        count = len(density) >> rank + 2
        at = xp.argpartition(xp.where(rising, np.inf, -density), count)[:count]
        rising = assigned(rising, at, rising[at] | rises(at, rank))
        cost += count * (rank < counts.sum())
    return to_nearest, rising, cost


def _on_slope(problem: Problem, known: Modes, ends: Optima, loose: Array) -> Array:
    """Which loose ends rise all the way to the highest point so far, and so agree with it."""
    xp, at = problem.xp, needed(loose)
    values = xp.concatenate([ends.value, known.value])
    highest, x = xp.vstack([ends.x, known.x])[values.argmax(), :, None], ends.x.T[:, at]
    lines = x[:, None] + _PULLS[:, None] * (highest - x)[:, None]
    heights = problem.log_posterior(barrier(lines.reshape(len(x), -1))).reshape(len(_PULLS), -1)
    rises = (heights[1:] >= heights[:-1] - 1e-3).all(0) & (heights[0] > -np.inf)
    return assigned(loose, at, loose[at] & rises) & (np.arange(len(loose)) != values.argmax())


def _distant_share(
    problem: Problem, modes: Modes, x: Array, log_masses: Array, density: Array
) -> Array:
    """The mass that prior draws find where a proposal at the heaviest mode would not go."""
    if problem.is_centred:
        return problem.xp.zeros(())  # The screened points are not prior draws.
    log_mass, first = modes.log_mass[0], np.s_[:_MAX_WEIGHED]
    log_shares = possible(log_masses[first]) - log_mass
    at = needed(log_shares > -20)
    whitened = matmul(triangular_inverse(modes.scale[0]), x[:, first][:, at] - modes.x[0, :, None])
    proposed = radial.log_density(column_sums(whitened**2), len(x)) - modes.log_det[0]
    log_weights = density[first][at] - proposed - log_mass
    return missed_share(log_shares[at], log_weights, policy.DISTANT_LOG_WEIGHT)
