"""The prior of a phase or an angle, and which other priors lie on a circle."""

import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution, constraints

from jaxbf.model.distributions import MIXTURES, components, element_support, is_family, unwrap
from jaxbf.numerics.arrays import Array, is_traced


class Periodic(dist.Uniform):
    """A uniform distribution on [low, high) whose ends are joined, as those of a phase are.

    It gives the same evidence as `dist.Uniform(low, high)`, but a mode that lies across the ends
    is one mode, and not two.

    Args:
        low: Where the period starts.
        high: Where it ends, which is the same point as `low`.
    """

    def __init__(self, low: Array, high: Array, *, validate_args: bool | None = None) -> None:
        known = [end for end in (low, high) if not is_traced(end)]
        finite = all(np.isfinite(end).all() for end in known)
        if not finite or (len(known) == 2 and np.any(np.greater_equal(low, high))):
            raise ValueError(
                f"Periodic needs finite limits with low < high, not {low} and {high}. Give the "
                "ends of one period, as in jaxbf.Periodic(0, 2 * np.pi)."
            )
        super().__init__(low, high, validate_args=validate_args)


def is_circular(distribution: Distribution) -> bool:
    """Whether the two ends of each element's support are the same point."""
    inner, _ = unwrap(distribution)
    if is_family(inner, *MIXTURES):
        return all(map(is_circular, components(inner)))
    if isinstance(inner, Periodic):
        return True
    return isinstance(element_support(inner), type(constraints.circular))
