"""A stand-in for the posterior: a normalised density that is fitted to its draws."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxbf.execution.programs import Program
from jaxbf.methods.job import Job, select
from jaxbf.methods.proposal import Proposal, log_density_at, transform
from jaxbf.methods.scout import Scouting
from jaxbf.methods.tempering import BLOCK, convert, log_posterior
from jaxbf.model.charts import Frame
from jaxbf.numerics.arrays import Array, stored
from jaxbf.numerics.linear import column_sums, matmul
from jaxbf.numerics.mixture import Mixture
from jaxbf.numerics.points import Random, evenly_spread
from jaxbf.numerics.special import normal_quantile

MOST_FITTED_COMPONENTS, MOST_COMPONENTS = 16, 24
GOOD_VARIANCE = 0.5
"""Of the log weights. Below it, more components would cost more than they gain."""
LEAST_GAIN = 0.05
TAIL_DISTANCES = np.array([3.0, 4.5, 6.5, 9])
"""In standard deviations."""
BLIND_LOG_WEIGHT = 2.5
LEAST_TAIL_MASS = 2e-3


class StandIn(NamedTuple):
    """For a job of one data set. Points are rows of coordinates in its frame."""

    job: Job
    frame: Frame
    mixture: Mixture
    gaussian: bool = False
    """Whether it is the mixture's one Gaussian, and not the heavy-tailed proposal made from it."""

    @staticmethod
    def fit(job: Job, scouted: Scouting, unframed: Array) -> "StandIn":
        """From nearly independent draws. A quarter are held out to choose among the candidates."""
        frame = select(scouted.frame, 0)
        x = convert(job, unframed, job.target.no_frame(), frame)
        train, held_out = x[np.arange(len(x)) % 4 > 0], x[::4]
        candidates = [StandIn(job, frame, each) for each in _ellipsoids(scouted, train)]
        best = max(candidates, key=lambda each: each.log_density(held_out).mean())
        probes = _tail_probes(best.mixture)
        density, far = np.split(log_posterior(job, np.vstack([x, probes]), frame), [len(x)])
        if not np.isfinite(density).all():
            return best

        def spread(candidate: StandIn) -> float:
            return (density - candidate.log_density(x)).var()

        light = min((each._replace(gaussian=True) for each in candidates), key=spread)
        if min(spread(best), spread(light)) > GOOD_VARIANCE + job.target.dimension / 50:
            rivals = [best._enriched(train, held_out, spread)]
        else:
            # Where the posterior is nearly Gaussian, heavy tails would only add noise. In few
            # dimensions, though, Sobol' points remove most of it.
            handicap = 2 if job.target.dimension <= 4 else 0.5
            rivals = [light, best] if handicap * spread(light) < spread(best) else [best]

        # A sampler that shuns a tail, such as a funnel's neck, must not hide it from the bridge.
        masses = np.exp(np.minimum(far - max(far[0], np.quantile(density, 0.9)), 0))
        for rival in rivals:
            excess = far - rival.log_density(probes) - np.median(density - rival.log_density(x))
            if not (blind := (excess > BLIND_LOG_WEIGHT) & (masses > LEAST_TAIL_MASS)).any():
                return rival
        return rival._reaching(probes[blind], masses[blind], best.mixture.bases[0])

    def _enriched(self, train: Array, held_out: Array, spread: Callable) -> "StandIn":
        """With more components, for as long as they help."""
        generator = np.random.default_rng(int(self.job.seeds[0]))
        count = len(self.mixture.weights)
        if 2 * count >= min(MOST_FITTED_COMPONENTS, len(train) / (10 * train.shape[1])):
            return self
        worst = generator.permutation(np.argsort(self.log_density(train))[: len(train) // 2])
        grown = self.mixture.split(train[worst[: count + 2]])
        richer = self._replace(mixture=grown.refitted(train, np.ones(len(train)), 12))
        if not np.mean(richer.log_density(held_out) - self.log_density(held_out)) > LEAST_GAIN:
            return self
        return (
            richer._enriched(train, held_out, spread) if spread(richer) > GOOD_VARIANCE else richer
        )

    def _reaching(self, points: Array, masses: Array, basis: Array) -> "StandIn":
        """With a component at each of the heaviest of these points."""
        kept = np.argsort(-masses)[: MOST_COMPONENTS - len(self.mixture.weights)]
        tails = Mixture(np.sqrt(masses[kept]), points[kept], np.stack([basis] * len(kept)))
        return self._replace(mixture=self.mixture.joined(tails, min(0.05 + masses.sum(), 0.3)))

    def framed(self, unframed: Array) -> Array:
        return convert(self.job, unframed, self.job.target.no_frame(), self.frame)

    def log_density(self, x: Array) -> Array:
        def at(part: Array) -> Array:
            if not self.gaussian:
                return log_density_at(self.mixture, part)
            return _log_normal(
                self.mixture.distances(part)[0], x.shape[1], self.mixture.log_volumes
            )

        return np.concatenate([at(part) for part in np.split(x, range(BLOCK, len(x), BLOCK))])

    def draw(self, seed: Array, block: int, independent: bool = False) -> tuple[Array, Array]:
        """That block of the seed's Sobol' or independent draws, and their log density."""
        proposal = select(Proposal.of(self.mixture, self.frame, MOST_COMPONENTS), 0)
        x, log_density = _block(proposal, seed, block, self.gaussian, independent)
        return np.asarray(x), np.asarray(log_density)


def _ellipsoids(scouted: Scouting, x: Array) -> list[Mixture]:
    """In many dimensions, the curvature at the mode knows the covariance better than draws do."""
    weights, peak = np.ones(len(x)), select(scouted.modes, np.s_[0, :1])
    moments = Mixture.around(x).refitted(x, weights, 2)
    if not (peak.converged & peak.curved):
        return [moments]
    laplace = Mixture(np.ones(1), peak.x, peak.basis)
    return [moments, laplace, laplace.refitted(x, weights, 1)]


def _tail_probes(ellipsoid: Mixture) -> Array:
    """The centre, then points far out in each coordinate, with the others at their means there."""
    (mean,), (basis,) = ellipsoid.means, ellipsoid.bases
    steps = basis @ basis.T / np.linalg.norm(basis, axis=1)[:, None]
    offsets = np.multiply.outer([*TAIL_DISTANCES, *-TAIL_DISTANCES], steps)
    return np.vstack([mean, mean + offsets.reshape(-1, len(mean))])


def _log_normal(distances: Array, dimension: int, log_volume: Array) -> Array:
    return -(distances + dimension * np.log(2 * np.pi)) / 2 - log_volume


@partial(Program, static_argnames=["gaussian", "independent"])
def _block(
    proposal: Proposal, seed: Array, block: Array, gaussian: bool, independent: bool
) -> tuple[Array, Array]:
    """Skewness is most of what one ellipsoid leaves out, and it cancels in a mirrored pair."""
    count, dimension = proposal.means.shape
    mirrored = count == 1 and not independent
    points = Random if independent else evenly_spread
    u = points(seed, dimension + (not gaussian), BLOCK // (1 + mirrored))
    u = stored(u.block(block, proposal.means.dtype))
    if gaussian:
        z = stored(normal_quantile(u))
        x = proposal.means.T + matmul(proposal.bases[0], z)
        log_density = _log_normal(column_sums(z**2), dimension, proposal.log_volumes)
    else:
        x, log_density = transform(proposal, None, u)
    if mirrored:
        return jnp.vstack([x.T, 2 * proposal.means - x.T]), jnp.tile(log_density, 2)
    return x.T, log_density
