"""Bijectors for sorted draws: the middle one, and the logs of the gaps between neighbours."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution

from jaxbf.model.bijectors.base import Bijector, Centring
from jaxbf.model.bijectors.location_scale import LocationScale
from jaxbf.model.variates import Uniforms
from jaxbf.numerics.arrays import Array

MAX_SHORT = 16
"""The longest vector that is summed and sorted without a loop."""


class OrderStatistics(Bijector):
    """The gaps are between positions, which are the elements' own unconstrained coordinates.

    They are counted from the middle element, since data usually say least about the outermost.
    Each other coordinate is the log of that element's gap to its neighbour on the inner side.
    """

    def __init__(self, prior: Distribution, element: Bijector, rises: bool) -> None:
        """`rises` says that the elements' values are known to rise with their coordinates."""
        super().__init__(prior, element.value_shape)
        self.element, self._rises = element, rises
        self._length = self.value_shape[-1]
        self._middle = self._length // 2
        self._is_middle = np.arange(self._length) == self._middle

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value_shape

    def standardised(self, x: Array, centring: Centring | None) -> tuple[Array, Array]:
        """The middle position beside the log gaps, and the log of that position's slope."""
        return x, 0.0

    def coordinates(self, steps: Array, centring: Centring | None) -> Array:
        """The inverse of `standardised`."""
        return steps

    def _at(self, positions: Array) -> tuple[Array, Array]:
        """The values, and the log density that the positions would have if they were unsorted."""
        value, log_prior = self.element._constrain(positions)
        return value if self._rises else _sort(value), log_prior

    def _positions_of(self, x: Array) -> Array:
        """From the elements' coordinates."""
        return x

    def _constrain(self, x: Array, centring: Centring | None = None) -> tuple[Array, Array]:
        steps, log_slope = self.standardised(x, centring)
        log_gaps = jnp.where(self._is_middle, 0.0, x)
        gaps = jnp.exp(log_gaps)
        value, log_prior = self._at(_outwards(steps[..., self._middle], gaps, self._middle))
        log_orders = math.prod(self.shape[:-1]) * math.lgamma(self._length + 1)
        log_prior += jnp.sum(log_gaps) + log_slope + log_orders
        return value, jnp.where(jnp.sum(gaps) == np.inf, -np.inf, log_prior)

    def _from_positions(self, positions: Array, centring: Centring | None) -> Array:
        log_gaps, middle = jnp.log(jnp.diff(positions)), self._middle
        parts = log_gaps[..., :middle], positions[..., middle, None], log_gaps[..., middle:]
        return self.coordinates(jnp.concatenate(parts, -1), centring)

    def unconstrain(self, value: Array, centring: Centring | None = None) -> Array:
        positions = self._positions_of(self.element.unconstrain(value))
        return self._from_positions(positions if self._rises else _sort(positions), centring)

    def _draw(self, uniforms: Uniforms) -> tuple[Array, Array]:
        x, value = self.element._draw(uniforms)
        return self._from_positions(_sort(self._positions_of(x)), None), _sort(value)


class LocationScaleOrderStatistics(OrderStatistics):
    """The positions are z = (value - loc) / scale, and the middle one follows the centring.

    The log gaps need no centring, as the log of the scale only shifts them.
    """

    element: LocationScale

    def standardised(self, x: Array, centring: Centring | None) -> tuple[Array, Array]:
        z, slope = self.element.standardised(jnp.where(self._is_middle, x, 0.0), centring)
        log_slope = 0.0 if slope is None else jnp.sum(jnp.log(slope[..., self._middle]))
        # The slope overflows only with z, whose density is then zero.
        return jnp.where(self._is_middle, z, x), jnp.where(log_slope == np.inf, -np.inf, log_slope)

    def coordinates(self, steps: Array, centring: Centring | None) -> Array:
        return jnp.where(self._is_middle, self.element.coordinates(steps, centring), steps)

    def _at(self, positions: Array) -> tuple[Array, Array]:
        return self.element._value(positions), jnp.sum(self.element.standard.log_prob(positions))

    def _positions_of(self, x: Array) -> Array:
        return self.element.standardised(x, None)[0]

    def recentre(self, x: Array, curvature: Array, centring: Centring) -> Centring:
        """The middle position moves all k elements, so the prior holds it k times as firmly."""
        better = self.element.recentre(x, curvature / self._length, centring)
        return Centring(*(jnp.where(self._is_middle, each, 0) for each in better))


def _outwards(start: Array, gaps: Array, middle: int) -> Array:
    """Positions on both sides of the middle one, added in turn so that rounding swaps none."""
    if gaps.shape[-1] > MAX_SHORT:
        below = _running_sums(start, -gaps[..., :middle], reverse=True)
        above = _running_sums(start, gaps[..., middle + 1 :], reverse=False)
        return jnp.concatenate([below, start[..., None], above], -1)
    positions = [start]
    for index in reversed(range(middle)):
        positions.insert(0, positions[0] - gaps[..., index])
    for index in range(middle + 1, gaps.shape[-1]):
        positions.append(positions[-1] + gaps[..., index])
    return jnp.stack(positions, -1)


def _running_sums(start: Array, steps: Array, reverse: bool) -> Array:
    def add(total: Array, step: Array) -> tuple[Array, Array]:
        return total + step, total + step

    _, sums = jax.lax.scan(add, start, jnp.moveaxis(steps, -1, 0), reverse=reverse)
    return jnp.moveaxis(sums, 0, -1)


def _sort(values: Array) -> Array:
    """Along the last axis. Counting ranks vectorises over draws, which XLA's sort does not."""
    if values.shape[-1] > MAX_SHORT:
        return jnp.sort(values)
    index, own, other = np.arange(values.shape[-1]), values[..., None], values[..., None, :]
    ranks = jnp.where(index < index[:, None], other <= own, other < own).sum(-1)
    return jnp.where(ranks[..., None, :] == index[:, None], other, 0.0).sum(-1)
