"""A smooth bend of a standard normal, fitted to a posterior's log density at its draws.

Points are columns. The fit is a regression and not a match of moments, so its noise is in
proportion to what the bend leaves unexplained, and not to the number of parameters.
"""

from typing import NamedTuple

import numpy as np

from jaxbf.numerics.arrays import Array, namespace
from jaxbf.numerics.linear import inverse

SKEW_REACH, LEAD_REACH = 2.0, 4.0
"""In standard deviations. Beyond them the bends straighten out, which keeps the tails sane."""
_TYPICAL_RADIUS = (SKEW_REACH**2 + 1) ** 0.5
MAX_SKEW, MAX_TAIL = 0.9, 0.4
FIRST_STEP, MAX_STEPS = 0.5, 10
MIN_PROGRESS = 0.05
NEGLIGIBLE_VARIANCE = 5e-5
"""Of the log weights, for each dimension."""


class Warp(NamedTuple):
    """x = mean + basis @ z. Each z[j] is a skewed normal, whose centre and scale follow z[0].

    That is how a scale parameter acts on the locations. Vectors are columns too.
    """

    mean: Array
    basis: Array
    log_volume: Array
    """Of the basis."""
    skew: Array
    curve: Array
    """Each centre is a parabola in z[0]'s normal score."""
    flare: Array
    """Each log scale has a linear and a square term in that score."""
    tail: Array
    """How much heavier than a normal's the tails of z[0] are."""

    def bend(self, y: Array) -> tuple[Array, Array]:
        """The images of these points, and the log of how much the volume grows there."""
        xp = namespace(y)
        rate, shrink = self._tail_terms()
        first, growth = shrink * xp.sinh(rate * y[:1]), shrink * rate * xp.cosh(rate * y[0])
        u, log_slope = _skewed(xp.concatenate([first, y[1:]]), self.skew)
        centre, log_scale = self._following(y[0])
        z = centre + u * xp.exp(log_scale)
        log_volume = xp.ones(len(y)) @ (log_slope + log_scale) + xp.log(growth)
        return self.mean + self.basis @ z, log_volume + self.log_volume

    def straighten(self, x: Array) -> tuple[Array, Array]:
        """The inverse of `bend`, with the same log volume."""
        z = inverse(self.basis).astype(x.dtype) @ (x - self.mean)
        (rate, shrink), (first, _) = self._tail_terms(), _unskewed(z[0], self.skew[0])
        lead, growth = np.arcsinh(first / shrink) / rate, rate * np.sqrt(shrink**2 + first**2)
        centre, log_scale = self._following(lead)
        y, log_slope = _unskewed((z - centre) * np.exp(-log_scale), self.skew)
        y[0] = lead
        return y, (log_scale + log_slope).sum(0) + np.log(growth) + self.log_volume

    def _tail_terms(self) -> tuple[Array, Array]:
        """With these, shrink * sinh(rate * y) has nearly the variance of y."""
        rate = (self.tail + 1e-6) ** 0.5
        return rate, 1 / (rate * (1 + self.tail / 2))

    def _following(self, lead: Array) -> tuple[Array, Array]:
        xp = namespace(lead)
        eased = LEAD_REACH * xp.tanh(lead / LEAD_REACH)
        powers = xp.stack([eased, eased**2 - 1])
        return self.curve * powers[1], self.flare @ powers

    @staticmethod
    def fit(mean: Array, basis: Array, x: Array, log_density: Array) -> "Warp":
        """Lower the variance of the log weights, starting from a Gaussian."""
        z = inverse(basis) @ (x - mean[:, None])
        lead = _leading_coordinate(basis, z, log_density + (z**2).sum(0) / 2)
        # Turn the axes so that the first is that coordinate, and each other adds one more.
        turn, root = np.linalg.qr(np.roll(basis, -lead, 0).T)
        turn *= np.sign(np.diag(root))
        heights = log_density - log_density.mean()
        # Single precision is twice as fast, and any warp that it finds has an exact density.
        found = _descend((turn.T @ z).astype(np.float32), heights.astype(np.float32))
        found, basis = Warp(*(each.astype(float) for each in found)), basis @ turn
        mean, basis = mean[:, None] + basis @ found.mean, basis @ found.basis
        return found._replace(mean=mean, basis=basis, log_volume=np.linalg.slogdet(basis)[1])


