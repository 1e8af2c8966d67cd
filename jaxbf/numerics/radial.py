"""A heavy-tailed, spherical distribution: a core, and a wide shell that keeps weights bounded.

Each stretches a standard normal draw z along its radius, from s = |z|² to S = c ν (exp(s/ν) - 1).
In two dimensions that is Student's t with ν degrees of freedom, and in any number it has the same
power-law tail. Unlike Student's t it needs no chi-squared draw, so it is a smooth image of Sobol'
points.
"""

import math

import numpy as np

from jaxbf.numerics import special
from jaxbf.numerics.arrays import Array, barrier, namespace
from jaxbf.numerics.linear import column_sums

DEFENSIVE_SHARE = 1 / 8


def _shells(dimension: int) -> tuple[tuple[float, float], ...]:
    """(ν, c ν) for the core and for the defensive shell."""
    shapes = (
        (dimension + 8, 1 + 0.3 / dimension),
        (1 + math.sqrt(2 * dimension), 1.3 + 6 / dimension),
    )
    # A typical draw, with s equal to the dimension, is widened by the given factor.
    return tuple((nu, widen * dimension / math.expm1(dimension / nu)) for nu, widen in shapes)


def stretch(z: Array, wide: Array) -> tuple[Array, Array]:
    """Draws and their squared radii, from normal ones shaped (dimension, count)."""
    xp, ((core_nu, core_scale), (wide_nu, wide_scale)) = namespace(z), _shells(len(z))
    s = xp.maximum(column_sums(z**2), 1e-20)
    growth = xp.expm1(s * xp.where(wide, 1 / wide_nu, 1 / core_nu))
    radius_squared = barrier(xp.where(wide, wide_scale, core_scale) * growth)
    return barrier(z * barrier(xp.sqrt(radius_squared / s))), radius_squared


def log_density(radius_squared: Array, dimension: int) -> Array:
    """Of the core and the shell together."""
    return special.log_add(*barrier(log_shells(radius_squared, dimension)))


def log_normal(radius_squared: Array, dimension: int) -> Array:
    """The standard normal density, for comparison."""
    return -(radius_squared + dimension * math.log(2 * math.pi)) / 2


def log_shells(radius_squared: Array, dimension: int) -> Array:
    """The core's and the shell's parts of the density, on a new leading axis."""
    radius_squared = namespace(radius_squared).maximum(radius_squared, 1e-20)
    nu, scale = np.reshape(np.transpose(_shells(dimension)), (2, 2, *[1] * radius_squared.ndim))
    share = np.reshape([1 - DEFENSIVE_SHARE, DEFENSIVE_SHARE], nu.shape)
    constant = np.log(share * nu / scale) - dimension / 2 * math.log(2 * math.pi)
    nu, rate, constant = (each.astype(radius_squared.dtype) for each in (nu, 1 / scale, constant))
    s = barrier(nu * special.log1p(radius_squared * rate))
    shells = constant - s * (0.5 + 1 / nu)
    if dimension != 2:
        shells += (dimension / 2 - 1) * special.log(s / radius_squared)
    return shells
