"""Newton's method in a trust region, from many starts at once. The starts are the last axis.

Each step takes the Hessian by differences along the current scale, and whitens the scale by it. So
badly scaled or correlated coordinates do no harm, and a model needs no second derivative.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from jaxbf.inference.problem import Problem
from jaxbf.numerics.arrays import Array, barrier, namespace, needed
from jaxbf.numerics.linear import eigh, lane_products, lower_root, matmul
from jaxbf.numerics.loops import fori_loop, while_loop

MAX_GROWTH = 8.0
"""Of the scale in one step, along a direction with little curvature."""
LIGHT_DEPTH = 25.0
MAX_RETAKES = 2
MAX_ELIMINATED = 24
"""Above this dimension, a library's eigenvalues are quicker than elimination."""

Derivatives = Callable[[Array, Array, Array, Array], tuple[Array, Array, Array]]
"""From points, scales, spacings and prior powers: values, and derivatives in the scale."""


class Optima(NamedTuple):
    """Where optimisations ended. Unlike the state of the method, these lead with the starts."""

    x: Array
    value: Array
    scale: Array
    """Lower triangular, and scale @ scale.T is minus the inverse Hessian."""
    converged: Array
    regular: Array
    """Whether it is a smooth maximum, which curves down in every direction."""


class _State(NamedTuple):
    x: Array
    value: Array
    scale: Array
    slope: Array
    """The gradient in the scale, which is also Newton's step."""
    converged: Array
    regular: Array
    radius: Array
    stretch: Array
    retakes: Array
    going: Array
    steps: Array
    evaluations: Array


class Stencil(NamedTuple):
    derivatives: Derivatives
    size: int
    """The evaluations that it takes."""
    order: int
    """Of the differences, which sets their best spacing."""


def stencil_of_values(problem: Problem) -> Stencil:
    """Second differences, which need no gradient."""
    offsets, weights = _second_differences(dimension := problem.dimension)

    def derivatives(x: Array, scale: Array, spacing: Array, prior_power: Array) -> tuple:
        points = x[:, None] + spacing * lane_products(scale, offsets[..., None])
        log_prior, log_likelihood = problem.log_densities(barrier(points.reshape(dimension, -1)))
        shape = points.shape[1:]
        values = barrier(prior_power * log_prior.reshape(shape) + log_likelihood.reshape(shape))
        found = matmul(weights, (values[1:] - values[0]) / spacing)
        hessian = found[dimension:].reshape(dimension, dimension, -1) / spacing
        return values[0], found[:dimension], hessian

    return Stencil(derivatives, offsets.shape[1], order=2)


@cache
def _second_differences(dimension: int) -> tuple[np.ndarray, np.ndarray]:
    """The offsets, as columns, and the weights on them that give the gradient and the Hessian."""
    axes, (rows, columns) = np.eye(dimension), np.triu_indices(dimension, 1)
    offsets = np.hstack([0 * axes[:, :1], axes, -axes, axes[:, rows] + axes[:, columns]])
    up, down, both = np.split(np.eye(offsets.shape[1] - 1), [dimension, 2 * dimension])
    hessian = axes[..., None] * (up + down)
    hessian[rows, columns] = hessian[columns, rows] = both - up[rows] - up[columns]
    return offsets, np.vstack([(up - down) / 2, hessian.reshape(dimension**2, -1)])


def stencil_of_gradients(problem: Problem) -> Stencil:
    """First differences of the gradient, which take fewer evaluations in many dimensions."""
    xp, dimension = problem.xp, problem.dimension

    def derivatives(x: Array, scale: Array, spacing: Array, prior_power: Array) -> tuple:
        points = xp.concatenate([x[:, None], x[:, None] + spacing * scale], 1)
        powers = xp.tile(prior_power, dimension + 1)
        values, gradients = barrier(
            problem.gradients(points.reshape(dimension, -1), powers, xp.ones_like(powers))
        )
        slopes = lane_products(scale.swapaxes(0, 1), gradients.reshape(points.shape))
        hessian = (slopes[:, 1:] - slopes[:, :1]) / spacing
        return values[: x.shape[1]], slopes[:, 0], (hessian + hessian.swapaxes(0, 1)) / 2

    return Stencil(derivatives, dimension + 1, order=1)


