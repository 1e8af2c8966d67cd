"""How heavy the tail of a set of weights is."""

import numpy as np

from jaxbf.numerics import special
from jaxbf.numerics.arrays import Array, namespace, shares

_CANDIDATES = 1 - np.sqrt(12 / (np.arange(12) + 0.5))


def pareto_k(tail: Array) -> Array:
    """The shape of a generalised Pareto fit to the largest weights, given in falling order.

    This is the estimator of Zhang and Stephens (2009). The variance of the weights is finite
    for k < 1/2, and their mean for k < 1. Where the weights tie there is no tail, and k is -inf.
    """
    xp = namespace(tail)
    excess = tail[..., :-1] - tail[..., -1:]
    count = excess.shape[-1]
    quartile = excess[..., count * 3 // 4, None]
    with np.errstate(all="ignore"):
        thetas = 1 / excess[..., :1] + _CANDIDATES / (3 * quartile)
        shapes = special.log1p(-thetas[..., None] * excess[..., None, :]).mean(-1)
        profile = count * (xp.log(-thetas / shapes) - shapes - 1)
        theta = (shares(profile) * thetas).sum(-1, keepdims=True)
        k = xp.log1p(-theta * excess).mean(-1)
    return xp.where(xp.isnan(k), -np.inf, k)
