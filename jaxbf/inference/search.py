"""The multistart search for modes: screen the prior, optimise, and test for valleys."""

from typing import NamedTuple

import numpy as np

from jaxbf.inference import policy
from jaxbf.inference.missed_mass import missed_share
from jaxbf.inference.modes import Modes, heaviest, merge
from jaxbf.inference.newton import Optima, maximise, stencil_of_gradients, stencil_of_values
from jaxbf.inference.policy import Effort
from jaxbf.inference.problem import Problem, possible, unnormalised
from jaxbf.numerics import radial
from jaxbf.numerics.arrays import Array, barrier, log_sum_exp, namespace, needed
from jaxbf.numerics.hashing import derive
from jaxbf.numerics.linear import column_sums, matmul, triangular_inverse
from jaxbf.numerics.points import evenly_spread, uniforms
from jaxbf.numerics.trees import select

# Screened points are prior draws, stretched about the prior's centre by these factors in turn. NaN
# spreads them about the origin instead, as the centre of a very vague prior can be absurd.
_STRETCH = np.array([[1, 1, 1, 3, 1, 1, 0.3, np.nan], [1, 1, 1, 30, 1, 1, 0.03, np.nan]]).ravel()
_MAX_WEIGHED = 2048
_PULLS = np.linspace(0, 1, 8, endpoint=False)
"""The shares of the way to a mode at which the hill-valley test looks."""


