"""Elementary functions that vectorise on a CPU, where XLA's own may call libm per element."""

import math
from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import lax

from jaxbf.numerics.arrays import Array, namespace

_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_ATANH_SERIES = [2 / (2 * power + 1) for power in range(10)]
_FARTHEST_TAIL = 2.0**-36


def _polynomial(coefficients: Sequence[Array], x: Array) -> Array:
    """By Estrin's scheme, whose products do not all wait on each other as Horner's do."""
    if len(coefficients) == 1:
        return coefficients[0]
    pairs = zip(coefficients[::2], coefficients[1::2], strict=False)
    odd_one = coefficients[len(coefficients) // 2 * 2 :]
    return _polynomial([*(low + high * x for low, high in pairs), *odd_one], x * x)


def _has_fast_log(x: Array) -> bool:
    return x.dtype != np.float64 or jax.default_backend() != "cpu"


def _log_series(x: Array, x_minus_one: Array | None = None) -> Array:
    """With x = m 2^e and m near 1, log x = e log 2 + 2 atanh((m - 1) / (m + 1))."""
    bits = lax.bitcast_convert_type(x, jnp.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    excess = lax.bitcast_convert_type(bits - (exponent << 52), jnp.float64) - 1
    if x_minus_one is not None:
        excess = jnp.where(exponent == 0, x_minus_one, excess)
    ratio = excess / (2 + excess)
    value = exponent.astype(jnp.int32) * np.log(2) + ratio * _polynomial(_ATANH_SERIES, ratio**2)
    special = jnp.where(x == 0, -np.inf, jnp.where(x > 0, x, np.nan))
    return jnp.where((x > 0) & (x < np.inf), value, special)


def _with_slope(slope: Callable[[Array], Array]) -> Callable[[Callable], Callable]:
    """Give a function this derivative. Bit tricks have none of their own."""

    def decorate(function: Callable) -> Callable:
        differentiable = jax.custom_jvp(function)
        differentiable.defjvps(lambda change, _, x: change * slope(x))
        return jax.jit(differentiable)

    return decorate


@_with_slope(jnp.sign)
def absolute(x: Array) -> Array:
    """Flat at 0, where JAX's slopes up. That keeps a softplus built on it smooth."""
    return lax.abs(x)


def _or_numpy(function: Callable) -> Callable:
    """On the host, NumPy's function of the same name stands in."""
    host = np.errstate(all="ignore")(getattr(np, function.__name__))
    return wraps(function)(
        lambda x: host(x) if isinstance(x, np.ndarray | np.generic) else function(x)
    )


@_or_numpy
@_with_slope(lambda x: 1 / x)
def log(x: Array) -> Array:
    """The natural logarithm, to within a few units in the last place."""
    return jnp.log(x) if _has_fast_log(x) else _log_series(x)


@_or_numpy
@_with_slope(lambda x: 1 / (1 + x))
def log1p(x: Array) -> Array:
    """log(1 + x), accurate for small x."""
    return jnp.log1p(x) if _has_fast_log(x) else _log_series(1 + x, x)


@cache
def _quantile_fit(degree: int) -> tuple[list[float], float, float]:
    """Interpolate ndtri(u) / (2u - 1), which is smooth in sqrt(1 - log(4u(1 - u)))."""
    top = math.sqrt(1 - math.log(4 * _FARTHEST_TAIL))
    middle, half_width = (top + 1) / 2, (top - 1) / 2

    def ratio(position: Any) -> Any:
        log_product = 1 - (middle + half_width * position) ** 2
        centred = np.sqrt(-np.expm1(log_product))
        return -scipy.special.ndtri(np.exp(log_product) / (2 + 2 * centred)) / centred

    series = np.polynomial.chebyshev.chebinterpolate(ratio, degree)
    return np.polynomial.chebyshev.cheb2poly(series).tolist(), middle, half_width


def normal_quantile(u: Array, log: Callable[[Array], Array] = log) -> Array:
    """The standard normal quantile, to 1e-9, for u at least 2^-36 from 0 and 1.

    One branch-free polynomial covers the centre and the tails. Code that goes through the
    compiler passes `jnp.log`, for it to replace.
    """
    if type(u) is np.ndarray:
        return scipy.special.ndtri(u)
    coefficients, middle, half_width = _quantile_fit(28)
    position = (jnp.sqrt(1 - log(4 * u * (1 - u))) - middle) * (1 / half_width)
    return (2 * u - 1) * _polynomial(coefficients, position)


def log_add(a: Array, b: Array) -> Array:
    """log(exp(a) + exp(b))."""
    xp = namespace(a, b)
    return xp.maximum(a, b) + log(1 + xp.exp(-xp.abs(a - b)))
