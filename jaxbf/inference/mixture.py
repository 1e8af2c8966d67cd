"""Mixtures of heavy-tailed ellipsoids, fitted to weighted columns by EM."""

from functools import partial
from typing import NamedTuple

import numpy as np

from jaxbf.numerics import radial, special
from jaxbf.numerics.arrays import Array, barrier, namespace, needed, shares
from jaxbf.numerics.linear import column_sums, eigh, lower_root, matmul, triangular_inverse
from jaxbf.numerics.loops import fori_loop, map_leading
from jaxbf.numerics.radial import DEFENSIVE_SHARE
from jaxbf.numerics.trees import choose, concatenate, select

_FAR = 1e30
_PRIOR_COUNT = 3.0
"""How many points a component's last shape counts for."""


class Mixture(NamedTuple):
    """Component k is centres[k] + scales[k] @ z, for z from `radial`. Free places have weight 0,
    and come last."""

    weights: Array
    centres: Array
    scales: Array
    """Lower triangular."""

    @staticmethod
    def standard(dimension: int) -> "Mixture":
        return Mixture(np.ones(1), np.zeros((1, dimension)), np.eye(dimension)[None])

    @staticmethod
    def around(x: Array) -> "Mixture":
        """One component with the points' centre and spread, and no correlation."""
        low, middle, high = namespace(x).quantile(x, np.array([0.02, 0.5, 0.98]), axis=1)
        spread = (high - low) / 4 + 1e-9 * (1e-3 + abs(middle))
        return Mixture(np.ones(1), middle[None], namespace(x).diag(spread)[None])

    @property
    def used(self) -> Array:
        return (self.weights > 0).sum(-1)

    @property
    def log_dets(self) -> Array:
        xp = namespace(self.scales)
        return xp.log(xp.diagonal(self.scales, 0, -2, -1)).sum(-1)

    def with_places(self, count: int) -> "Mixture":
        """Cut or padded to that many places."""
        index = np.arange(count)
        resized = select(self, index % len(self.weights))
        return resized._replace(weights=resized.weights * (index < len(self.weights)))

    def joined(self, other: "Mixture", share: float) -> "Mixture":
        """Both sets of components, the other's holding that share of the weight."""
        own, weights = self.with_places(int(self.used)), share * other.weights / other.weights.sum()
        return concatenate(
            [own._replace(weights=own.weights * (1 - share)), other._replace(weights=weights)]
        )

    def evened(self, share: float) -> "Mixture":
        """With that share of the weight spread evenly, so that every component gets draws."""
        even = (self.weights > 0) / self.used
        return self._replace(weights=(1 - share) * self.weights + share * even)

    def from_unit_cube(self, u: Array) -> Array:
        """Draws, from points with one coordinate more than they have."""
        xp, wide = namespace(self, u), u[-1] < DEFENSIVE_SHARE
        z, _ = radial.stretch(barrier(special.normal_quantile(u[:-1])), wide)
        position = xp.where(wide, u[-1] / DEFENSIVE_SHARE, (1 - u[-1]) / (1 - DEFENSIVE_SHARE))
        starts = xp.cumsum(self.weights) - self.weights
        if xp is np:
            owners, x = (
                np.searchsorted(starts[: self.used], position, "right") - 1,
                np.empty_like(z),
            )
            for k in np.unique(owners):
                x[:, owners == k] = self.centres[k, :, None] + self.scales[k] @ z[:, owners == k]
            return x
        centres, scales = xp.asarray(self.centres), xp.asarray(self.scales)

        def place(k: Array, x: Array) -> Array:
            return xp.where(position >= starts[k], centres[k, :, None] + matmul(scales[k], z), x)

        return fori_loop(xp, 0, self.used, place, z)

    def log_density(self, x: Array) -> Array:
        return self.log_density_and_control(x, with_control=False)[0]

    def log_density_and_control(self, x: Array, with_control: bool = True) -> tuple[Array, Array]:
        """Also the density that normal components would give, over this one."""
        xp = namespace(self, x)
        levels = xp.log(xp.asarray(self.weights)) - self.log_dets
        centres, inverses = xp.asarray(self.centres), triangular_inverse(xp.asarray(self.scales))

        def add(k: Array, sums: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            """The sums are in units of the largest term so far."""
            (peak, total, normal), distances = sums, _distances(centres[k], inverses[k], x)
            core, wide = barrier(levels[k] + radial.log_shells(distances, len(x)))
            top = xp.maximum(peak, xp.maximum(core, wide))
            shrink = xp.exp(peak - top)
            if with_control:
                normal = normal * shrink + xp.exp(
                    levels[k] + radial.log_normal(distances, len(x)) - top
                )
            return top, total * shrink + xp.exp(core - top) + xp.exp(wide - top), normal

        zeros = xp.zeros(x.shape[1], x.dtype)
        peak, total, normal = fori_loop(xp, 0, self.used, add, (zeros - np.inf, zeros, zeros))
        return peak + special.log(total), normal / total

    def _log_claims(self, x: Array) -> Array:
        """Of each component on each point, up to a constant, as if the components were normal."""
        xp = namespace(self, x)
        inverses = triangular_inverse(self.scales)
        distances = map_leading(xp, partial(_distances, x=x), self.centres, inverses)
        return (xp.log(self.weights) - self.log_dets)[:, None] - distances / 2

    def serving(self, x: Array) -> "Mixture":
        """For each point, the component with the greatest claim on it."""
        return select(self, self._log_claims(x).argmax(0))

    def split(self, at: Array, count: Array) -> "Mixture":
        """With new components at that many of these points, of which there is one for each place.

        Each is shaped like the one that now serves its point, but narrower.
        """
        xp, (dimension, places) = namespace(self, at), at.shape
        nearest = self.serving(at)
        # A draw lies far from the centre in many dimensions, though few of them call for it.
        centres = nearest.centres + (at.T - nearest.centres) * min(1, np.sqrt(4 / dimension))
        scales = nearest.scales * max(0.6, 1 - 1 / dimension)
        new = (np.arange(places) >= self.used) & (np.arange(places) < self.used + count)
        weights = self.weights + 0.4 * new / xp.maximum(new.sum(), 1)
        grown = choose(new, Mixture(weights, centres, scales), self._replace(weights=weights))
        return grown._replace(weights=weights / weights.sum())

    def refitted(self, x: Array, weights: Array, steps: Array | int) -> "Mixture":
        """Steps of weighted EM. A component that few points inform stays nearly as it was."""
        xp = namespace(self, x, weights)
        typical = weights.sum() / (weights > 0).sum()

        def step(_: Array, now: Mixture) -> Mixture:
            claims = xp.nan_to_num(shares(now._log_claims(x), 0) * weights) / typical
            parts = now.centres, now.scales, triangular_inverse(now.scales), claims
            centres, scales = map_leading(xp, partial(_refit, x=x), *parts)
            totals = (claims.sum(1) + 1e-9 * claims.sum()) * (now.weights > 0)
            return Mixture(totals / totals.sum(), centres, scales)

        return fori_loop(xp, 0, steps, step, self)


def _distances(centre: Array, whitening: Array, x: Array) -> Array:
    squares = column_sums(matmul(whitening, x - centre[:, None]) ** 2)
    return namespace(squares).fmin(squares, _FAR)


def _refit(centre: Array, scale: Array, whitening: Array, claims: Array, x: Array) -> tuple:
    """One component's new centre and scale, found in the coordinates that it now whitens."""
    xp = namespace(scale, claims, x)
    claimed = claims > 1e-3 * xp.minimum(1, claims.max())
    at = needed(claimed)
    weights = (claims * claimed)[at]
    total = weights.sum() + 1e-30
    weights = weights / total
    whitened = xp.nan_to_num(matmul(whitening, x[:, at] - centre[:, None])).clip(-1e15, 1e15)
    count = xp.minimum(1 / ((weights**2).sum() + 1e-30), 10 * total)
    trust = count / (count + _PRIOR_COUNT)
    shift = trust * (whitened @ weights)
    whitened = whitened - shift[:, None]
    variances, axes = eigh((whitened * weights) @ whitened.T)
    # Eigenvalues that sampling noise alone could explain (Marchenko and Pastur) are made equal.
    noise = xp.sqrt(len(centre) / count)
    median = (variances[len(centre) // 2] + variances[(len(centre) - 1) // 2]) / 2
    level = xp.where(noise < 0.7, median / (1 - noise**2 / 3), xp.minimum(variances.mean(), 1))
    bulk = (variances > level * xp.maximum(1 - noise, 0) ** 2 - 1e-9) & (
        variances < level * (1 + noise) ** 2
    )
    variances = xp.where(bulk, (variances * bulk).sum() / xp.maximum(bulk.sum(), 1), variances)
    variances = trust * xp.maximum(variances, 1e-14 * variances.max()) + (1 - trust)
    return centre + scale @ shift, scale @ lower_root(axes * xp.sqrt(variances))
