"""`Auto`'s thorough rung: a mixture proposal, fitted to particles and modes and then checked.

Weights cannot reveal a region that the proposal never visits. So particles that took no part in
the fit must all lie where the proposal does draw; the share that do not is added to the error.
"""

from dataclasses import dataclass, replace

import numpy as np

from jaxbf.estimators.census import Census, take_census
from jaxbf.estimators.finish import Finish, sampling_trouble
from jaxbf.estimators.method import Estimate
from jaxbf.estimators.proposal import Proposal, log_density_at
from jaxbf.estimators.smc import MAX_PARTICLES, temper_islands
from jaxbf.estimators.tempering import Population, effective_size, systematic
from jaxbf.model.bijectors import Centring
from jaxbf.numerics.arrays import Array, log_sum_exp, shares
from jaxbf.numerics.mixture import Mixture
from jaxbf.results.status import Diagnosis
from jaxbf.runtime.densities import BLOCK, log_posterior
from jaxbf.runtime.job import Job

PARTICLES = 2048
FIRST_DRAWS = 2**16
ATTEMPTS = 3
GOOD_COST = 2.0
"""Draws per effective draw at which a proposal is good enough."""
NEGLIGIBLE_LOG_SHARE = -10.0
MAX_TEMPERED = 40


@dataclass
class Thorough:
    """The rung for one data set."""

    job: Job
    centring: Centring
    finish: Finish
    spent: int
    starts: Array | None

    def __post_init__(self) -> None:
        self.generator = np.random.default_rng(int(self.job.seeds[0]))
        self.dimension = self.job.target.dimension
        self.capacity = int(np.clip(2**19 // self.dimension**2, 2, 256))

    @property
    def left(self) -> int:
        return self.finish.budget - self.spent

    def estimate(self) -> Estimate | None:
        """The best estimate within the budget; None if it allows none, or nothing is possible."""
        census = take_census(self.job, self.centring, self.starts, self.left / 4)
        self.spent += census.evaluations
        heaviest = census.log_mass.max(initial=-np.inf)
        least = heaviest - min(self.dimension, 20) + NEGLIGIBLE_LOG_SHARE
        mixture = census.mixture(least, self.capacity * 3 // 4)
        # In many dimensions tempering is slow, and finds no mode that the census has missed.
        self.tempering = self.dimension <= MAX_TEMPERED or not census.regular[:1].any()
        self.least_evidence = (
            census.log_mass[census.regular].max(initial=-np.inf) - 10 - self.dimension
        )
        particles = np.empty((0, self.dimension))
        if not (plain := self._are_plain_peaks(census, mixture)):
            particles = self._particles(0, mixture)
        if len(particles):
            broad = Mixture.around(particles)
            mixture = mixture.evened(0.5).joined(broad, 0.2) if len(mixture.weights) else broad
        if not len(mixture.weights):
            return None
        estimate = None
        for attempt in range(1, ATTEMPTS + 1):
            mixture = self._fit(mixture, particles, ambition=attempt)
            held_out = self._particles(attempt, mixture)
            if self.left < 2048 or ((plain or len(particles)) and not len(held_out)):
                break
            # The highest mode may lie in a funnel's neck, which is no place to measure rounding.
            self.typical = held_out[0] if len(held_out) else mixture.means[mixture.weights.argmax()]
            estimate = self._finish(mixture, held_out, census, last=attempt == ATTEMPTS)
            if not _curable(estimate):
                return estimate
            particles = np.concatenate([particles, held_out])
        return estimate if estimate is None else self._fall_back(estimate, census)

    def _are_plain_peaks(self, census: Census, mixture: Mixture) -> bool:
        """Whether Laplace's Gaussians already fit, so that particles need only check them."""
        if len(mixture.weights) < 2 or not census.regular[: len(mixture.weights)].all():
            return False
        drawn = mixture.sample(self.generator, BLOCK)
        log_weights = self._log_posterior(drawn) - mixture.log_density(drawn)
        return BLOCK / effective_size(log_weights) < GOOD_COST

    def _particles(self, attempt: int, mixture: Mixture) -> Array:
        """Posterior draws from an independent run of SMC, or failing that, of Markov chains."""

        def fresh() -> Population:
            job = self.job.reseeded(4, attempt, self.tempering)
            return Population(job, self.centring, 2, PARTICLES // 2, patience=max(attempt, 1))

        population = fresh()
        if self.tempering:
            finished = population.temper(self.left / 2)
            self.tempering = finished and population.log_evidence.max() > self.least_evidence
        if not self.tempering:
            self.spent += population.evaluations
            population, x = fresh(), self._possible_draws(mixture)
            if not len(x) or self.left < 100 * PARTICLES:
                return x[:0]
            population.settle(np.resize(x, (PARTICLES, self.dimension)), self.left / 2)
        draws = [population.particles]
        # A covariance in many dimensions takes many draws to learn.
        for _ in range(min(self.dimension**2 // PARTICLES, 12)):
            population.move()
            draws.append(population.particles)
        self.spent += population.evaluations
        return np.concatenate(draws)

    def _possible_draws(self, mixture: Mixture) -> Array:
        """Draws from the mixture, less the worst, which would keep a chain from settling."""
        if not len(mixture.weights):
            return np.empty((0, self.dimension))
        x = self.generator.permutation(mixture.sample(self.generator, 2 * PARTICLES))
        values = self._log_posterior(x)
        return x[np.isfinite(values) & (values >= np.sort(values)[len(x) // 4])]

    def _log_posterior(self, x: Array) -> Array:
        self.spent += len(x)
        return log_posterior(self.job, x, self.centring)

    def _fit(self, mixture: Mixture, particles: Array, ambition: int) -> Mixture:
        """Alternate importance sampling and EM, adding components where the weights are largest."""
        at_particles = self._log_posterior(particles)
        if len(particles):
            mixture = mixture.refitted(particles, np.ones(len(particles)), 3)
        count = int(np.clip(4 * self.dimension**2, 4096, 2**16)) * ambition
        best, best_cost, stalled = mixture, np.inf, 0.0
        while stalled < 2 and self.left > 4 * count:
            mixture = mixture.evened(0.1)
            drawn = mixture.sample(self.generator, count)
            log_weights = self._log_posterior(drawn) - mixture.log_density(drawn)
            if not np.isfinite(log_weights).any():
                mixture, stalled = mixture._replace(bases=mixture.bases / 4), stalled + 0.2
                continue
            log_mean = log_sum_exp(log_weights) - np.log(count)
            # Weight relative to the mean is what a point of the posterior costs in draws.
            costs = (
                np.append(
                    at_particles - mixture.log_density(particles) if len(particles) else [],
                    log_weights,
                )
                - log_mean
            )
            useful = effective_size(log_weights)
            weights = np.append(
                np.ones(len(particles)), np.minimum(shares(log_weights) * useful, 3)
            )
            cost = np.average(np.exp(np.minimum(costs, np.log(count))), weights=weights)
            stalled = 0 if cost < 0.8 * best_cost else stalled + 1
            if cost < best_cost:
                best, best_cost = mixture, cost
            if cost < 1 + (GOOD_COST - 1) / ambition:
                break
            x, informed = np.concatenate([particles, drawn]), (weights > 1e-3) & np.isfinite(costs)
            room = min(self.capacity, weights.sum() / (self.dimension + 2) / 4) - len(
                mixture.weights
            )
            if (added := int(min(room, max(2, len(mixture.weights)), 24))) > 0:
                urgency = shares(np.log(weights[informed]) + np.minimum(costs[informed], 5))
                mixture = mixture.split(x[informed][systematic(self.generator, urgency, added)])
            mixture = mixture.refitted(x[informed], weights[informed], 4)
        return best

    def _finish(self, mixture: Mixture, held_out: Array, census: Census, last: bool) -> Estimate:
        proposal = Proposal.of(mixture, self.centring, self.capacity)
        log_weights = self._log_posterior(held_out) - log_density_at(mixture, held_out)

        def review(estimate: Estimate, draws: int) -> Estimate:
            (log_evidence,) = estimate.log_evidence
            blind = _blind_share(log_weights - log_evidence, draws)
            error = np.hypot(estimate.standard_error, blind)
            diagnosis = estimate.diagnosis
            # With the tails checked directly, their fitted shape matters only if a draw does.
            if diagnosis == Diagnosis.HEAVY_TAILS and len(held_out) and error < 0.05:
                diagnosis = np.array([Diagnosis.NONE])
            unseen = census.unseen_share(log_evidence)
            if diagnosis == Diagnosis.NONE and (blind > 0.05 or unseen > self.finish.tolerance):
                diagnosis = np.array([Diagnosis.SEARCHES_DISAGREE])
            return estimate._replace(standard_error=error, diagnosis=diagnosis)

        # Before the last attempt, a better fit is cheaper than a very long run.
        most = np.inf if last else max(2**20, 50 / self.finish.tolerance**2)
        finish = replace(self.finish, review=review, most_draws=most, retry_below=2**18)
        draws = min(FIRST_DRAWS, self.left // 1024 * 1024)
        estimate = finish(self.job.reseeded(5, self.spent), proposal, np.array([self.spent]), draws)
        self.spent = int(estimate.n_evaluations[0])
        return estimate

    def _fall_back(self, estimate: Estimate, census: Census) -> Estimate:
        """Where no proposal fits, SMC's own estimate may still be valid, if imprecise."""
        if estimate.diagnosis == Diagnosis.OVER_TOLERANCE:
            return estimate._replace(n_evaluations=np.array([self.spent]))
        tempered, needed = self._temper_to_tolerance(census)
        spent, error = np.array([self.spent]), tempered.standard_error
        # Importance sampling that misses mass comes out low, so it still bounds the truth.
        margin = 2 * np.hypot(error, estimate.standard_error)
        if (
            tempered.diagnosis != Diagnosis.NONE
            or tempered.log_evidence < estimate.log_evidence - margin
        ):
            unfitted = np.isin(estimate.diagnosis, [Diagnosis.HEAVY_TAILS, Diagnosis.FEW_DRAWS])
            diagnosis = np.where(unfitted, Diagnosis.NO_FIT, estimate.diagnosis)
            return estimate._replace(n_evaluations=spent, diagnosis=diagnosis)
        return tempered._replace(
            diagnosis=np.where(needed > 0, Diagnosis.OVER_TOLERANCE, Diagnosis.NONE),
            n_evaluations=spent,
            diagnostics=tempered.diagnostics | {"evaluations_needed": needed},
        )

    def _temper_to_tolerance(self, census: Census) -> tuple[Estimate, Array]:
        """Runs that each size the next, and what the budget lacks for one that would do."""
        particles, tolerance = 4 * PARTICLES, self.finish.tolerance
        while True:
            job, draws = self.job.reseeded(6, particles), self.finish.posterior_draws
            tempered = temper_islands(job, self.centring, census, particles, draws, self.left)
            (cost,), (error,) = tempered.n_evaluations, tempered.standard_error
            self.spent += int(cost)
            if tempered.diagnosis != Diagnosis.NONE or error <= tolerance:
                return tempered, np.zeros(1)
            growth = 2 ** np.ceil(np.log2((error / (0.8 * tolerance)) ** 2))
            if 1.2 * cost * growth > self.left or particles * growth > MAX_PARTICLES:
                return tempered, np.array([max(1.2 * cost * growth - self.left, cost)])
            particles *= int(growth)


def _curable(estimate: Estimate) -> bool:
    diagnosis = estimate.diagnosis[0]
    return bool(sampling_trouble(diagnosis)) or diagnosis in (
        Diagnosis.SEARCHES_DISAGREE,
        Diagnosis.OVER_TOLERANCE,
    )


def _blind_share(log_weights: Array, draws: int) -> float:
    """The share of posterior draws in places that the proposal would not reach even once."""
    if not len(log_weights):
        return 0.0
    with np.errstate(over="ignore", invalid="ignore"):
        expected_visits = np.cumsum(np.exp(-np.sort(log_weights)[::-1])) * draws / len(log_weights)
    return float(np.mean(expected_visits < 1))
