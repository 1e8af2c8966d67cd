"""Fast logarithms and a quotient for integrands, whose peaks are found from their derivatives."""

import jax

from jaxbf.numerics import special
from jaxbf.numerics.arrays import Array


@jax.custom_jvp
def divide(a: Array, b: Array) -> Array:
    """a / b. JAX's own derivative squares b, which overflows from 1e154."""
    return a / b


divide.defjvps(
    lambda change, _, a, b: divide(change, b),
    lambda change, quotient, a, b: -quotient * divide(change, b),
)

log = jax.custom_jvp(special.log)
log.defjvps(lambda change, _, x: divide(change, x))

log1p = jax.custom_jvp(special.log1p)
log1p.defjvps(lambda change, _, x: divide(change, 1 + x))
