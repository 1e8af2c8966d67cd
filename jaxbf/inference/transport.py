"""A triangular transport map from a standard distribution to something like the posterior."""

from typing import NamedTuple

import numpy as np

from jaxbf.inference.problem import Problem
from jaxbf.numerics import special
from jaxbf.numerics.arrays import Array, barrier, namespace
from jaxbf.numerics.linear import column_sums, inverse, matmul

LEAD_REACH, SKEW_REACH = 4.0, 2.0
"""In standard deviations. Beyond them a fit has seen little, so the bends straighten out."""
SKEW_OFFSET = (SKEW_REACH**2 + 1) ** 0.5
PROBE_DISTANCES = np.array([3.0, 6, 12])


class Coupling(NamedTuple):
    """Coordinate i becomes u exp(scalings[i] @ [h, h² - 1]) + bends[i] @ (h² - 1).

    Here h holds the first few coordinates, and only those before i count. That is how a scale
    parameter acts on locations. Without skews, u is the coordinate itself.
    """

    scalings: Array
    bends: Array
    skews: Array | None = None
    """A column. With them, u is a hyperbola that nearly keeps a normal's mean and variance."""

    def _terms(self, v: Array) -> tuple[Array, Array]:
        """The log scale and the shift of each coordinate."""
        leading = v[: self.bends.shape[1]].clip(-LEAD_REACH, LEAD_REACH)
        powers = namespace(v).concatenate([leading, leading**2 - 1])
        return matmul(self.scalings, powers), matmul(self.bends, powers[len(leading) :])

    def forward(self, v: Array) -> tuple[Array, Array]:
        xp, (log_scales, shifts) = namespace(self, v), self._terms(v)
        u, log_slopes = v, log_scales
        if self.skews is not None:
            radius = xp.sqrt(SKEW_REACH**2 + v**2)
            u = v + self.skews * (radius - SKEW_OFFSET)
            log_slopes = log_scales + special.log(1 + self.skews * v / radius)
        return barrier(u * xp.exp(log_scales) + shifts), column_sums(log_slopes)

    def inverse(self, z: Array) -> tuple[Array, Array]:
        """The points, and the log Jacobian of `forward` there."""
        xp, count = namespace(self, z), self.bends.shape[1]
        head, v = Coupling(*(each if each is None else each[:count] for each in self)), z[:count]
        # Each pass gets one more of the leading coordinates right.
        for coupling, rows in [(head, z[:count])] * count + [(self, z)]:
            log_slopes, shifts = coupling._terms(v)
            v = (rows - shifts) * xp.exp(-log_slopes)
            if (skews := coupling.skews) is not None:
                u, squeeze = v + skews * SKEW_OFFSET, 1 - skews**2
                root = xp.sqrt(u**2 + squeeze * SKEW_REACH**2)
                v = (u - skews * root) / squeeze
                log_slopes = log_slopes + special.log(squeeze / (1 - skews * u / root))
        return v, column_sums(log_slopes)

    def pull_back(self, v: Array, gradient: Array) -> Array:
        """The gradient in v of a log density of the images, with the Jacobian. It has no skews."""
        xp, count = namespace(self, v, gradient), self.bends.shape[1]
        direct = gradient * xp.exp(self._terms(v)[0])
        linear, square = xp.split(self.scalings.T @ (v * direct + 1), 2)
        through = linear + 2 * v[:count] * (square + self.bends.T @ gradient)
        through = xp.where(xp.abs(v[:count]) < LEAD_REACH, through, 0)
        return xp.concatenate([direct[:count] + through, direct[count:]])