def maximise(
    problem: Problem,
    stencil: Stencil,
    starts: Array,
    spread: Array,
    prior_power: Array,
    max_steps: Array,
    tolerance: float,
    quorum: int = 0,
    highest: Array = -np.inf,
) -> tuple[Optima, Array]:
    """The optima, and the evaluations spent.

    Args:
        starts: Columns. One with a NaN is skipped.
        spread: A rough scale for each coordinate.
        prior_power: For each start, what multiplies the log prior.
        max_steps: For each start.
        tolerance: On the squared length of Newton's step, in the scale.
        quorum: If this many starts have found smooth maxima, the others stop where they are.
        highest: The best value that is already known.
    """
    xp, count, fine = problem.xp, starts.shape[1], 1e-3 ** (3 - stencil.order)
    # Terms that cancel make values noisy, so a fitted scale takes wide differences.
    coarse = min(max(3 * tolerance**0.5, fine), 0.03) if stencil.order == 2 else fine

    def step(now: _State) -> _State:
        length = xp.sqrt((now.slope**2).sum(0))
        fraction = xp.fmin(now.stretch, now.radius / length)
        x = now.x + (now.scale * (fraction * now.slope)).sum(1)
        noise = 16 * problem.epsilon * xp.where(now.steps > 0, xp.abs(now.value) + 1, 100)
        least_spacing = xp.where(now.steps > 0, coarse, fine)
        spacing = xp.clip(noise ** (1 / (2 * stencil.order)), least_spacing, 0.1)
        # Very many standard deviations from the mode, only a wide stencil sees any curvature.
        spacing = xp.maximum(spacing, 3 * xp.sqrt(xp.where(noise < np.inf, noise, 0)))
        at = np.s_[:] if xp is not np or count * stencil.size <= 128 else needed(now.going)
        found = stencil.derivatives(x[:, at], now.scale[..., at], spacing[at], prior_power[at])
        value, gradient, hessian = (_scattered(each, at, count) for each in found)
        smooth = xp.isfinite(hessian.sum((0, 1)))
        scale, slope, curvatures = _whiten(xp.where(smooth, -hessian, 0), now.scale, gradient)

        gain, squared, first = value - now.value, (slope**2).sum(0), now.steps == 0
        expected = length**2 * fraction * (1 - xp.minimum(fraction, 1) / 2)
        better = now.going & (gain >= -noise - tolerance / 100) & xp.isfinite(value) & smooth
        # An optimum far below the best need only be told apart from the others.
        depth = xp.maximum(highest, xp.where(prior_power == 1, now.value, -np.inf).max()) - value
        allowed = xp.clip(xp.nan_to_num(depth - LIGHT_DEPTH) / 500, tolerance, 0.05)
        converged = squared < allowed + 16 * problem.epsilon * xp.abs(value)
        least, most = curvatures
        # The Hessian is accurate only if the scale that it was taken in was about right.
        regular = converged & (least > 0.5) & (most < 2)
        flat = (squared < allowed**2) & (least < MAX_GROWTH**-2) & (most < 2) & ~first
        # The scale changes at each step, so a good step frees the next one to be Newton's own.
        widened = 4 * xp.maximum(now.radius, xp.sqrt(squared) * fraction)
        radius = xp.where(gain > expected / 4, widened, now.radius)
        radius = xp.where(first, xp.maximum(xp.sqrt(squared), 1), radius)
        radius = xp.maximum(xp.where(better, radius, length * fraction / 4), 1e-12)
        # If even a step within the stencil fails, the stencil was too wide, so it is taken again.
        retake = now.going & ~better & (radius < 10 * spacing) & (now.retakes < MAX_RETAKES)
        done = xp.where(better, regular | flat, radius < 1e-6) | (now.steps + 1 >= max_steps)
        return _State(
            xp.where(better, x, now.x),
            xp.where(better, value, now.value),
            xp.where(better, scale, now.scale * xp.where(retake, 0.03, 1)),
            xp.where(better, slope, now.slope * ~retake),
            xp.where(better, converged, now.converged),
            xp.where(better, regular, now.regular),
            xp.where(retake, 1.0, radius),
            # On an exponential wall each Newton step gains more than it expects, and too little.
            xp.where(better & (gain > 1.1 * expected) & (length > 3), 2 * now.stretch, 1.0),
            now.retakes + retake,
            now.going & ~done,
            now.steps + 1,
            now.evaluations + now.going,
        )

    ones, no, zero = xp.ones(count), xp.zeros(count, bool), xp.zeros(count, int)
    scale, going = xp.diag(spread)[..., None] * ones, ~xp.isnan(starts.sum(0))
    nowhere = starts, -np.inf * ones, scale, xp.zeros(starts.shape), no, no
    state = _State(*nowhere, ones, ones, zero, going, zero[0], zero)
    end = while_loop(
        xp, lambda now: now.going.any() & (now.regular.sum() < (quorum or count)), step, state
    )
    scale = end.scale.transpose(2, 0, 1)
    scale = lower_root(scale) if len(starts) > MAX_ELIMINATED else scale
    optima = Optima(end.x.T, end.value, scale, end.converged, end.regular)
    return optima, stencil.size * end.evaluations.sum()


