"""Adaptive tempering of particles from the prior to the posterior (Del Moral et al. 2006)."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxbf.estimators import moves
from jaxbf.model.bijectors import Centring
from jaxbf.numerics.arrays import Array, log_sum_exp, shares
from jaxbf.runtime.densities import BLOCK, convert, log_densities, prior_draws
from jaxbf.runtime.job import Job, run_one
from jaxbf.runtime.workers import map_tasks

KEPT_SHARE = 0.6
"""The effective share of the particles that survives each rise in temperature."""
MAX_PRIOR_DRAWS = 2**21
MAX_TEMPERATURES = 1000
MAX_SETTLING_MOVES = 30
MIN_FOR_GRADIENTS = 6
DECORRELATED = 0.3


def systematic(generator: np.random.Generator, weights: Array, count: int) -> Array:
    """Indices drawn in proportion to weights that sum to 1, in random order."""
    marks = (np.arange(count) + generator.random()) / count
    indices = np.searchsorted(np.cumsum(weights), marks, "right")
    return generator.permutation(np.minimum(indices, np.flatnonzero(weights)[-1]))


def effective_size(log_weights: Array) -> float:
    return 1 / np.sum(shares(log_weights.ravel()) ** 2)


@dataclass
class Population:
    """Islands of particles for one data set. Each island gives its own unbiased evidence.

    The islands form two halves, and each half guides the other's moves.
    """

    job: Job
    final_centring: Centring
    islands: int
    size: int
    patience: int = 1
    """Multiplies the number of moves at each temperature."""
    beta: float = 0.0
    evaluations: int = 0
    worst_correlation: float = 0.0
    """Of the log likelihood before and after the moves at one temperature."""
    broken: list[Array] = field(default_factory=list)
    """A few uncentred points where the density was NaN, the latest last."""

    def __post_init__(self) -> None:
        self._generator = np.random.default_rng(int(self.job.seeds[0]))
        self._sizes = {moves.evolve: 1 / np.sqrt(self.job.target.dimension), moves.glide: 0.4}
        self.log_evidence = np.zeros(self.islands)
        self.x = self.log_likelihood = np.empty(0)

    @property
    def centring(self) -> Centring:
        """Tempering weakens the data, and with them the case for centring a hierarchy."""
        root_precision, centre = self.final_centring
        return Centring(root_precision * np.sqrt(self.beta), centre)

    @property
    def particles(self) -> Array:
        return self.x.reshape(-1, self.x.shape[-1])

    def temper(self, budget: float = np.inf) -> bool:
        """Carry the particles to the posterior. False if there is no support or no way there."""
        log_weights = self._draw_from_prior(budget)
        if not np.isfinite(log_weights).any():
            self.log_evidence -= np.inf
            return False
        for _ in range(MAX_TEMPERATURES):
            if self.beta == 1 or self.evaluations > budget:
                break
            self._raise_temperature(log_weights)
            if not np.isfinite(self.x).all():
                return False  # A prior too vague for floating point.
            self.move()
            if not np.isfinite(self.log_likelihood).all():
                return False
            log_weights = np.zeros((self.islands, self.size))
        return self.beta == 1

    def settle(self, x: Array, budget: float) -> None:
        """Start from points near the posterior, and move them until they stop drifting."""
        self.beta, self.x = 1.0, x.reshape(self.islands, self.size, -1)
        self.log_likelihood = log_densities(self.job, x, self.centring)[1].reshape(self.islands, -1)
        for moves_made in range(MAX_SETTLING_MOVES):
            before = np.median(self.particles, 0)
            self.move()
            drift = abs(np.median(self.particles, 0) - before) / self.particles.std(0)
            if (moves_made > self.patience and drift.max() < 0.15) or self.evaluations > budget:
                break

    def _fresh_job(self) -> Job:
        return self.job.reseeded(int(self._generator.integers(2**31)))

    def _draw_from_prior(self, budget: float) -> Array:
        """Many more draws than particles, and more again while few of them are possible."""
        wanted, parts, possible, drawn = self.islands * self.size, [], 0, 0
        most = min(MAX_PRIOR_DRAWS, budget / 2)
        while not drawn or ((drawn < 4 * wanted or possible < wanted) and drawn < most):
            x, log_weights = run_one(self._fresh_job(), prior_draws)
            log_prior, log_likelihood = log_densities(self.job, x, self.centring)
            self._note_broken(x[~(log_likelihood < np.inf) & np.isfinite(log_weights)])
            usable = np.isfinite(log_prior + log_weights) & np.isfinite(log_likelihood)
            island = np.arange(BLOCK) % self.islands
            parts.append([each[usable] for each in (island, x, log_weights, log_likelihood)])
            possible, drawn = possible + usable.sum(), drawn + BLOCK
        self.evaluations += drawn
        island, x, log_weights, log_likelihood = map(np.concatenate, zip(*parts, strict=True))
        members = [np.flatnonzero(island == each) for each in range(self.islands)]
        longest = max(map(len, members))
        if not longest:
            return np.empty(0)
        # Impossible draws were dropped, so the islands are padded with weightless copies.
        index = np.stack([np.resize(np.append(each, 0), longest) for each in members])
        real = np.arange(longest) < np.array([len(each) for each in members])[:, None]
        self.x, self.log_likelihood = x[index], log_likelihood[index]
        self.log_evidence += np.log(longest * self.islands / drawn)
        return np.where(real, log_weights[index], -np.inf)

    def _note_broken(self, uncentred: Array) -> None:
        self.broken = [*self.broken, *uncentred[:4]][-8:]

    def _raise_temperature(self, log_weights: Array) -> None:
        wanted = KEPT_SHARE * min(effective_size(log_weights), self.islands * self.size)
        rise, low, high = 1 - self.beta, -700.0, np.log(1 - self.beta)
        if effective_size(log_weights + rise * self.log_likelihood) < wanted:
            while high - low > 0.02:
                middle = max((low + high) / 2, high - 4) if low == -700 else (low + high) / 2
                enough = (
                    effective_size(log_weights + np.exp(middle) * self.log_likelihood) >= wanted
                )
                low, high = (middle, high) if enough else (low, middle)
            rise = np.exp(low)
        log_weights = log_weights + rise * self.log_likelihood
        gains = log_sum_exp(log_weights) - np.log(log_weights.shape[1])
        self.log_evidence += gains
        # An island that died keeps its evidence of zero, and carries on with borrowed particles.
        source = np.where(np.isfinite(gains), np.arange(self.islands), gains.argmax())
        chosen = [systematic(self._generator, shares(log_weights[i]), self.size) for i in source]
        index = source[:, None], np.array(chosen)
        before = self.centring
        self.beta = 1.0 if rise == 1 - self.beta else self.beta + rise
        self.x = convert(self.job, self.x[index], before, self.centring)
        self.log_likelihood = self.log_likelihood[index]

    def move(self) -> None:
        """Move the particles until their likelihoods have forgotten where they started."""
        target, start = self.job.target, _ranks(self.log_likelihood)
        continuous = target.dimension - sum(target.integers)
        gliding = continuous >= MIN_FOR_GRADIENTS and target.gradients.cost > 0
        for sweep in range(1, 12 * self.patience + 1):
            if gliding:
                self._sweep(moves.glide, _covariance_root, 0.7, moves.LEAPFROG_STEPS)
            self._sweep(moves.evolve, self._shuffled, 0.25, moves.EVOLUTION_STEPS)
            correlation = float(np.mean(start * _ranks(self.log_likelihood)))
            if (
                sweep >= self.patience + (not gliding)
                and correlation < DECORRELATED / self.patience
            ):
                break
        self.worst_correlation = max(self.worst_correlation, correlation)

    def _shuffled(self, guides: Array, _integers: list[bool]) -> Array:
        return guides.take(self._generator.permutation(len(guides)), 0)

    def _sweep(self, kernel: Any, prepare: Any, ideal_acceptance: float, steps: int) -> None:
        halves = self.x.reshape(2, -1, self.x.shape[-1])
        settings = self.centring, self.beta, self._sizes[kernel]
        tasks = [
            (self._fresh_job(), kernel, own, prepare(other, self.job.target.integers), *settings)
            for own, other in (halves, halves[::-1])
        ]
        x, acceptance, log_likelihood, broken = zip(
            *map_tasks(lambda t: run_one(*t), tasks), strict=True
        )
        self.x = np.reshape(x, self.x.shape)
        self.evaluations += (steps + 1) * self.islands * self.size
        self._sizes[kernel] = min(
            self._sizes[kernel] * np.exp(3 * (np.mean(acceptance) - ideal_acceptance)), 1.0
        )
        if log_likelihood[0] is not None:
            self.log_likelihood = np.reshape(log_likelihood, self.log_likelihood.shape)
            if len(points := broken[0][~np.isnan(broken[0][:, 0])][:4]):
                self._note_broken(
                    convert(self.job, points, self.centring, self.job.target.uncentred())
                )


def _ranks(values: Array) -> Array:
    """Standardised ranks. Ties share one, so a flat likelihood counts as forgotten at once."""
    _, kinds, counts = np.unique(values.ravel(), return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts)[kinds]
    return (ranks - ranks.mean()) / max(ranks.std(), 1e-9)


def _covariance_root(guides: Array, integers: list[bool]) -> Array:
    """Shrunk towards the diagonal where guides are few. Integers are left where they are."""
    count, dimension = guides.shape
    low, middle, high = np.quantile(guides[:256], [0.05, 0.5, 0.95], axis=0)
    width = high - low + 1e-12 * abs(middle) + 1e-100
    standard = np.clip((guides - middle) / width, -3, 3)
    covariance = np.atleast_2d(np.cov(standard, rowvar=False))
    covariance += np.diag(np.diag(covariance) * ((dimension / count) ** 2 + 1e-9) + 1e-12)
    return (width * np.logical_not(integers))[:, None] * np.linalg.cholesky(covariance)
