"""Weighs the ends of climbs against each other, and against what lies far from them."""

import math

import numpy as np

from jaxbf.estimators.climbing import Survey
from jaxbf.numerics import radial
from jaxbf.numerics.arrays import Array, log_sum_exp, namespace
from jaxbf.numerics.linear import inverse
from jaxbf.numerics.newton import Summit
from jaxbf.runtime.job import select

OUT_OF_REACH = math.log(1e4)
"""The log weight, over the mean, of places that a pilot run would not draw from."""


def laplace_log_mass(modes: Summit) -> Array:
    """By Laplace's approximation."""
    return modes.value + modes.log_volume + modes.x.shape[-1] / 2 * math.log(2 * math.pi)


def rank(modes: Summit) -> Summit:
    """Sort by mass, and give a value of -inf to any that lies on the slope of a higher one."""
    xp = namespace(modes)
    # offsets[i, :, j] is mode j in the whitened coordinates of mode i.
    with np.errstate(all="ignore"):
        offsets = inverse(modes.basis) @ (modes.x.T - modes.x[..., None])
        distance = (offsets**2).sum(1)
    height = modes.value + 1e-3 * (modes.converged & modes.curved)
    order = np.arange(len(height))
    higher = (height[:, None] > height) | (height[:, None] == height) & (order[:, None] < order)
    # A climb that did not finish may have stalled well short of its peak.
    reach = xp.where(modes.converged, 0.25, 9.0 + modes.x.shape[-1])
    repeat = (higher & (distance < reach)).any(0)
    modes = modes._replace(value=xp.where(repeat, -np.inf, modes.value))
    return select(modes, xp.argsort(-laplace_log_mass(modes)))


def far_log_mass(survey: Survey, mode: Summit) -> Array:
    """The mass that draws from the prior find where a proposal at this mode would not go.

    A plateau has no peak to climb, but under a vague prior it can hold much of the evidence.
    """
    xp, count = namespace(survey, mode), len(survey.log_weight)
    with np.errstate(all="ignore"):
        terms = survey.log_weight + survey.log_likelihood[:count] - math.log(count)
        # Most draws are far too light to matter, and the host can skip them.
        some = np.arange(count)
        some = some[terms > laplace_log_mass(mode) - 20] if xp is np else some
        whitened = inverse(mode.basis) @ (survey.x[:, some] - mode.x[:, None])
        proposed = radial.log_density((whitened**2).sum(0), len(mode.x)) - mode.log_volume
        density = survey.log_prior[some] + survey.log_likelihood[some]
        far = density - proposed - laplace_log_mass(mode) > OUT_OF_REACH
        return log_sum_exp(xp.where(far & (terms[some] < np.inf), terms[some], -np.inf))