def confirmed(problem: Problem, optima: Optima) -> tuple[Optima, int]:
    """Checked half a standard deviation out along each axis, with the evaluations.

    A kink passes for a very sharp peak, but the density hardly falls over that peak's width. And
    the gradient as written can lead into rounding noise, which the compiled density marks.
    """
    xp, (count, dimension) = problem.xp, optima.x.shape
    steps = xp.concatenate([0 * optima.scale[..., :1], optima.scale / 2, -optima.scale / 2], -1)
    points = (optima.x[..., None] + steps).transpose(1, 2, 0).reshape(dimension, -1)
    values = problem.log_posterior(barrier(points)).reshape(-1, count)
    curvatures = 4 * (2 * values[0] - values[1 : dimension + 1] - values[dimension + 1 :])
    value = xp.where(values[0] > -np.inf, optima.value, -np.inf)
    return optima._replace(
        value=value, regular=optima.regular & (curvatures.min(0) > 0.2)
    ), values.size


def _scattered(values: Array, at: Array | slice, count: int) -> Array:
    """Values for some of the starts, with NaN for the others."""
    if values.shape[-1] == count:
        return values
    whole = np.full((*values.shape[:-1], count), np.nan)
    whole[..., at] = values
    return whole


def _whiten(precision: Array, scale: Array, gradient: Array) -> tuple[Array, Array, tuple]:
    """The scale and gradient in which the precision is the identity, and its extreme curvatures.

    A curvature counts by its size, which leads away from saddles (Gill and Murray 1974).
    """
    xp, dimension = namespace(precision), len(precision)
    if dimension > MAX_ELIMINATED:
        curvatures, axes = eigh(precision.transpose(2, 0, 1))
        factors = xp.minimum(xp.abs(curvatures) ** -0.5, MAX_GROWTH)
        change = (axes * factors[:, None]).transpose(1, 2, 0)
        slope = (gradient[:, None] * change).sum(0)
        return lane_products(scale, change), slope, (curvatures.min(1), curvatures.max(1))

    order = np.arange(dimension)[:, None]

    def eliminate(index: Array, state: tuple) -> tuple:
        """One step of a modified Cholesky factorisation, from the last column to the first."""
        table, least, most = state
        j = dimension - 1 - index
        raw, row, diagonal = barrier(
            (table[j, j], table[j] * (order < j), table[order[:, 0], order[:, 0]])
        )
        # A definite matrix's pivots are all above this bound, which keeps the multipliers modest.
        bound = (row**2 / (xp.maximum(xp.abs(diagonal), xp.abs(row)) + 1e-30)).max(0)
        pivot = xp.maximum(xp.maximum(xp.abs(raw), bound), MAX_GROWTH**-2)
        change = xp.where(order == j, pivot**-0.5, -row / pivot)
        column, change = barrier((table[:, j, None], change))
        table = xp.where(order == j, 0, table) + column * change
        return table, xp.minimum(least, raw), xp.maximum(most, pivot)

    zeros = xp.zeros(precision.shape[-1])
    state = xp.concatenate([precision, scale, gradient[None]]), np.inf + zeros, zeros
    table, least, most = fori_loop(np if dimension <= 4 else xp, 0, dimension, eliminate, state)
    return table[dimension:-1], table[-1], (least, most)