class Search(NamedTuple):
    """The state of one data set's search."""

    modes: Modes
    pending: Array
    """Columns: starts for the next round that a valley parts from the modes, or else NaN."""
    starts: Array
    optima: Array
    """How many smooth local maxima have been seen, however light."""
    gained: Array
    """Whether the last round found mass that matters."""
    distant_share: Array
    """The mass that prior draws find far from the heaviest mode, over that mode's."""
    nan_seen: Array
    evaluations: Array

    @staticmethod
    def start(dimension: int, effort: Effort) -> "Search":
        pending = np.full((dimension, effort.random // 2 + effort.weak), np.nan)
        zero, no = np.zeros((), int), np.zeros((), bool)
        return Search(
            Modes.none(effort.modes, dimension), pending, zero, zero, no, zero * 1.0, no, zero
        )

    @property
    def rival_share(self) -> Array:
        """The mass outside the heaviest mode, over that mode's."""
        xp, log_mass = namespace(self), self.modes.log_mass
        return xp.exp(log_sum_exp(log_mass[..., 1:]) - log_mass[..., 0]) + self.distant_share

    def is_settled(self, effort: Effort) -> Array:
        """Whether there are grounds to stop: all the starts agree, or few still find anything new."""
        xp, modes = namespace(self), self.modes
        followed_up = (self.starts > effort.starts) | xp.isnan(self.pending[..., 0, :]).all(-1)
        unanimous = (modes.found.sum(-1) == 1) & (self.optima <= 1) & followed_up
        enough = xp.minimum(
            policy.STARTS_PER_OPTIMUM * self.optima, policy.MAX_STARTS_FOR_LIGHT_OPTIMA
        )
        saturated = (self.starts >= xp.maximum(enough, effort.min_starts)) & ~self.gained
        confirmed = (modes.hits[..., 0] >= policy.MIN_HITS) | ~modes.regular[..., 0]
        return unanimous | saturated & confirmed & (modes.lucky_share() < policy.MAX_LUCKY_SHARE)


def search_round(problem: Problem, seed: Array, search: Search, effort: Effort) -> Search:
    """A phase. Starts from the densest points alone would all lead to the widest mode."""
    xp = problem.xp
    x, log_weight, spread = _screened_points(problem, seed, search, effort)
    log_prior, log_likelihood = problem.log_densities(x)
    raw = unnormalised(log_prior, log_likelihood)
    density, drawn = possible(raw), np.resize(_STRETCH == 1, effort.points)

    usable, skipped = density > -np.inf, len(_STRETCH)
    chosen = [
        _best_of_groups(density, effort.densest),
        _best_of_groups(usable[skipped:], effort.random, skipped),
        _best_of_groups(xp.where(usable, log_likelihood, -np.inf), effort.weak),
    ]
    fresh = effort.starts - search.pending.shape[1]
    pending = xp.concatenate([np.full((len(x), fresh), np.nan), search.pending], 1)
    starts = xp.where(xp.isnan(pending), x[:, xp.concatenate(chosen)], pending)
    weak = (np.arange(effort.starts) >= effort.starts - effort.weak) & xp.isnan(pending[0])
    ends, cost = _optimise(problem, starts, spread, weak, effort)
    modes = merge(search.modes, ends._replace(value=xp.where(weak, -np.inf, ends.value)))
    optima = search.optima + _count_regular(modes) - _count_regular(search.modes)
    modes = heaviest(modes, effort.modes)

    if effort.weak:
        loose = xp.concatenate([modes.x, ends.x[-effort.weak :]]).T
        tested = xp.concatenate([modes.found & ~modes.regular, weak[-effort.weak :]])
        rising, on_slope, tests = _hill_valley(problem, modes, x, density, loose, tested)
        emptied = on_slope[: effort.modes] & (modes.value < modes.value.max())
        modes = modes._replace(value=xp.where(emptied, -np.inf, modes.value))
        modes, cost = heaviest(modes, effort.modes), cost + tests
        suspects = _best_of_groups(xp.where(rising, -np.inf, density), effort.random // 2)
        conflicts = (tested & ~on_slope)[effort.modes :] & (ends.value[-effort.weak :] > -np.inf)
        pending = xp.concatenate([x[:, suspects], loose[:, effort.modes :]], 1)
        pending = xp.where(
            xp.concatenate([(usable & ~rising)[suspects], conflicts]), pending, np.nan
        )
    gain = log_sum_exp(modes.log_mass) - log_sum_exp(search.modes.log_mass)
    return Search(
        modes,
        pending if effort.weak else search.pending,
        search.starts + effort.starts,
        optima,
        (gain > policy.MAX_LUCKY_SHARE) & modes.regular[0],
        _distant_share(problem, modes, x, log_weight + log_likelihood, density),
        search.nan_seen | (drawn & ~(raw < np.inf)).any(),
        search.evaluations + effort.points + cost,
    )


def search_from(
    problem: Problem, _seed: Array, search: Search, starts: Array, effort: Effort
) -> Search:
    """A phase, from given columns. They are no sample of the basins, so their modes are not lucky."""
    spread, weak = np.full(problem.dimension, 0.5), np.zeros(starts.shape[1], bool)
    ends, cost = _optimise(problem, problem.centred(starts), spread, weak, effort)
    modes = merge(search.modes, ends, policy.MIN_HITS)
    return search._replace(
        modes=heaviest(modes, len(search.modes.x)),
        optima=search.optima + _count_regular(modes) - _count_regular(search.modes),
        evaluations=search.evaluations + cost,
    )


def _count_regular(modes: Modes) -> Array:
    return (modes.found & modes.regular).sum()


def _optimise(
    problem: Problem, starts: Array, spread: Array, weak: Array, effort: Effort
) -> tuple[Optima, Array]:
    xp = problem.xp
    by_gradient = problem.dimension > effort.max_differenced and problem.has_gradient
    stencil = (stencil_of_gradients if by_gradient else stencil_of_values)(problem)
    power = xp.where(weak, policy.WEAK_PRIOR_POWER, 1.0)
    steps = xp.where(weak, effort.steps // 3, effort.steps)
    ends, cost = maximise(problem, stencil, starts, spread, power, steps, effort.tolerance)
    if by_gradient:
        # The model as written can lead into rounding noise, which its compiled form marks.
        sound = problem.log_posterior(ends.x.T) > -np.inf
        ends = ends._replace(value=xp.where(sound, ends.value, -np.inf))
    return ends, cost


def _screened_points(problem: Problem, seed: Array, search: Search, effort: Effort) -> tuple:
    """The points, their log weights as prior draws, and a cautious scale for each coordinate."""
    xp, index = problem.xp, np.arange(effort.points)
    u = evenly_spread(seed, problem.uniforms, effort.points).block(0, xp.result_type(float))
    x, log_weight = problem.from_unit_cube(barrier(xp.where(index == 0, 0.5, u)))
    x = barrier(xp.where(xp.isfinite(x), x, 0))
    centre, stretch = x[:, :1], np.resize(_STRETCH, effort.points)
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


def _hill_valley(
    problem: Problem, modes: Modes, x: Array, density: Array, loose: Array, tested: Array
) -> tuple[Array, Array, Array]:
    """Whether each screened point rises towards its nearest mode, whether each tested loose point
    rises all the way to the highest, and the evaluations (Ursem 1999).

    A narrow mode may hold none of the densest points, but it holds the densest that do not rise.
    """
    xp, known = problem.xp, select(modes, needed(modes.found | (np.arange(len(modes.x)) == 0)))
    nearest = known.x.T
    if len(known.x) > 1:
        lengths = xp.where(known.found, (known.x**2).sum(1), np.inf)
        nearest = nearest[:, (lengths[:, None] - 2 * matmul(known.x, x)).argmin(0)]
    highest = modes.x[modes.value.argmax(), :, None]
    lines = loose[:, None] + _PULLS[:, None] * (highest - loose)[:, None]
    at = needed(xp.tile(tested, len(_PULLS)))
    points = xp.concatenate([x + _PULLS[1] * (nearest - x), lines.reshape(len(x), -1)[:, at]], 1)
    pulled, heights = xp.split(problem.log_posterior(barrier(points)), [len(density)])
    heights = heights.reshape(len(_PULLS), -1)
    rises = (heights[1:] >= heights[:-1] - 1e-3).all(0) & (heights[0] > -np.inf)
    if len(rises) < len(tested):
        rises = np.append(rises, False)[np.cumsum(tested) - 1]
    return pulled >= density, tested & rises, len(density) + len(_PULLS) * tested.sum()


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
