"""The fast logarithms, with derivatives, for integrands whose peaks are found from their slopes."""

import jax

from jaxbf.numerics import special

log = jax.custom_jvp(special.log)
log.defjvps(lambda change, _, x: change / x)

log1p = jax.custom_jvp(special.log1p)
log1p.defjvps(lambda change, _, x: change / (1 + x))
