"""Points in the unit cube, computed from their index, so that none is ever stored.

Points have shape (dimension, count). Index i belongs to replicate i % REPLICATES, and the
replicates are independent, so their spread is an error bar.
"""

from functools import cache
from pathlib import Path
from typing import Any, Protocol

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbf.numerics.arrays import Array, barrier, namespace
from jaxbf.numerics.hashing import derive, mix

REPLICATES = 32


class Points(Protocol):
    """A sequence of points."""

    lanes: int

    def at(self, indices: Array, dtype: Any) -> Array:
        """The points with these indices."""

    def block(self, step: Array, dtype: Any) -> Array:
        """The points from step * lanes onwards, one per lane; much faster than `at`."""


@cache
def sobol_directions() -> np.ndarray:
    """The direction numbers of Joe and Kuo (2008), shaped (dimension, 32).

    They are SciPy's, stored here because `scipy.stats` takes 0.4 s to import.
    """
    return np.load(Path(__file__).with_name("sobol_directions.npy"))


def _reverse_bits(word: Array) -> Array:
    for shift, mask in ((1, 0x55555555), (2, 0x33333333), (4, 0x0F0F0F0F), (8, 0x00FF00FF)):
        word = (word >> shift) & np.uint32(mask) | (word & np.uint32(mask)) << shift
    return word >> 16 | word << 16


@cache
def _reversed_directions() -> Array:
    return _reverse_bits(sobol_directions())


def _to_unit(word: Array, dtype: Any) -> Array:
    """The midpoint of each word's cell, which is never 0 or 1."""
    if dtype == np.float32:
        return ((word >> 9).astype(dtype) + 0.5) * 2.0**-23
    return (word.astype(dtype) + 0.5) * 2.0**-32


class Random:
    """Independent uniform points."""

    def __init__(self, seed: Array, dimension: int, lanes: int) -> None:
        self.dimension, self.lanes = dimension, lanes
        streams = np.arange(dimension * REPLICATES, dtype=np.uint32).reshape(-1, REPLICATES)
        self._seeds = derive(seed, streams)
        # A GPU's table is too large to be a constant of the program.
        xp = np if lanes <= 2**16 else jnp
        self._codes = self._code(xp.arange(lanes // REPLICATES, dtype=np.uint32))

    def _code(self, position: Array) -> Array:
        """A map of positions within a replicate that is linear over XOR."""
        return position

    def _scramble(self, code: Array, seeds: Array) -> Array:
        return mix(mix(code ^ seeds) + (seeds >> 7 | seeds << 25))

    def at(self, indices: Array, dtype: Any) -> Array:
        code = self._code((indices // REPLICATES).astype(np.uint32))
        return _to_unit(self._scramble(code, self._seeds[:, indices % REPLICATES]), dtype)

    def block(self, step: Array, dtype: Any) -> Array:
        step = namespace(step).asarray(step, np.uint32)[None]
        head = self._code(step * (self.lanes // REPLICATES))
        words = self._scramble((self._codes ^ head)[..., None], self._seeds[:, None, :])
        return barrier(_to_unit(words, dtype)).reshape(self.dimension, self.lanes)


class Sobol(Random):
    """Sobol' points under a hashed form of Owen's scrambling (Burley 2020)."""

    def _code(self, position: Array) -> Array:
        bits = (position[:, None] >> np.arange(32, dtype=np.uint32)) & 1
        terms = _reversed_directions()[: self.dimension, None, :] * bits
        if isinstance(terms, np.ndarray):
            return np.bitwise_xor.reduce(terms, -1)
        return lax.reduce_xor(terms, (2,))

    def _scramble(self, code: Array, seeds: Array) -> Array:
        # Each step lets a bit depend only on those below it: the leading digits, once reversed.
        code ^= code * np.uint32(0x3D20ADEA)
        code = (code + seeds) * (seeds >> 16 | 1)
        code ^= code * np.uint32(0x05526C56)
        code ^= code * np.uint32(0x53A22864)
        return _reverse_bits(code)


def evenly_spread(seed: Array, dimension: int, lanes: int) -> Points:
    """Sobol' points, or random ones in more dimensions than Sobol' points would help in."""
    return (Sobol if dimension <= len(sobol_directions()) else Random)(seed, dimension, lanes)


def uniforms(seed: Array, rows: int, count: int) -> Array:
    """Independent uniform numbers, shaped (rows, count)."""
    lanes = -(-count // REPLICATES) * REPLICATES
    return Random(seed, rows, lanes).block(0, jnp.result_type(float))[:, :count]


class Lattice:
    """A rectangular grid: along each axis, `cells` points from `first` in steps of `spacing`."""

    def __init__(self, cells: Array, first: Array, spacing: Array, lanes: int) -> None:
        self.cells, self.first, self.spacing, self.lanes = cells, first, spacing, lanes
        self._lane_digits = self._digits(jnp.arange(lanes))

    def _digits(self, indices: Array) -> list[Array]:
        digits: list[Array] = []
        for cells in self.cells:
            digits.append(lax.rem(indices, cells))
            indices = lax.div(indices, cells)
        return digits

    def _positions(self, digits: list[Array], dtype: Any) -> Array:
        first, spacing = (each.astype(dtype)[:, None] for each in (self.first, self.spacing))
        return first + spacing * jnp.stack([digit.astype(dtype) for digit in digits])

    def at(self, indices: Array, dtype: Any) -> Array:
        return self._positions(self._digits(indices), dtype)

    def block(self, step: Array, dtype: Any) -> Array:
        # Adding digits with a carry vectorises; dividing each lane's index does not.
        head = self._digits(jnp.asarray(step, int) * self.lanes)
        digits: list[Array] = []
        carry: Array = np.False_
        for start, offset, cells in zip(head, self._lane_digits, self.cells, strict=True):
            digit = start + offset + carry
            carry = digit >= cells
            digits.append(jnp.where(carry, digit - cells, digit))
        return self._positions(digits, dtype)
