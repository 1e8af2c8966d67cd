"""Two ways to fit a transport map: to the posterior's gradients, or to its values at its draws.

Each parameter of the map adds a Hermite polynomial to the log density. Those are orthogonal under a
normal, so each has a regression of its own, and there is no system to solve.
"""

import numpy as np

from jaxbf.inference.problem import Problem
from jaxbf.inference.transport import SKEW_OFFSET, Coupling, Transport, Transported
from jaxbf.numerics import special
from jaxbf.numerics.arrays import Array, barrier
from jaxbf.numerics.linear import eigh, inverse, lower_root
from jaxbf.numerics.loops import fori_loop
from jaxbf.numerics.points import uniforms

MAX_LEADING = 8
MAX_SKEW = 0.9
FIRST_STEP, MAX_STEPS, MIN_PROGRESS = 0.5, 10, 0.05
NEGLIGIBLE_VARIANCE = 5e-5
"""Of the log weights, for each dimension."""


def gradient_fit_size(dimension: int) -> int:
    """The gradients in each step."""
    return 64 * (4 + dimension // 16)


def fit_to_gradients(
    problem: Problem, seed: Array, start: Transport, order: Array, steps: int
) -> Transport:
    """Move the map to where the transported gradient at a normal draw z is most nearly -z.

    Each step is Newton's on the variational bound. With many coefficients a noise scale widens all
    of them at once, and the mode lies far from the mass, so no ellipsoid there would do.

    Args:
        order: The coordinates, with those first that may scale the others.
    """
    xp, dimension, count = problem.xp, problem.dimension, gradient_fit_size(problem.dimension)
    leading = min(MAX_LEADING, dimension - 1)
    below, ones = np.tri(dimension, leading, -1), np.ones(count)
    z = barrier(special.normal_quantile(uniforms(seed, dimension, count // 2)))
    # Exact first and second moments, and no odd ones, leave a Gaussian with no sampling noise.
    z = inverse(xp.linalg.cholesky(z @ z.T * (2 / count))) @ z
    z = xp.hstack([z, -z])

    def damped(moments: Array) -> Array:
        return below * (moments / 2).clip(-0.2, 0.2)

    def step(_: Array, now: Transport) -> Transport:
        assert now.coupling is not None
        _, gradients = Transported(problem, now).gradients(z, ones, ones)
        excess = xp.nan_to_num(gradients + z).clip(-30, 30)
        drift, linear = excess.mean(1), excess @ z.T / count
        curvatures, axes = eigh(np.eye(dimension) - linear)
        half = axes / xp.sqrt(curvatures.clip(0.4, 8))
        change, shift = lower_root(half), half @ (half.T @ drift)
        shift *= xp.minimum(1, 3 / abs(shift).max())
        rest = (excess - drift[:, None] - linear @ z) * (half**2).sum(1, keepdims=True) / count
        scalings = now.coupling.scalings[:, :leading] + 0.7 * damped((z * rest) @ z[:leading].T)
        bends = now.coupling.bends + 0.5 * damped(rest @ (z[:leading] ** 2 - 1).T)
        factors = xp.exp(scalings @ shift[:leading])
        coupling = Coupling(xp.hstack([scalings @ change[:leading, :leading], 0 * below]), bends)
        scale, log_det = now.scale * factors, now.log_det + xp.log(factors * xp.diag(change)).sum()
        return Transport(now.centre + scale @ shift, scale @ change, log_det, None, coupling)

    scale = lower_root(start.scale[order])[np.argsort(order)]
    start = start._replace(scale=scale, coupling=Coupling(np.tile(0 * below, 2), 0 * below))
    return fori_loop(xp, 0, steps, step, start)


def fit_to_values(centre: Array, scale: Array, x: Array, log_density: Array) -> Transport:
    """Lower the variance of the log weights at posterior draws, starting from a Gaussian.

    This is a regression and not a match of moments, so its noise is in proportion to what the map
    leaves unexplained, and not to the number of parameters. One coordinate leads.
    """
    z = inverse(scale) @ (x - centre[:, None])
    residuals = log_density + (z**2).sum(0) / 2
    pull = z @ ((residuals - residuals.mean()) * ((z**2).sum(0) - len(z) - 2))
    lead = np.argmax(abs(scale @ pull) / np.linalg.norm(scale, axis=1))
    turned = np.roll(lower_root(np.roll(scale, -lead, 0)), lead, 0)
    # Single precision is twice as fast, and any map that it finds has an exact density.
    z, heights = inverse(turned) @ (x - centre[:, None]), log_density - log_density.mean()
    found = _gauss_newton(z.astype(np.float32), heights.astype(np.float32))
    assert found.coupling is not None
    scale, coupling = turned @ found.scale, Coupling(*(np.float64(each) for each in found.coupling))
    return Transport(
        centre + turned @ found.centre, scale, np.linalg.slogdet(scale)[1], None, coupling
    )


def _gauss_newton(z: Array, log_density: Array) -> Transport:
    """From the identity, for as long as it pays."""

    def measured(transport: Transport) -> tuple[Array, Array]:
        y, log_jacobian = transport.inverse(z)
        residuals = log_density + log_jacobian + (y**2).sum(0) / 2
        return y, residuals - residuals.mean()

    zeros, identity = np.zeros_like(z[:, :1]), np.eye(len(z), dtype=z.dtype)
    best = Transport(
        zeros[:, 0], identity, zeros[0], None, Coupling(zeros.repeat(2, 1), zeros, zeros)
    )
    (y, residuals), size = measured(best), FIRST_STEP
    for _ in range(MAX_STEPS):
        if (loss := residuals @ residuals) < NEGLIGIBLE_VARIANCE * z.size:
            break
        trial = _stepped(best, y, size * residuals / len(residuals))
        trial_y, left = measured(trial)
        # Had the step been linear, this multiple of it would have been the best.
        change = residuals - left
        multiple = np.nan_to_num(residuals @ change / (change @ change))
        size = min(size * multiple.clip(0.25, 2), 1)
        if left @ left < loss:
            best, y, residuals = trial, trial_y, left
            if multiple**2 * (change @ change) < MIN_PROGRESS * loss:
                break
    return best


def _stepped(now: Transport, y: Array, weights: Array) -> Transport:
    assert now.coupling is not None
    squares, products = y**2 - 1, (y * weights) @ y.T
    stretch = np.tril(products) - np.diag(np.diag(products)) / 2
    skews = now.coupling.skews + (((squares - 2) * y) @ weights)[:, None] * (SKEW_OFFSET / 3)
    bends = y @ (weights * squares[0])[:, None] / 2
    scalings = squares @ (weights * np.stack([y[0] / 2, squares[0] / 4])).T
    bends[0] = scalings[0] = 0
    return now._replace(
        centre=now.centre + now.scale @ (y @ weights),
        scale=now.scale + now.scale @ stretch,
        coupling=Coupling(
            now.coupling.scalings + scalings,
            now.coupling.bends + bends,
            skews.clip(-MAX_SKEW, MAX_SKEW),
        ),
    )
