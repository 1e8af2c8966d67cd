"""What Markov chains are worth. Values are shaped (chains, draws, ...).

The formulas are those of Vehtari et al. (2021).
"""

import numpy as np

from jaxbf.numerics.arrays import Array

MAX_BLOCKS = 256


def split(values: Array) -> Array:
    """Each chain's halves as chains of their own, so that a drift shows as disagreement."""
    half = values.shape[1] // 2
    return values[:, : 2 * half].reshape(2 * len(values), half, *values.shape[2:])


def thinned(values: Array, most: float) -> Array:
    """About that many draws in all, evenly spaced, and never fewer than 8 to a chain."""
    stride = int(np.ceil(len(values) * values.shape[1] / most))
    return values[:, :: max(1, min(stride, values.shape[1] // 8))]


def _variances(values: Array) -> tuple[Array, Array]:
    """Within the chains, and of the distribution that they sample between them."""
    within = values.var(1, ddof=1).mean(0)
    return within, within * (1 - 1 / values.shape[1]) + values.mean(1).var(0, ddof=1)


def r_hat(values: Array) -> Array:
    """Split R-hat: 1 if the chains agree or nothing varies, and larger if they disagree."""
    within, overall = _variances(split(values))
    return np.sqrt((overall + 1e-30) / (within + 1e-30))


def variance_of_mean(values: Array) -> Array:
    """By Geyer's initial monotone sequence, and never less than for independent draws."""
    chains = split(values)
    count, length = chains.shape[:2]
    # Block means have the same mean, and make the cost linear in the number of draws.
    size = -(-length // MAX_BLOCKS)
    length //= size
    blocks = chains[:, : length * size].reshape(count, length, size, *values.shape[2:]).mean(2)
    within, overall = _variances(blocks)
    spectrum = np.fft.rfft(blocks - blocks.mean(1, keepdims=True), 2 * length, 1)
    power = (spectrum.real**2 + spectrum.imag**2).mean(0)
    covariances = np.fft.irfft(power, axis=0)[: length // 2 * 2] / (length - 1) + overall - within
    pairs = np.minimum.accumulate(covariances[::2] + covariances[1::2]).clip(0)
    variance = (2 * pairs.sum(0) - overall) / (count * length)
    return np.maximum(variance, values.var((0, 1)) / (len(values) * values.shape[1]))


def effective_size(values: Array) -> Array:
    """How many independent draws would give as precise a mean."""
    tiny = 1e-30 / (len(values) * values.shape[1])
    return (values.var((0, 1)) + 1e-30) / (variance_of_mean(values) + tiny)
