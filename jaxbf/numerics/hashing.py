"""Counter-based randomness: a random stream is a 32-bit seed, and is split by hashing."""

import zlib

import numpy as np

from jaxbf.numerics.arrays import Array, namespace


def mix(word: Array) -> Array:
    """A bijection of 32-bit words in which every bit affects every other (Wellons' constants)."""
    word = (word ^ (word >> 16)) * np.uint32(0x21F0AAAD)
    word = (word ^ (word >> 15)) * np.uint32(0x735A2D97)
    return word ^ (word >> 15)


def derive(seed: Array, *labels: Array | str) -> Array:
    """An independent seed for each value of the labels. Numbers broadcast; a word names a use."""
    xp = namespace(seed, labels)
    with np.errstate(over="ignore"):
        for label in labels:
            label = np.uint32(zlib.crc32(label.encode())) if isinstance(label, str) else label
            salt = mix(xp.asarray(label).astype(np.uint32) + np.uint32(0x9E3779B9))
            seed = mix(mix(xp.asarray(seed, np.uint32)) + salt)
    return seed
