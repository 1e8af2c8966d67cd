"""Bijectors for a density between limits, which may be infinite, huge or not yet known."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.nn import log_sigmoid, sigmoid

from jaxbf.model.bijectors.base import Centring, Elementwise
from jaxbf.model.distributions import extremes, is_endless
from jaxbf.model.families import log_density
from jaxbf.model.variates import Uniforms
from jaxbf.numerics.arrays import Array, is_traced, namespace

FAR = 1e3
"""Measuring from a limit that is further from 0 would round away the digits of small values."""
LOGIT_REACH = 2.4
"""A uniform's logit is this times sinh(x / this). Much less would give the prior two modes."""
VAST = 1e30
"""On the scale of a wider interval, the curvature of an ordinary posterior could overflow."""


def _either(condition: Array, first: Callable[[], Any], second: Callable[[], Any]) -> Any:
    """`where` on trees, which computes only one side if the condition is already known."""
    if not is_traced(condition) and np.all(condition) == np.any(condition):
        return first() if np.all(condition) else second()
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), first(), second())


def _sinh(x: Array, scale: Array) -> tuple[Array, Array]:
    """scale * sinh(x), and the log of its slope, which is -inf where it would overflow."""
    within = jnp.abs(x) < np.log(np.finfo(x.dtype).max)
    x = jnp.where(within, x, 0.0)
    return scale * jnp.sinh(x), jnp.where(within, jnp.log(scale) + jnp.log(jnp.cosh(x)), -np.inf)


class Interval(Elementwise):
    """A logistic map onto the interval, computed so that every value keeps its relative precision.

    Values are measured from the limit nearer to 0, or from 0 itself if it lies far from both. As
    one limit recedes the map tends to the exponential, and as both do, to the identity.
    """

    @cached_property
    def _ends(self) -> tuple[Array, Array]:
        """The limits, with a finite substitute for one that is infinite."""
        huge = np.sqrt(np.finfo(jnp.result_type(float)).max) / 1e4
        return tuple(namespace(end).clip(end * 1.0, -huge, huge) for end in extremes(self.prior))

    @cached_property
    def _endless(self) -> int:
        """How many of the two limits are known to be infinite."""
        return sum(map(is_endless, extremes(self.prior)))

    @property
    def _spans_zero(self) -> Array:
        low, high = self._ends
        near = [not is_traced(end) and np.all(end <= FAR) for end in (-low, high)]
        return False if any(near) else (low < -FAR) & (high > FAR)

    @cached_property
    def _anchor(self) -> tuple[Array, Array, Array]:
        """The limit nearer to 0, the direction from it to the other, and the distance."""
        (low, high), xp = self._ends, namespace(self._ends)
        rising = (
            is_endless(extremes(self.prior)[1]) if self._endless else xp.abs(low) <= xp.abs(high)
        )
        end, sign = _either(rising, lambda: (low, 1.0), lambda: (high, -1.0))
        return end, sign, xp.subtract(high, low)

    def _shift(self, width: Array) -> Array:
        """Keeps values of ordinary size at ordinary coordinates, however wide the interval."""
        xp = namespace(width)
        return xp.log(xp.maximum(width / (2 * FAR), 1))

    def _from_end(self, x: Array) -> tuple[Array, Array]:
        end, sign, width = self._anchor
        if self._endless:
            return end + sign * jnp.exp(sign * x), sign * x
        t = sign * x - self._shift(width)
        # An interval of no width holds a point, whose density is not needed.
        log_distance = jnp.log(jnp.where(width == 0, 1.0, width)) + log_sigmoid(t)
        distance = _either(width < VAST, lambda: width * sigmoid(t), lambda: jnp.exp(log_distance))
        return end + sign * distance, log_distance + log_sigmoid(-t)

    def _unconstrain_from_end(self, value: Array) -> Array:
        end, sign, width = self._anchor
        log_distance = jnp.log(sign * (value - end))
        if self._endless:
            return sign * log_distance
        low, high = self._ends
        log_rest = jnp.log(jnp.where(sign > 0, high - value, value - low))
        return sign * jnp.where(width == 0, 0.0, log_distance - log_rest + self._shift(width))

    @cached_property
    def _reaches(self) -> tuple[Array, Array, Array]:
        """How far the interval reaches below and above 0, and half their harmonic mean."""
        xp = namespace(self._ends)
        below, above = xp.maximum(-self._ends[0], FAR), xp.maximum(self._ends[1], FAR)
        return below, above, 1 / (1 / below + 1 / above)

    def _stretch(self, x: Array) -> tuple[Array, Array]:
        """The value if both limits were infinite, and the log of its slope."""
        return x, jnp.zeros_like(x)

    def _unstretch(self, free: Array) -> Array:
        return free

    def _from_zero(self, x: Array) -> tuple[Array, Array]:
        free, log_slope = self._stretch(x)
        if self._endless == 2:
            return free, log_slope
        below, above, unit = self._reaches
        up = free > 0
        decay = jnp.where(up, -free, free) / unit
        ahead, behind = unit / jnp.where(up, above, below), unit / jnp.where(up, below, above)
        divisor = ahead + behind * jnp.exp(decay)
        value = jnp.where(up, -unit, unit) * jnp.expm1(decay) / divisor
        return value, log_slope + decay - 2 * jnp.log(divisor)

    def _unconstrain_from_zero(self, value: Array) -> Array:
        if self._endless == 2:
            return self._unstretch(value)
        below, above, unit = self._reaches
        return self._unstretch(unit * (jnp.log1p(value / below) - jnp.log1p(-value / above)))

    def _map(self, x: Array) -> tuple[Array, Array]:
        """The values, and the log of their slopes."""
        spans = self._spans_zero

        def only(side: Array) -> Array:
            # The side that is not taken must not overflow, or its gradient would be NaN.
            return _either(side, lambda: x, lambda: jnp.zeros_like(x))

        return _either(
            spans,
            lambda: self._from_zero(only(spans)),
            lambda: self._from_end(only(namespace(spans).logical_not(spans))),
        )

    def terms(self, x: Array) -> tuple[Array, Array]:
        value, log_slope = self._map(x)
        return value, log_density(self.prior, value) + self._by_event(log_slope)

    def unconstrain(self, value: Array, centring: Centring | None = None) -> Array:
        return _either(
            self._spans_zero,
            lambda: self._unconstrain_from_zero(value),
            lambda: self._unconstrain_from_end(value),
        )


