"""The modes that a search has found, and their masses."""

import math
from typing import NamedTuple

import numpy as np

from jaxbf.inference.newton import Optima
from jaxbf.inference.problem import Problem
from jaxbf.numerics.arrays import Array, log_sum_exp, namespace, needed
from jaxbf.numerics.linear import triangular_inverse
from jaxbf.numerics.trees import concatenate, select


class Modes(NamedTuple):
    """Those of `Optima`, heaviest first. An empty place has a value of -inf."""

    x: Array
    value: Array
    scale: Array
    converged: Array
    regular: Array
    hits: Array
    """How many starts led to each."""

    @staticmethod
    def none(count: int, dimension: int) -> "Modes":
        no, scale = np.zeros(count, bool), np.tile(np.eye(dimension), (count, 1, 1))
        return Modes(np.zeros((count, dimension)), np.full(count, -np.inf), scale, no, no, no * 0)

    @property
    def found(self) -> Array:
        return self.value > -np.inf

    @property
    def log_det(self) -> Array:
        xp = namespace(self.scale)
        return xp.log(xp.diagonal(self.scale, 0, -2, -1)).sum(-1)

    @property
    def log_mass(self) -> Array:
        """By Laplace's approximation. At a kink the scale means nothing, and may be far too small,
        so an irregular mode is taken to be as wide as the highest."""
        xp, log_det = namespace(self), self.log_det
        highest = xp.take_along_axis(log_det, self.value.argmax(-1, keepdims=True), -1)
        log_det = xp.where(self.regular, log_det, xp.maximum(log_det, highest))
        log_mass = self.value + log_det + self.x.shape[-1] / 2 * math.log(2 * math.pi)
        return xp.where(log_mass < np.inf, log_mass, -np.inf)

    @property
    def smooth_log_mass(self) -> Array:
        """Of all the regular modes together."""
        return log_sum_exp(namespace(self).where(self.regular, self.log_mass, -np.inf))

    def lucky_share(self, log_evidence: Array | None = None) -> Array:
        """Good and Turing's estimate of the mass in unfound modes: that of those reached once.

        Among many modes one is more easily missed, so each tenfold needs one more hit.
        """
        xp, log_mass = namespace(self), self.log_mass
        own = log_sum_exp(log_mass)
        log_count = 2 * own - log_sum_exp(2 * log_mass)
        lucky = self.hits < 1.001 + log_count[..., None] / math.log(10)
        total = own if log_evidence is None else log_evidence
        shares = xp.exp(xp.minimum(log_mass - total[..., None], 0))
        return xp.where(self.found & self.regular & lucky, shares, 0).sum(-1)


def merge(known: Modes, new: Optima, hits: Array | int = 1) -> Modes:
    """All of them, unsorted. Any that lies close under a higher one is emptied into it."""
    xp = namespace(known, new)
    modes = concatenate(
        [select(known, needed(known.found)), Modes(*new, hits * (new.value > -np.inf))]
    )
    # offsets[i, :, j] is mode j in the whitened coordinates of mode i.
    gaps = modes.x.T - modes.x[..., None]
    offsets = _products(triangular_inverse(modes.scale), gaps)
    height, order = modes.value + 1e-3 * modes.regular, np.arange(len(modes.x))
    higher = (height[:, None] > height) | (height[:, None] == height) & (order[:, None] < order)
    # An optimisation that did not finish may have stalled well short of its mode.
    reach = xp.where(modes.regular, 0.25, 9.0 + modes.x.shape[-1])
    # The scale of an irregular mode may be far too wide to speak for a regular one.
    covers = higher & ((offsets**2).sum(1) < reach) & (modes.regular[:, None] | ~modes.regular)
    kept = modes.found & ~covers.any(0)
    owner = xp.where(kept, order, (covers & kept[:, None]).argmax(0))
    counted = kept | (covers & kept[:, None]).any(0)
    hits = ((owner == order[:, None]) * (modes.hits * counted)).sum(1)
    return modes._replace(value=xp.where(kept, modes.value, -np.inf), hits=hits)


def _products(matrices: Array, columns: Array) -> Array:
    if namespace(matrices, columns) is np or matrices.shape[-1] > 16:
        return matrices @ columns
    return sum(matrices[..., j, None] * columns[:, None, j] for j in range(matrices.shape[-1]))


def heaviest(modes: Modes, count: int) -> Modes:
    """That many, in order, with empty places if there are fewer."""
    if (lacking := count - len(modes.x)) > 0:
        modes = concatenate([modes, Modes.none(lacking, modes.x.shape[1])])
    return select(modes, namespace(modes).argsort(-modes.log_mass, stable=True)[:count])


def calibrated(problem: Problem, modes: Modes) -> tuple[Modes, int]:
    """Irregular modes with each axis made as long as the density allows, and the evaluations."""
    xp, (count, dimension) = problem.xp, modes.x.shape
    lengths = 3.0 ** np.arange(-14, 15)
    steps = modes.scale.transpose(1, 0, 2)[..., None, None] * np.outer([-1, 1], lengths)
    points = modes.x.T[:, :, None, None, None] + steps
    values = problem.log_posterior(points.reshape(dimension, -1)).reshape(points.shape[1:])
    within = xp.cumsum(~(values > modes.value[:, None, None, None] - 2), -1) == 0
    reach = xp.where(within, lengths, lengths[0]).max(-1)
    scale = modes.scale * (0.5 * reach.sum(-1))[:, None]
    scale = xp.where(modes.regular[:, None, None], modes.scale, scale)
    return modes._replace(scale=scale), count * dimension * 2 * len(lengths)
