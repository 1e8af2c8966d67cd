"""Whether given draws are from the posterior: and whether their chains have mixed."""

from typing import NamedTuple

import numpy as np

from jaxbf.numerics import chains
from jaxbf.numerics.arrays import Array

CHECKED_DRAWS = 8192
"""Enough to see a shift of a tenth of a standard deviation."""


def _features(values: Array, like: Array) -> Array:
    """Bounded measures of each column's location and spread, which heavy tails cannot upset."""
    low, middle, high = np.quantile(like[:: len(like) // 256 + 1], [0.16, 0.5, 0.84], axis=0)
    # Each feature's draws lie together in memory, which makes sums over them several times faster.
    features = np.moveaxis(np.empty((2 * len(middle), *values.shape[:-1]), np.float32), 0, -1)
    location, spread = np.split(features, 2, -1)
    with np.errstate(over="ignore"):
        location[:] = (values - middle) / (high - low + 1e-9 * abs(middle) + 1e-30)
    np.abs(np.tanh(location, location), spread)
    return features


class Mixing(NamedTuple):
    r_hat: float
    """The worst among the coordinates."""
    effective_draws: float
    """The median among the coordinates."""

    @staticmethod
    def of(x: Array) -> "Mixing":
        """For chains shaped (chains, draws, dimension)."""
        kept = chains.thinned(x, CHECKED_DRAWS)
        # One chain may be several, end to end.
        features = _features(chains.split(kept) if len(x) == 1 else kept, _rows(kept))
        sizes = chains.effective_size(features[..., : x.shape[-1]])
        sizes *= (np.ptp(kept, (0, 1)) > 0) / kept[..., 0].size
        # If the draws that were kept are independent, those between them may well be too.
        count = x[..., 0].size if np.median(sizes) > 0.8 else kept[..., 0].size
        return Mixing(float(chains.r_hat(features).max()), float(np.median(sizes)) * count)


def _rows(values: Array) -> Array:
    return values.reshape(-1, values.shape[-1])


def discrepancy(given: Array, given_terms: Array, proposed: Array, proposed_terms: Array) -> float:
    """The largest gap, in standard errors, between two estimates of the same moments.

    Weighted by their bridge terms, posterior draws and proposed draws follow one distribution,
    whatever the proposal is. Draws of anything other than the posterior do not.
    """
    first, second = (_features(each, _rows(given)) for each in (given, proposed))
    second = np.nan_to_num(second, copy=False)
    given_terms, proposed_terms = (
        (each / each.mean()).astype(first.dtype) for each in (given_terms, proposed_terms)
    )
    given_mean = given_terms.ravel() @ _rows(first) / given_terms.size
    proposed_mean = proposed_terms @ second / len(second)
    variance = chains.variance_of_mean(given_terms[..., None] * (first - given_mean))
    variance += proposed_terms**2 @ (second - proposed_mean) ** 2 / len(second) ** 2
    # A gap this small in a bounded feature is rounding, as where the density is flat.
    return float(np.max(abs(given_mean - proposed_mean) / np.sqrt(variance + 1e-8)))