def _skewed(y: Array, skew: Array) -> tuple[Array, Array]:
    """A hyperbola that nearly keeps a normal's mean and variance, and its log slope."""
    xp = namespace(y)
    radius = xp.sqrt(SKEW_REACH**2 + y**2)
    return y + skew * (radius - _TYPICAL_RADIUS), xp.log(1 + skew * y / radius)


def _unskewed(u: Array, skew: Array) -> tuple[Array, Array]:
    """The inverse of `_skewed`, with the same log slope."""
    u, squeeze = u + skew * _TYPICAL_RADIUS, 1 - skew**2
    root = np.sqrt(u**2 + squeeze * SKEW_REACH**2)
    return (u - skew * root) / squeeze, np.log(squeeze / (1 - skew * u / root))


def _leading_coordinate(basis: Array, z: Array, residuals: Array) -> int:
    """The one that best foretells the spread of them all."""
    pull = z @ ((residuals - residuals.mean()) * ((z**2).sum(0) - len(z) - 2))
    return int(np.argmax(abs(basis @ pull) / np.linalg.norm(basis, axis=1)))


def _descend(z: Array, log_density: Array) -> Warp:
    """Gauss-Newton from the identity, for as long as it pays."""

    def measured(warp: Warp) -> tuple[Array, Array]:
        y, log_volume = warp.straighten(z)
        residuals = log_density + log_volume + (y**2).sum(0) / 2
        return y, residuals - residuals.mean()

    zero, zeros = z.dtype.type(0), np.zeros_like(z[:, :1])
    warp = Warp(zeros, np.eye(len(z), dtype=z.dtype), zero, zeros, zeros, zeros.repeat(2, 1), zero)
    (y, residuals), size = measured(warp), FIRST_STEP
    for _ in range(MAX_STEPS):
        if (loss := residuals @ residuals) < NEGLIGIBLE_VARIANCE * z.size:
            break
        trial = _stepped(warp, y, size * residuals)
        trial_y, left = measured(trial)
        # Had the step been linear, this multiple of it would have been the best.
        change = residuals - left
        best = np.nan_to_num(residuals @ change / (change @ change))
        size = min(size * best.clip(0.25, 2), 1)
        if left @ left < loss:
            warp, y, residuals = trial, trial_y, left
            if best**2 * (change @ change) < MIN_PROGRESS * loss:
                break
    return warp


def _stepped(warp: Warp, y: Array, residuals: Array) -> Warp:
    """Each parameter adds a Hermite polynomial to the log density. Those are orthogonal under a
    normal, so each has a regression of its own, and there is no system to solve.
    """
    weights = residuals / len(residuals)
    squares, lead = y**2 - 1, y[0]
    shift = (y @ weights)[:, None]
    products = (y * weights) @ y.T
    stretch = np.tril(products) - np.diag(np.diag(products)) / 2
    skew = (((squares - 2) * y) @ weights)[:, None] * (_TYPICAL_RADIUS / 3)
    curve = y @ (weights * squares[0]) / 2
    flare = squares @ (weights * np.stack([lead / 2, squares[0] / 4])).T
    curve[0] = flare[0] = 0
    return Warp(
        warp.mean + warp.basis @ shift,
        warp.basis + warp.basis @ stretch,
        warp.log_volume,  # A constant, so it can wait until the end.
        (warp.skew + skew).clip(-MAX_SKEW, MAX_SKEW),
        warp.curve + curve[:, None],
        warp.flare + flare,
        (warp.tail + ((squares[0] - 2) ** 2 - 6) @ weights / 4).clip(0, MAX_TAIL),
    )
