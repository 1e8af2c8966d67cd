"""Checksums of data, so that models are compared only on the same observations."""

import warnings
from typing import NamedTuple

import numpy as np

from jaxbf.numerics.arrays import Array, is_traced
from jaxbf.numerics.hashing import mix
from jaxbf.results.result import user_stack_level
from jaxbf.results.status import UnreliableWarning


def fingerprint(value: Array, kept: Array | None = None) -> Array:
    """A checksum for each data set of the values that count, in order, whatever their type.

    Values are rounded to float32 first, so that a narrower copy of the same data matches.
    """
    with np.errstate(over="ignore"):
        bits = (value.reshape(len(value), -1).astype(np.float32) + 0).view(np.uint32)
    if kept is None or kept.all():
        positions = np.arange(1, bits.shape[1] + 1, dtype=np.uint32)
        return mix(bits + mix(positions)).sum(1, dtype=np.uint32)
    kept = kept.reshape(len(kept), -1)
    return (mix(bits + mix(kept.cumsum(1, dtype=np.uint32))) * kept).sum(1, dtype=np.uint32)


def checksum(value: Array) -> int:
    """The fingerprint of one array."""
    return int(fingerprint(np.asarray(value)[None])[0])


class Observations(NamedTuple):
    """What a model was fitted to. `observed` is None if the model does not name its entries."""

    name: str | None
    observed: tuple[str, ...] | None
    fingerprints: dict[str, Array]


def require_same_observations(first: Observations, second: Observations) -> None:
    """Refuse different observations; where they are unnamed, warn if shared entries differ."""
    if not (first.fingerprints and second.fingerprints) or is_traced(first[2], second[2]):
        return
    names = f"{first.name or 'one model'} and {second.name or 'the other'}"
    if first.observed is not None and second.observed is not None:
        # The same values may go by different names.
        with np.errstate(over="ignore"):
            checksums = [sum(each.fingerprints.values()) for each in (first, second)]
        if np.any(checksums[0] != checksums[1]):
            raise ValueError(
                f"The observations differ: {names} explain different values, in "
                f"{list(first.observed)} and {list(second.observed)}. A Bayes factor compares "
                "models of the same observations, so give both the same rows and masks."
            )
        return
    for entry in first.fingerprints.keys() & second.fingerprints.keys():
        if np.any(first.fingerprints[entry] != second.fingerprints[entry]):
            warnings.warn(
                f"The data differ: {names} were fitted to different values of {entry!r}. Unless "
                "that is a covariate, comparing them is meaningless. Name the observations with "
                "Model(observed=...) to settle it.",
                UnreliableWarning,
                stacklevel=user_stack_level(),
            )
            return
