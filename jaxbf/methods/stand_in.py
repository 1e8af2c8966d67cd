"""A stand-in for the posterior: a normalised density that is fitted to its draws."""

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
from jaxbf.numerics.mixture import Mixture
from jaxbf.numerics.points import Random, evenly_spread

MOST_COMPONENTS = 16
GOOD_VARIANCE = 0.5
"""Of the log weights. Below it, more components would cost more than they gain."""
LEAST_GAIN = 0.05


class StandIn(NamedTuple):
    """For a job of one data set. Points are rows of coordinates in its frame."""

    job: Job
    frame: Frame
    mixture: Mixture

    @staticmethod
    def fit(job: Job, scouted: Scouting, unframed: Array) -> "StandIn":
        """From nearly independent draws. A quarter are held out to choose among the candidates."""
        frame = select(scouted.frame, 0)
        x = convert(job, unframed, job.target.no_frame(), frame)
        train, held_out = x[np.arange(len(x)) % 4 > 0], x[::4]
        weights = np.ones(len(train))

        def score(mixture: Mixture) -> float:
            return log_density_at(mixture, held_out).mean()

        candidates = [Mixture.around(train).refitted(train, weights, 3)]
        peak = select(scouted.modes, np.s_[0, :1])
        if peak.converged & peak.curved:
            # In many dimensions, the curvature knows the covariance better than the draws do.
            laplace = Mixture(np.ones(1), peak.x, peak.basis)
            candidates += [laplace, laplace.refitted(train, weights, 1)]
        best = max(candidates, key=score)
        densities = log_posterior(job, train, frame)
        generator = np.random.default_rng(int(job.seeds[0]))
        room = min(MOST_COMPONENTS, len(train) / (10 * job.target.dimension))
        while np.isfinite(densities).all() and (count := len(best.weights)) * 2 <= room:
            log_weights = densities - log_density_at(best, train)
            if log_weights.var() < GOOD_VARIANCE:
                break
            worst = generator.permutation(np.argsort(log_weights)[-len(train) // 4 :])[: count + 2]
            richer = best.split(train[worst[: MOST_COMPONENTS - count]])
            richer = richer.refitted(train, weights, 12)
            if not score(richer) > score(best) + LEAST_GAIN:
                break
            best = richer
        return StandIn(job, frame, best)

    def framed(self, unframed: Array) -> Array:
        return convert(self.job, unframed, self.job.target.no_frame(), self.frame)

    def log_density(self, x: Array) -> Array:
        parts = np.split(x, range(4 * BLOCK, len(x), 4 * BLOCK))
        return np.concatenate([log_density_at(self.mixture, part) for part in parts])

    def draw(self, seed: Array, block: int, independent: bool = False) -> tuple[Array, Array]:
        """That block of the seed's Sobol' or independent draws, and their log density."""
        proposal = select(Proposal.of(self.mixture, self.frame, MOST_COMPONENTS), 0)
        x, log_density = _draw_block(proposal, seed, block, independent=independent)
        return np.asarray(x), np.asarray(log_density)


def _block(proposal: Proposal, seed: Array, block: Array, independent: bool) -> tuple[Array, Array]:
    points = (Random if independent else evenly_spread)(seed, proposal.means.shape[1] + 1, BLOCK)
    x, log_density = transform(proposal, None, stored(points.block(block, jnp.result_type(float))))
    return x.T, log_density


_draw_block = Program(_block, ["independent"])
