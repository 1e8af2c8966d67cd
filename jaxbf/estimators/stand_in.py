"""A stand-in for the posterior: a normalised density that is fitted to its draws."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxbf.estimators.proposal import Proposal, log_density_at, transform
from jaxbf.estimators.scout import Scouting, scout
from jaxbf.model.bijectors import Centring
from jaxbf.numerics.arrays import Array, barrier
from jaxbf.numerics.linear import column_sums, matmul
from jaxbf.numerics.mixture import Mixture
from jaxbf.numerics.points import Random, evenly_spread
from jaxbf.numerics.special import normal_quantile
from jaxbf.numerics.warp import Warp
from jaxbf.runtime.densities import BLOCK, convert, log_posterior
from jaxbf.runtime.job import Job, select
from jaxbf.runtime.programs import Program

MAX_FITTED_COMPONENTS, MAX_COMPONENTS = 16, 24
GOOD_VARIANCE = 0.5
"""Of the log weights. Below it, more components would cost more than they gain."""
CLOSE_VARIANCE = 0.05
FEW_DIMENSIONS = 4
"""Up to here, heavy tails cost little, as Sobol' points remove most of their noise."""
MIN_GAIN = 0.05
TAIL_DISTANCES = np.array([3.0, 4.5, 6.5, 9])
"""In standard deviations."""
BLIND_LOG_WEIGHT = 2.5
MIN_TAIL_MASS = 2e-3


