"""Adaptive tempering of particles from the prior to the posterior (Del Moral et al. 2006)."""

from dataclasses import dataclass

import numpy as np

from jaxbf.inference import moves
from jaxbf.inference.moves import Chains
from jaxbf.numerics.arrays import Array, effective_size, log_sum_exp, shares, systematic
from jaxbf.numerics.points import uniforms
from jaxbf.runtime.runner import Runner

KEPT_SHARE = 0.6
"""The effective share of the particles that survives each rise in temperature."""
PRIOR_BLOCK, MAX_PRIOR_DRAWS = 2**13, 2**21
MAX_TEMPERATURES = 1000
MAX_SWEEPS = 12
DECORRELATED = 0.3


@dataclass
class Tempering:
    """Islands of particles for one data set. Each island gives its own unbiased evidence."""

    runner: Runner
    islands: int
    size: int
    patience: int = 1
    """Multiplies the number of moves at each temperature."""
    beta: float = 0.0
    evaluations: int = 0
    worst_correlation: float = 0.0
    """Of the log likelihood before and after the moves at one temperature."""

    def __post_init__(self) -> None:
        self._generator = np.random.default_rng(
            int(self.runner.reseeded("resampling").job.seeds[0])
        )
        self._streams = 0
        self.log_evidence = np.zeros(self.islands)
        self.broken = np.empty((self.runner.target.dimension, 0))
        """A few uncentred columns where the density was NaN, the latest last."""
        self.chains = Chains.at(self.broken)

    def _at_temperature(self) -> Runner:
        """Tempering weakens the data, and with them the case for centring a hierarchy."""
        self._streams += 1
        runner, final = self.runner.reseeded(self._streams), self.runner.centring
        if final is None:
            return runner
        return runner.centred(
            final._replace(root_precision=final.root_precision * np.sqrt(self.beta))
        )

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
            if not np.isfinite(self.chains.x).all():
                return False  # A prior too vague for floating point.
            self._move()
            if not np.isfinite(self.chains.log_likelihood).all():
                return False
            log_weights = np.zeros((self.islands, self.size))
        return self.beta == 1

    def generations(self, count: int) -> Array:
        """The particles side by side with where they go after further moves."""
        found = [self.chains.x]
        for _ in range(count - 1):
            self._move()
            found.append(self.chains.x)
        return np.hstack(found)

    def _draw_from_prior(self, budget: float) -> Array:
        """Many more draws than particles, and more again while few of them are possible."""
        wanted, parts, possible, drawn = self.islands * self.size, [], 0, 0
        most = min(MAX_PRIOR_DRAWS, budget / 2)
        while not drawn or ((drawn < 4 * wanted or possible < wanted) and drawn < most):
            runner = self._at_temperature()
            problem = runner.problem()
            x, log_weights = problem.from_unit_cube(
                uniforms(runner.job.seeds[0], problem.uniforms, PRIOR_BLOCK)
            )
            log_prior, log_likelihood = problem.log_densities(x)
            self._note_broken(x[:, ~(log_likelihood < np.inf) & np.isfinite(log_weights)])
            usable = np.isfinite(log_prior + log_weights) & np.isfinite(log_likelihood)
            island = np.arange(PRIOR_BLOCK) % self.islands
            parts.append([each[usable] for each in (island, x.T, log_weights, log_likelihood)])
            possible, drawn = possible + usable.sum(), drawn + PRIOR_BLOCK
        self.evaluations += drawn
        island, rows, log_weights, log_likelihood = map(np.concatenate, zip(*parts, strict=True))
        members = [np.flatnonzero(island == each) for each in range(self.islands)]
        if not (longest := max(map(len, members))):
            return np.empty(0)
        # Impossible draws were dropped, so the islands are padded with weightless copies.
        index = np.stack([np.resize(np.append(each, 0), longest) for each in members])
        real = np.arange(longest) < np.array([len(each) for each in members])[:, None]
        self.chains = Chains.at(rows[index.ravel()].T)._replace(
            log_likelihood=log_likelihood[index.ravel()]
        )
        self.log_evidence += np.log(longest * self.islands / drawn)
        return np.where(real, log_weights[index], -np.inf)

    def _note_broken(self, uncentred: Array) -> None:
        self.broken = np.hstack([self.broken, uncentred[:, :4]])[:, -8:]

    def _raise_temperature(self, log_weights: Array) -> None:
        log_likelihood = self.chains.log_likelihood.reshape(self.islands, -1)

        def kept(rise: float) -> Array:
            return effective_size((log_weights + rise * log_likelihood).ravel())

        wanted = KEPT_SHARE * min(kept(0), self.islands * self.size)
        rise, low, high = 1 - self.beta, -700.0, np.log(1 - self.beta)
        if kept(rise) < wanted:
            while high - low > 0.02:
                middle = max((low + high) / 2, high - 4) if low == -700 else (low + high) / 2
                low, high = (middle, high) if kept(np.exp(middle)) >= wanted else (low, middle)
            rise = np.exp(low)
        log_weights = log_weights + rise * log_likelihood
        gains = log_sum_exp(log_weights) - np.log(log_weights.shape[1])
        self.log_evidence += gains
        # An island that died keeps its evidence of zero, and carries on with borrowed particles.
        sources = np.where(np.isfinite(gains), np.arange(self.islands), gains.argmax())
        chosen = [
            i * log_weights.shape[1] + self.resampled(shares(log_weights[i]), self.size)
            for i in sources
        ]
        index = np.concatenate(chosen)
        x = self._at_temperature().problem().uncentred(self.chains.x[:, index])
        self.beta = 1.0 if rise == 1 - self.beta else self.beta + rise
        x, log_likelihood = (
            self._at_temperature().problem().centred(x),
            log_likelihood.ravel()[index],
        )
        self.chains = self.chains._replace(
            x=x, log_prior=0 * log_likelihood, log_likelihood=log_likelihood
        )

    def resampled(self, weights: Array, count: int) -> Array:
        """Indices drawn in proportion to the weights, in random order."""
        return self._generator.permutation(systematic(weights, count, 1 - self._generator.random()))

    def _move(self) -> None:
        """Move the particles until their likelihoods have forgotten where they started."""
        start, problem = _ranks(self.chains.log_likelihood), self.runner.problem()
        least = self.patience + (not moves.uses_hmc(problem))
        for sweeps in range(1, MAX_SWEEPS * self.patience + 1):
            chains = self.chains._replace(broken=np.full(problem.dimension, np.nan))
            self.chains = (runner := self._at_temperature()).run_one(moves.sweep, chains, self.beta)
            self.evaluations += moves.sweep_size(problem) * self.islands * self.size
            if not np.isnan(self.chains.broken[0]):
                self._note_broken(runner.problem().uncentred(self.chains.broken[:, None]))
            correlation = float(np.mean(start * _ranks(self.chains.log_likelihood)))
            if sweeps >= least and correlation < DECORRELATED / self.patience:
                break
        self.worst_correlation = max(self.worst_correlation, correlation)


def _ranks(values: Array) -> Array:
    """Standardised ranks. Ties share one, so a flat likelihood counts as forgotten at once."""
    _, kinds, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts)[kinds]
    return (ranks - ranks.mean()) / max(ranks.std(), 1e-9)