class Transport(NamedTuple):
    """x = centre + scale @ coupling(y + κ y |y|), with a κ for each side of each axis."""

    centre: Array
    scale: Array
    log_det: Array
    tails: Array | None = None
    """The κ, shaped (2, dimension). No ellipsoid fits the exponential tail of a log scale."""
    coupling: Coupling | None = None

    @staticmethod
    def identity(dimension: int) -> "Transport":
        return Transport(np.zeros(dimension), np.eye(dimension), np.zeros(()))

    def _rates(self, y: Array) -> Array:
        assert self.tails is not None
        return namespace(self, y).where(y < 0, self.tails[0, :, None], self.tails[1, :, None])

    def forward(self, y: Array) -> tuple[Array, Array]:
        """The images of these columns, and the log of the Jacobian."""
        log_jacobian = self.log_det
        if self.tails is not None:
            excess = self._rates(y) * namespace(y).abs(y)
            y = barrier(y * (1 + excess))
            log_jacobian = log_jacobian + column_sums(special.log(1 + 2 * excess))
        if self.coupling is not None:
            y, log_slope = self.coupling.forward(y)
            log_jacobian = log_jacobian + log_slope
        return barrier(self.centre[:, None] + matmul(self.scale, y)), log_jacobian

    def inverse(self, x: Array) -> tuple[Array, Array]:
        """The points with these images, and the log Jacobian of `forward` there."""
        y, log_jacobian = matmul(inverse(self.scale), x - self.centre[:, None]), self.log_det
        if self.coupling is not None:
            y, log_slope = self.coupling.inverse(y)
            log_jacobian = log_jacobian + log_slope
        if self.tails is not None:
            slopes = namespace(y).sqrt(1 + 4 * self._rates(y) * namespace(y).abs(y))
            y, log_jacobian = 2 * y / (1 + slopes), log_jacobian + column_sums(special.log(slopes))
        return y, log_jacobian

    def pull_back(self, y: Array, gradient: Array) -> Array:
        """The gradient in y of a log density of the images, with the Jacobian."""
        rates = 0 if self.tails is None else self._rates(y)
        gradient, slopes = self.scale.T @ gradient, 1 + 2 * rates * namespace(y).abs(y)
        if self.coupling is not None:
            gradient = self.coupling.pull_back(y * (1 + slopes) / 2, gradient)
        return gradient * slopes + 2 * rates * namespace(y).sign(y) / slopes


def axis_probes(dimension: int) -> Array:
    """The origin, and then points at each distance, on each side, along each axis."""
    steps = np.outer(PROBE_DISTANCES, [-1, 1]).ravel()
    return np.pad(
        (np.eye(dimension)[:, None] * steps[:, None]).reshape(dimension, -1), ((0, 0), (1, 0))
    )


def with_tails(problem: Problem, transport: Transport) -> Transport:
    """Stretched to reach as far along each axis as the posterior does (Geweke 1989)."""
    xp = problem.xp
    x, log_jacobian = transport.forward(xp.asarray(axis_probes(problem.dimension)))
    values = barrier(problem.log_posterior(x) + log_jacobian)
    squared = 2 * (values[0] - values[1:]).reshape(len(PROBE_DISTANCES), 2, -1)
    rates = (PROBE_DISTANCES[:, None, None] - xp.sqrt(squared)) / squared
    tails = xp.where(squared < 40, xp.nan_to_num(rates, nan=1.0), 0).max(0).clip(0, 1)
    return transport._replace(tails=tails)


class Transported(Problem):
    """A problem in the coordinates that a transport map starts from."""

    def __init__(self, problem: Problem, transport: Transport) -> None:
        self._problem, self._transport, self.xp = problem, transport, problem.xp
        self.dimension = problem.dimension
        self.integers, self.epsilon, self.is_centred = problem.integers, problem.epsilon, True

    @property
    def uniforms(self) -> int:
        return self._problem.uniforms

    @property
    def has_gradient(self) -> bool:
        return self._problem.has_gradient

    def log_densities(self, x: Array) -> tuple[Array, Array]:
        images, log_jacobian = self._transport.forward(x)
        log_prior, log_likelihood = self._problem.log_densities(images)
        return log_prior + log_jacobian, log_likelihood

    def gradients(self, x: Array, prior_power: Array, likelihood_power: Array) -> tuple:
        images, log_jacobian = self._transport.forward(x)
        value, gradient = self._problem.gradients(images, prior_power, likelihood_power)
        return value + log_jacobian, self._transport.pull_back(x, gradient)

    def from_unit_cube(self, u: Array) -> tuple[Array, Array]:
        return self._problem.from_unit_cube(u)

    def centred(self, x: Array) -> Array:
        return self._transport.inverse(self._problem.centred(x))[0]

    def uncentred(self, x: Array) -> Array:
        return self._problem.uncentred(self._transport.forward(x)[0])
