"""The posterior mass that a proposal, or a set of draws, does not reach.

Weights cannot reveal a region that is never drawn from, so that takes points from another source:
prior draws, probes along the axes, or Markov chains.
"""

import numpy as np

from jaxbf.inference.modes import Modes
from jaxbf.inference.problem import Problem
from jaxbf.numerics import special
from jaxbf.numerics.arrays import Array, namespace
from jaxbf.numerics.linear import triangular_inverse
from jaxbf.numerics.points import uniforms

CORE_DRAWS = 256
MIN_LOG_SHARE = -12.0
MAX_MODES = 16


def missed_share(log_shares: Array, log_weights: Array, max_log_weight: Array) -> Array:
    """The mass of the points whose importance weights are beyond a run's reach.

    Args:
        log_shares: The share of the posterior that each point stands for, on the last axis.
        log_weights: The posterior's density over the proposal's at each.
        max_log_weight: The largest that the run has drawn, or could.
    """
    xp = namespace(log_shares, log_weights, max_log_weight)
    return xp.where(log_weights > max_log_weight, xp.exp(log_shares), 0).sum(-1)


def mode_shares(
    problem: Problem, seed: Array, modes: Modes, x: Array, log_evidence: float
) -> tuple[Array, Array]:
    """For the core of each smooth mode, its mass over the evidence and its share of these draws.

    Laplace's mass can be far too high on a curved ridge, so importance sampling weighs each core.
    """
    matter = modes.regular & (modes.log_mass > log_evidence + MIN_LOG_SHARE)
    z = special.normal_quantile(uniforms(seed, problem.dimension, CORE_DRAWS))
    squares, core = (z**2).sum(0), 2 * problem.dimension + 4
    found = []
    for k in np.flatnonzero(matter)[:MAX_MODES]:
        centre, scale = modes.x[k, :, None], modes.scale[k]
        excess = problem.log_posterior(centre + scale @ z) - modes.value[k] + squares / 2
        ratio = np.mean(np.exp(np.minimum(excess, 1)) * (squares < core))
        held = np.mean(((triangular_inverse(scale) @ (x - centre)) ** 2).sum(0) < core)
        found.append((ratio * np.exp(min(modes.log_mass[k] - log_evidence, 20)), held))
    masses, visits = np.reshape(found, (-1, 2)).T
    return masses, visits


def starved_share(masses: Array, held: Array) -> float:
    """The mass of the modes that hold far too few draws. A few land on a narrow one by chance."""
    return float(np.sum(masses * (held < masses / 4)))