class StandIn(NamedTuple):
    """For a job of one data set. Points are rows of coordinates in its centring."""

    job: Job
    scouted: Scouting
    mixture: Mixture
    gaussian: bool = False
    """Whether it is the mixture's one Gaussian, and not the heavy-tailed proposal made from it."""
    warp: Warp | None = None
    """If there is one, the mixture's draws pass through it."""
    close: bool = False
    """Whether it is so like the posterior that few draws from it will do."""

    @property
    def centring(self) -> Centring:
        return select(self.scouted.centring, 0)

    @staticmethod
    def fit(job: Job, uncentred: Array) -> "StandIn":
        """From nearly independent draws. A centring takes two more searches, so it is tried second."""
        plain = StandIn._fit(job, scout(job, centring=job.target.uncentred(1)), uncentred)
        if plain.close or not job.target.children:
            return plain
        scouted = scout(job)
        spent = scouted.evaluations + plain.scouted.evaluations + len(uncentred)
        return StandIn._fit(job, scouted._replace(evaluations=spent), uncentred)

    @staticmethod
    def _fit(job: Job, scouted: Scouting, uncentred: Array) -> "StandIn":
        """A quarter of the draws are held out, to choose among the candidates."""
        centring, dimension = select(scouted.centring, 0), job.target.dimension
        x = _framed(job, uncentred, centring)
        density, fitting = log_posterior(job, x, centring), np.arange(len(x)) % 4 > 0
        train, held_out = x[fitting], x[::4]
        candidates = [StandIn(job, scouted, each) for each in _ellipsoids(scouted, train)]
        if not np.isfinite(density).all():
            return candidates[0]

        def log_weights(candidate: StandIn) -> Array:
            return density[::4] - candidate.log_density(held_out)

        def spread(candidate: StandIn) -> float:
            return log_weights(candidate).var()

        start = min((each._replace(gaussian=True) for each in candidates), key=spread)
        warped = start._warped(train, density[fitting])
        before, after = log_weights(start), log_weights(warped)
        # On a plateau or a ridge, the weights would also even out under a proposal far too wide.
        better = after.var() < before.var() and after.mean() < before.mean() + MIN_GAIN
        light, least = (warped, after.var()) if better else (start, before.var())
        if least > GOOD_VARIANCE + dimension / 50:
            best = min(candidates, key=lambda each: log_weights(each).mean())
            good = spread(best) < GOOD_VARIANCE + dimension / 50
            ellipsoid = best.mixture
            rivals = [best if good else best._enriched(train, held_out, spread)]
        else:
            # Where the posterior is nearly Gaussian, heavy tails would only add noise.
            ellipsoid, heavy = light.mixture, light._replace(gaussian=False)
            handicap = 2 if dimension <= FEW_DIMENSIONS else 0.5
            rivals = [light, heavy] if handicap * least < spread(heavy) else [heavy]
        return _seeing_tails(rivals, ellipsoid, log_weights, np.quantile(density, 0.9))

    def _warped(self, x: Array, density: Array) -> "StandIn":
        (mean,), (basis,) = self.mixture.means, self.mixture.bases
        standard = Mixture(np.ones(1), np.zeros((1, len(mean))), np.eye(len(mean))[None])
        with np.errstate(all="ignore"):
            return self._replace(mixture=standard, warp=Warp.fit(mean, basis, x.T, density))

    def _enriched(self, train: Array, held_out: Array, spread: Callable) -> "StandIn":
        """With more components, for as long as they help."""
        generator = np.random.default_rng(int(self.job.seeds[0]))
        count = len(self.mixture.weights)
        if 2 * count >= min(MAX_FITTED_COMPONENTS, len(train) / (10 * train.shape[1])):
            return self
        worst = generator.permutation(np.argsort(self.log_density(train))[: len(train) // 2])
        grown = self.mixture.split(train[worst[: count + 2]])
        richer = self._replace(mixture=grown.refitted(train, np.ones(len(train)), 12))
        if not np.mean(richer.log_density(held_out) - self.log_density(held_out)) > MIN_GAIN:
            return self
        return (
            richer._enriched(train, held_out, spread) if spread(richer) > GOOD_VARIANCE else richer
        )

    def _reaching(self, points: Array, masses: Array, basis: Array) -> "StandIn":
        """With a component at each of the heaviest of these points."""
        kept = np.argsort(-masses)[: MAX_COMPONENTS - len(self.mixture.weights)]
        tails = Mixture(np.sqrt(masses[kept]), points[kept], np.stack([basis] * len(kept)))
        return self._replace(mixture=self.mixture.joined(tails, min(0.05 + masses.sum(), 0.3)))

    def framed(self, uncentred: Array) -> Array:
        return _framed(self.job, uncentred, self.centring)

    def log_density(self, x: Array) -> Array:
        def at(part: Array) -> Array:
            y, log_volume = (
                (part.T, 0) if self.warp is None else self.warp.straighten(part.T.copy())
            )
            if not self.gaussian:
                return log_density_at(self.mixture, y.T) - log_volume
            (distances,) = self.mixture.distances(y.T)
            return _log_normal(distances, len(y), self.mixture.log_volumes + log_volume)

        return np.concatenate([at(part) for part in np.split(x, range(BLOCK, len(x), BLOCK))])

    def draw(self, seed: Array, block: int, independent: bool = False) -> tuple[Array, Array]:
        """That block of the seed's Sobol' or independent draws, and their log density."""
        proposal = select(Proposal.of(self.mixture, self.centring, MAX_COMPONENTS), 0)
        x, log_density = _block(proposal, self.warp, seed, block, self.gaussian, independent)
        return np.asarray(x), np.asarray(log_density)


def _seeing_tails(
    rivals: list[StandIn], ellipsoid: Mixture, log_weights: Callable, high_density: float
) -> StandIn:
    """The first rival that reaches the posterior's tails, or else the last, extended to them.

    A sampler that shuns a tail, such as a funnel's neck, must not hide it from the bridge.
    """
    first, probes = rivals[0], _tail_probes(ellipsoid)
    points = probes if first.warp is None else first.warp.bend(probes.T)[0].T
    far = log_posterior(first.job, points, first.centring)
    masses = np.exp(np.minimum(far - max(far[0], high_density), 0))
    # The probes are central in the other coordinates, where small misfits of width add up.
    limit = max(BLIND_LOG_WEIGHT, points.shape[1] / 4)
    for rival in rivals:
        usual = log_weights(rival)
        least = MIN_TAIL_MASS / (100 if rival.gaussian and points.shape[1] <= FEW_DIMENSIONS else 1)
        excess = far - rival.log_density(points) - np.median(usual)
        if not (blind := (excess > limit) & (masses > least)).any():
            return rival._replace(close=usual.var() < CLOSE_VARIANCE)
    return rival._reaching(probes[blind], masses[blind], ellipsoid.bases[0])


def _framed(job: Job, x: Array, centring: Centring) -> Array:
    return (
        convert(job, x, job.target.uncentred(), centring) if np.any(centring.root_precision) else x
    )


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
    proposal: Proposal,
    warp: Warp | None,
    seed: Array,
    block: Array,
    gaussian: bool,
    independent: bool,
) -> tuple[Array, Array]:
    """Skewness is most of what one ellipsoid leaves out, and it cancels in a mirrored pair."""
    count, dimension = proposal.means.shape
    mirrored = count == 1 and not independent
    points = Random if independent else evenly_spread
    u = points(seed, dimension + (not gaussian), BLOCK // (1 + mirrored))
    u = barrier(u.block(block, proposal.means.dtype))
    if gaussian:
        z = barrier(normal_quantile(u))
        x = proposal.means.T + matmul(proposal.bases[0], z)
        log_density = _log_normal(column_sums(z**2), dimension, proposal.log_volumes)
    else:
        x, log_density = transform(proposal, None, u)
    if mirrored:
        x, log_density = jnp.hstack([x, 2 * proposal.means.T - x]), jnp.tile(log_density, 2)
    x, log_volume = (x, 0) if warp is None else warp.bend(barrier(x))
    return x.T, log_density - log_volume