class Uniform(Interval):
    """Its mass fills the interval, so the coordinates are on the interval's own scale.

    A posterior that reaches a limit has an exponential tail in the logit, which no ellipsoid fits.
    The coordinates draw that tail in.
    """

    @cached_property
    def _ends(self) -> tuple[Array, Array]:
        return self.prior.low * 1.0, self.prior.high * 1.0

    def _shift(self, width: Array) -> Array:
        return _either(width < VAST, lambda: 0.0, lambda: Interval._shift(self, width))

    def _from_end(self, x: Array) -> tuple[Array, Array]:
        rising = jnp.exp(jnp.clip(x, -200, 200) / LOGIT_REACH) / 2
        falling = 0.25 / rising
        value, log_slope = super()._from_end(LOGIT_REACH * (rising - falling))
        return value, log_slope + jnp.log(rising + falling)

    def _unconstrain_from_end(self, value: Array) -> Array:
        return _drawn_in(super()._unconstrain_from_end(value))

    def _stretch(self, x: Array) -> tuple[Array, Array]:
        unit = self._reaches[2]
        return _either(unit < VAST, lambda: (unit * x, jnp.log(unit)), lambda: _sinh(x, 1.0))

    def _unstretch(self, free: Array) -> Array:
        unit = self._reaches[2]
        return _either(unit < VAST, lambda: free / unit, lambda: jnp.arcsinh(free))

    def terms(self, x: Array) -> tuple[Array, Array]:
        (value, log_slope), width = self._map(x), self._anchor[2]
        return value, log_slope - jnp.log(jnp.where(width == 0, 1.0, width))

    def _draw(self, uniforms: Uniforms) -> tuple[Array, Array]:
        u = uniforms.take(self.shape)
        (below, above, unit), (_, sign, width) = self._reaches, self._anchor
        logit = jnp.log(u) - jnp.log1p(-u)
        x = _either(
            self._spans_zero,
            lambda: self._unstretch(unit * (logit + jnp.log(above / below))),
            lambda: _drawn_in(logit + sign * self._shift(width)),
        )
        return x, self._ends[0] + width * u


def _drawn_in(logit: Array) -> Array:
    """Written out, since XLA's own arcsinh does not vectorise."""
    size = jnp.abs(logit) / LOGIT_REACH
    return LOGIT_REACH * jnp.sign(logit) * jnp.log(size + jnp.sqrt(1 + size**2))


class Truncated(Interval):
    """A symmetric location-scale family between limits, which may lie far in a tail."""

    BASES = (dist.Normal, dist.Cauchy, dist.StudentT, dist.Laplace, dist.Logistic, dist.SoftLaplace)

    @property
    def _heavy_tailed(self) -> bool:
        return isinstance(self.prior.base_dist, dist.Cauchy | dist.StudentT)

    def _stretch(self, x: Array) -> tuple[Array, Array]:
        """Power-law tails are drawn in, or no proposal would give weights of finite variance."""
        return _sinh(x, self.prior.base_dist.scale) if self._heavy_tailed else super()._stretch(x)

    def _unstretch(self, free: Array) -> Array:
        return jnp.arcsinh(free / self.prior.base_dist.scale) if self._heavy_tailed else free

    def _draw(self, uniforms: Uniforms) -> tuple[Array, Array]:
        base, (low, high), u = self.prior.base_dist, self._ends, uniforms.take(self.shape)
        xp = namespace(low, high, base)
        nearest = xp.clip(base.loc, low, high)
        depth = xp.abs(nearest - base.loc) / base.scale
        invertible = not isinstance(base, dist.StudentT) and (
            (depth < 4) & (high - low > 1e-3 * base.scale)
        )

        def by_quantile() -> tuple[Array, Array]:
            standard = type(base)(0.0, 1.0, validate_args=False)
            first, last = (standard.cdf((end - base.loc) / base.scale) for end in (low, high))
            chance = jnp.minimum(first + u * (last - first), 1 - np.finfo(u.dtype).epsneg)
            return base.loc + base.scale * standard.icdf(chance), jnp.zeros(self.shape)

        def by_weight() -> tuple[Array, Array]:
            """From a Cauchy distribution within the limits, as wide as what is left of the base."""
            steepness = 1 + depth if isinstance(base, dist.Normal) else 1.0
            unit = base.scale * (1 + depth if self._heavy_tailed else 1 / steepness)
            first, last = (jnp.arctan((end - nearest) / unit) for end in (low, high))
            z = jnp.tan(first + u * (last - first))
            value = jnp.clip(nearest + unit * z, low, high)
            log_slope = jnp.log(unit * (last - first) * (1 + z**2))
            return value, log_density(self.prior, value) + log_slope

        value, log_weights = _either(invertible, by_quantile, by_weight)
        uniforms.log_weight += jnp.sum(log_weights)
        value = jnp.clip(value, low, high)
        return self.unconstrain(value), value
