"""A stand-in for the posterior: a normalised density that is fitted to its draws."""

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

MOST_COMPONENTS = 16
GOOD_VARIANCE = 0.5
"""Of the log weights. Below it, more components would cost more than they gain."""
LEAST_GAIN = 0.05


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
        held_out, density = np.arange(len(x)) % 4 == 0, log_posterior(job, x, frame)
        train = x[~held_out]
        weights = np.ones(len(train))

        candidates = [Mixture.around(train).refitted(train, weights, 2)]
        peak = select(scouted.modes, np.s_[0, :1])
        if peak.converged & peak.curved:
            # In many dimensions, the curvature knows the covariance better than the draws do.
            laplace = Mixture(np.ones(1), peak.x, peak.basis)
            candidates += [laplace, laplace.refitted(train, weights, 1)]

        def score(candidate: StandIn) -> float:
            return candidate.log_density(x[held_out]).mean()

        best = max((StandIn(job, frame, mixture) for mixture in candidates), key=score)
        if not np.isfinite(density).all():
            return best
        generator = np.random.default_rng(int(job.seeds[0]))
        room = min(MOST_COMPONENTS, len(train) / (10 * job.target.dimension))
        log_weights = density - best.log_density(x)
        while log_weights.var() > GOOD_VARIANCE and (count := len(best.mixture.weights)) < room / 2:
            worst = generator.permutation(np.argsort(log_weights[~held_out])[-len(train) // 4 :])
            grown = best.mixture.split(train[worst[: count + 2]])
            richer = best._replace(mixture=grown.refitted(train, weights, 12))
            if not score(richer) > score(best) + LEAST_GAIN:
                break
            best, log_weights = richer, density - richer.log_density(x)
        if len(best.mixture.weights) > 1 or log_weights.var() > GOOD_VARIANCE:
            return best
        # Where the posterior is nearly Gaussian, heavy tails would only add noise. In few
        # dimensions, though, Sobol' points remove most of it.
        rivals = [best, *(StandIn(job, frame, each, gaussian=True) for each in candidates)]
        handicap = 2 if job.target.dimension <= 4 else 0.5
        return min(rivals, key=lambda c: (density - c.log_density(x)).var() * handicap**c.gaussian)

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
        capacity = max(len(self.mixture.weights), MOST_COMPONENTS)
        proposal = select(Proposal.of(self.mixture, self.frame, capacity), 0)
        x, log_density = _block(proposal, seed, block, self.gaussian, independent)
        return np.asarray(x), np.asarray(log_density)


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
