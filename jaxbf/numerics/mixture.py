"""Gaussian mixtures fitted to weighted points, on the host, where their size is free to vary."""

from typing import NamedTuple

import numpy as np

from jaxbf.numerics.arrays import Array, log_sum_exp, shares
from jaxbf.numerics.linear import inverse

_FAR = 1e100
_PRIOR_COUNT = 3.0
_ELEMENTS_AT_ONCE = 2**17


class Mixture(NamedTuple):
    """Component k is the image of a standard normal under means[k] + bases[k] @ z."""

    weights: Array
    means: Array
    bases: Array

    @staticmethod
    def around(x: Array) -> "Mixture":
        """One component with the points' centre and spread, and no correlation."""
        low, middle, high = np.quantile(x, [0.02, 0.5, 0.98], axis=0)
        spread = (high - low) / 4 + 1e-9 * (1e-3 + np.abs(middle))
        return Mixture(np.ones(1), middle[None], np.diag(spread)[None])

    @property
    def log_volumes(self) -> Array:
        return np.linalg.slogdet(self.bases)[1]

    def joined(self, other: "Mixture", share: float) -> "Mixture":
        """Both sets of components, the other's holding that share of the weight."""
        weights = self.weights * (1 - share), other.weights * share / other.weights.sum()
        return Mixture(*map(np.concatenate, (weights, *zip(self[1:], other[1:], strict=True))))

    def evened(self, share: float) -> "Mixture":
        """With that share of the weight spread evenly, so that every component gets draws."""
        return self._replace(weights=(1 - share) * self.weights + share / len(self.weights))

    def distances(self, x: Array) -> Array:
        """Squared and whitened, shaped (components, points)."""
        inverses, columns = inverse(self.bases), np.ascontiguousarray(x.T)
        step = max(1, _ELEMENTS_AT_ONCE // x.size)
        parts = []
        for k in range(0, len(inverses), step):
            whitened = inverses[k : k + step] @ (columns - self.means[k : k + step, :, None])
            parts.append(np.einsum("kin,kin->kn", whitened, whitened))
        return np.fmin(np.concatenate(parts), _FAR)

    def _log_terms(self, distances: Array, widening: float = 1.0) -> Array:
        constant = self.means.shape[1] / 2 * np.log(2 * np.pi * widening)
        return (np.log(self.weights) - self.log_volumes - constant)[:, None] - distances / (
            2 * widening
        )

    def _wide(self) -> float:
        return 1.2 + 6 / self.means.shape[1]

    def log_density(self, x: Array) -> Array:
        """Of `sample`, which draws a quarter of its points from widened components."""
        distances = self.distances(x)
        core, wide = (log_sum_exp(self._log_terms(distances, w), 0) for w in (1.0, self._wide()))
        return np.logaddexp(core + np.log(0.75), wide + np.log(0.25))

    def sample(self, generator: np.random.Generator, count: int) -> Array:
        z = generator.standard_normal((count, self.means.shape[1]))
        z[generator.random(count) < 0.25] *= np.sqrt(self._wide())
        groups = np.split(z, np.cumsum(generator.multinomial(count, self.weights))[:-1])
        parts = zip(self.means, self.bases, groups, strict=True)
        return np.concatenate([mean + group @ basis.T for mean, basis, group in parts])

    def split(self, at: Array) -> "Mixture":
        """Add a component at each point, shaped like the one that now serves it but narrower."""
        nearest = self._log_terms(self.distances(at)).argmax(0)
        dimension = at.shape[1]
        # A draw lies far from the centre in many dimensions, though few of them call for it.
        means = self.means[nearest] + (at - self.means[nearest]) * min(1, np.sqrt(4 / dimension))
        bases = self.bases[nearest] * max(0.6, 1 - 1 / dimension)
        return self.joined(Mixture(np.ones(len(at)), means, bases), 0.3)

    def refitted(self, x: Array, weights: Array, steps: int) -> "Mixture":
        """Steps of weighted EM. A component that few points inform stays nearly as it was."""
        mixture = self
        for _ in range(steps):
            claims = shares(mixture._log_terms(mixture.distances(x)), 0) * weights
            parts = zip(mixture.means, mixture.bases, claims, strict=True)
            means, bases = zip(*(_refit(*part, x, weights.mean()) for part in parts), strict=True)
            totals = claims.sum(1) + 1e-9 * weights.sum()
            mixture = Mixture(totals / totals.sum(), np.array(means), np.array(bases))
        return mixture


def _refit(
    mean: Array, basis: Array, claims: Array, x: Array, typical: float
) -> tuple[Array, Array]:
    """One component's new mean and basis, found in the coordinates that it now whitens."""
    claimed = claims > 1e-3 * min(typical, claims.max())
    if claims.sum() < 1e-3 * typical:
        return mean, basis
    weights = claims[claimed] / claims[claimed].sum()
    whitened = np.nan_to_num((x[claimed] - mean) @ inverse(basis).T).clip(-1e30, 1e30)
    count = min(1 / np.sum(weights**2), 10 * claims.sum() / typical)
    trust = count / (count + _PRIOR_COUNT)
    shift = trust * (weights @ whitened)
    whitened -= shift
    variances, axes = np.linalg.eigh((weights[:, None] * whitened).T @ whitened)
    # Eigenvalues that sampling noise alone could explain (Marchenko and Pastur) are made equal.
    noise = np.sqrt(len(mean) / count)
    level = np.median(variances) / (1 - noise**2 / 3) if noise < 0.7 else min(variances.mean(), 1)
    bulk = (variances > level * max(1 - noise, 0) ** 2 - 1e-9) & (
        variances < level * (1 + noise) ** 2
    )
    if bulk.any():
        variances[bulk] = variances[bulk].mean()
    variances = trust * np.maximum(variances, 1e-14 * variances.max()) + (1 - trust)
    return mean + basis @ shift, basis @ axes * np.sqrt(variances)
