"""One-dimensional integrals of positive functions, in log space and element by element.

The rule is the trapezoid rule after a sinh map, which converges geometrically for smooth
integrands (Trefethen and Weideman 2014, SIAM Review 56). Its step is halved until two steps
agree. An integrand takes one node for each element, so the elements lie on the fastest axis.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from jaxbf.numerics.arrays import Array
from jaxbf.numerics.differentiable import log

LogIntegrand: TypeAlias = Callable[[Array], Array]

TOLERANCE = 1e-6
"""The error allowed in the log of a result. Each integral aims at a quarter of it."""
COARSEST_NODES = 18
MAX_HALVINGS = 10
WIDEST_GAP = 3.0
"""Rules that agree prove nothing while a broad, far peak could hide between their nodes."""
TAIL = 22.0
"""A tail that has fallen this far in the log holds a negligible share."""
ROUNDING = 2.0**-50
"""The relative error of a term computed in a few floating-point steps."""


class Integral(NamedTuple):
    """The log of a positive number, and an estimate of the error in that log."""

    log_value: Array
    error: Array

    @classmethod
    def exactly(cls, log_value: Array) -> "Integral":
        """A closed form."""
        return cls(log_value, jnp.zeros_like(log_value))

    def times(self, log_factor: Array) -> "Integral":
        """This number times a closed form."""
        return Integral(self.log_value + log_factor, self.error + ROUNDING * jnp.abs(log_factor))

    def over(self, other: "Integral") -> "Integral":
        """This number divided by another."""
        return Integral(self.log_value - other.log_value, self.error + other.error)

    def where(self, condition: Array, other: "Integral") -> "Integral":
        """This number where the condition holds, and the other elsewhere."""
        return jax.tree.map(lambda mine, its: jnp.where(condition, mine, its), self, other)


class Window(NamedTuple):
    """A range outside which an integrand is negligible."""

    low: Array
    high: Array
    peak_above: Array = -jnp.inf
    """Where there can be two peaks, a point between them. The lower one must be broad."""


def log_integral(
    log_f: LogIntegrand, window: Window, guide: LogIntegrand | None = None
) -> Integral:
    """The integral of exp(log_f), with nodes crowded around its peak, or that of a `guide`."""
    low, high, peak_above = window
    guide = guide or log_f
    peak = find_peak(guide, jnp.clip(peak_above, low, high), high, steps=12)
    curvature = -_slope(_slope(guide))(peak)
    width = 2.5 * lax.rsqrt(jnp.maximum(curvature, 0) + 0.75)
    return _halve_until_settled(log_f, low, high, peak, width)


def log_integral_between(log_f: LogIntegrand, edges: Sequence[Array], finest: Array) -> Integral:
    """The integral of exp(log_f) over sorted `edges`, among which are all its peaks.

    A logistic map of each piece crowds nodes towards both its ends, so peaks of very different
    widths, down to `finest`, and a cut through the mass are all resolved.
    """
    points = jnp.stack(jnp.broadcast_arrays(*edges, finest)[:-1])
    starts, ends = points[:-1], points[1:]
    lengths = ends - starts
    log_lengths = jnp.log(lengths)

    def mapped(y: Array) -> Array:
        odds = jnp.exp(-jnp.abs(y))
        inset = lengths * (odds / (1 + odds))
        pieces = log_f(jnp.where(y < 0, starts + inset, ends - inset)) + log_lengths
        return jax.nn.logsumexp(pieces, axis=0) - jnp.abs(y) - 2 * log(1 + odds)

    depth = jnp.log1p(lengths.max(0) / finest)
    return _halve_until_settled(mapped, -depth - TAIL, depth + TAIL, 0.0, 1 + depth / 2)


def find_peak(log_f: LogIntegrand, start: Array, end: Array, steps: int = 64) -> Array:
    """By bisection, a local maximum between two points, which may be one of them."""
    slope = _slope(log_f)

    def bisect(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        x, step = state
        return x + jnp.where(slope(x) > 0, step, -step), step / 2

    middle = (start + end) / 2
    middle, step, _ = jnp.broadcast_arrays(middle, jnp.abs(end - start) / 4, slope(middle))
    return lax.fori_loop(0, steps, bisect, (middle, step))[0]


def _slope(f: LogIntegrand) -> LogIntegrand:
    return lambda x: jax.jvp(f, (x,), (jnp.ones_like(x),))[1]


class _Sum(NamedTuple):
    """A running sum, exp(peak) * total, that cannot overflow."""

    peak: Array
    total: Array

    def add(self, log_term: Array, factor: Array) -> "_Sum":
        ratio = jnp.exp(-jnp.abs(log_term - self.peak))
        larger = log_term > self.peak
        total = jnp.where(larger, self.total * ratio + factor, self.total + ratio * factor)
        return _Sum(jnp.where(larger, log_term, self.peak), total)


class _Refinement(NamedTuple):
    halvings: Array
    running: _Sum
    change: Array
    best: Integral


def _halve_until_settled(
    log_f: LogIntegrand, low: Array, high: Array, center: Array, width: Array
) -> Integral:
    """The trapezoid rule in t, where x = center + width sinh(t)."""
    start = _arcsinh((low - center) / width)
    step = (_arcsinh((high - center) / width) - start) / COARSEST_NODES
    growth = jnp.exp(step)
    widest_gap = step * (width + jnp.maximum(center - low, high - center))

    def add_grid(running: _Sum, offset: Array) -> _Sum:
        def add_node(_: int, state: tuple[_Sum, Array]) -> tuple[_Sum, Array]:
            running, exp_t = state
            x = center + width / 2 * (exp_t - 1 / exp_t)
            return running.add(log_f(x), exp_t + 1 / exp_t), exp_t * growth

        first = jnp.exp(start + offset * step)
        return lax.fori_loop(0, COARSEST_NODES, add_node, (running, first))[0]

    def unsettled(best: Integral) -> Array:
        # A NaN counts as settled, so an invalid element does not hold up the others.
        return best.error > TOLERANCE / 4 + 1e-13 * jnp.abs(best.log_value)

    def halve(state: _Refinement) -> _Refinement:
        grids = 2**state.halvings
        new = (grids + 1) // 2
        running = lax.fori_loop(
            0, new, lambda k, sums: add_grid(sums, (2 * k + 1) / grids % 1), state.running
        )
        value = running.peak + log(running.total * step * width / (2 * grids))
        change = jnp.where(state.halvings > 0, jnp.abs(value - state.best.log_value), 1.0)
        # Two steps can agree by chance. The change before, squared, predicts this one.
        error = jnp.maximum(change, state.change**2)
        error = jnp.where(widest_gap > WIDEST_GAP * grids, jnp.maximum(error, TOLERANCE), error)
        error = jnp.where(jnp.isfinite(value), error, jnp.nan)
        # Settled elements keep their values, which so do not depend on their neighbours.
        best = Integral(value, error).where(unsettled(state.best), state.best)
        return _Refinement(state.halvings + 1, running, change, best)

    zero = jnp.zeros_like(step)
    empty = _Sum(zero + jnp.finfo(zero.dtype).min, zero)
    return lax.while_loop(
        lambda state: (state.halvings <= MAX_HALVINGS) & unsettled(state.best).any(),
        halve,
        _Refinement(jnp.array(0), empty, zero + 1, Integral(zero, zero + 1)),
    ).best


def _arcsinh(x: Array) -> Array:
    """Cheaper than JAX's, and accurate enough to place the ends of a grid."""
    return jnp.sign(x) * log(jnp.abs(x) + jnp.sqrt(1 + x * x))
