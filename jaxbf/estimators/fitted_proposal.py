"""A proposal that is fitted to posterior draws, for one data set."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxbf.estimators.mode_search import find_modes
from jaxbf.inference.mixture import Mixture
from jaxbf.inference.modes import Modes
from jaxbf.inference.proposal import Proposal
from jaxbf.inference.search import Search
from jaxbf.inference.transport import Transport
from jaxbf.inference.transport_fits import fit_to_values
from jaxbf.numerics import radial
from jaxbf.numerics.arrays import Array, barrier
from jaxbf.numerics.linear import column_sums
from jaxbf.numerics.points import Random, evenly_spread
from jaxbf.numerics.special import normal_quantile
from jaxbf.numerics.trees import select
from jaxbf.runtime.programs import Program
from jaxbf.runtime.runner import Runner

BLOCK = 4096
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


class FittedProposal(NamedTuple):
    """Points are columns, in the runner's coordinates."""

    runner: Runner
    search: Search
    proposal: Proposal
    normal: bool = False
    """Whether the map starts from a normal distribution, and not from the heavy-tailed one."""
    close: bool = False
    """Whether it is so like the posterior that few draws from it will do."""

    @staticmethod
    def fit(runner: Runner, uncentred: Array) -> "FittedProposal":
        """From nearly independent draws. Centring takes more searches, so it is tried second."""
        plain = _fit(*find_modes(runner, centre=False)[:2], uncentred)
        if plain.close or runner.centring is None:
            return plain
        runner, search, _ = find_modes(runner)
        spent = search.evaluations + plain.search.evaluations + uncentred.shape[1]
        return _fit(runner, search._replace(evaluations=spent), uncentred)

    def centred(self, uncentred: Array) -> Array:
        return _centred(self.runner, uncentred)

    def log_density(self, x: Array) -> Array:
        def at(part: Array) -> Array:
            if not self.normal:
                return self.proposal.log_density(part)
            y, log_jacobian = self.proposal.transport.inverse(part)
            return _log_normal(y) - log_jacobian

        return np.concatenate(
            [at(part) for part in np.split(x, range(BLOCK, x.shape[1], BLOCK), 1)]
        )

    def draw(self, seed: Array, block: int, independent: bool = False) -> tuple[Array, Array]:
        """That block of the seed's Sobol' or independent draws, and their log density."""
        transport, mixture = self.proposal
        proposal = Proposal(transport, mixture and mixture.with_places(MAX_COMPONENTS))
        x, log_density = _block(proposal, seed, block, self.normal, independent)
        return np.asarray(x), np.asarray(log_density)


def _centred(runner: Runner, x: Array) -> Array:
    return (
        runner.problem().centred(x)
        if runner.centring and runner.centring.root_precision.any()
        else x
    )


def _fit(runner: Runner, search: Search, uncentred: Array) -> FittedProposal:
    """A quarter of the draws are held out, to choose among the candidates."""
    x, dimension = _centred(runner, uncentred), len(uncentred)
    density, fitting = runner.problem().log_posterior(x), np.arange(x.shape[1]) % 4 > 0
    train, held_out = x[:, fitting], x[:, ::4]
    ellipsoids = _ellipsoids(select(search.modes, np.s_[0, :1]), train)
    candidates = [FittedProposal(runner, search, Proposal(each)) for each in ellipsoids]
    if not np.isfinite(density).all():
        return candidates[0]

    def log_weights(candidate: FittedProposal) -> Array:
        return density[::4] - candidate.log_density(held_out)

    def spread(candidate: FittedProposal) -> float:
        return float(log_weights(candidate).var())

    start = min((each._replace(normal=True) for each in candidates), key=spread)
    centre, scale = start.proposal.transport[:2]
    bent = start._replace(proposal=Proposal(fit_to_values(centre, scale, train, density[fitting])))
    before, after = log_weights(start), log_weights(bent)
    # On a plateau or a ridge, the weights would also even out under a proposal far too wide.
    better = after.var() < before.var() and after.mean() < before.mean() + MIN_GAIN
    light, least = (bent, after.var()) if better else (start, before.var())
    if least > (good := GOOD_VARIANCE + dimension / 50):
        best = min(candidates, key=lambda each: log_weights(each).mean())
        rivals = [best if spread(best) < good else _enriched(best, train, held_out, spread)]
    else:
        # Where the posterior is nearly Gaussian, heavy tails would only add noise.
        heavy, handicap = light._replace(normal=False), 2 if dimension <= FEW_DIMENSIONS else 0.5
        rivals = [light, heavy] if handicap * least < spread(heavy) else [heavy]
    return _reaching_the_tails(rivals, log_weights, np.quantile(density, 0.9))


def _ellipsoids(mode: Modes, x: Array) -> list[Transport]:
    """In many dimensions, the curvature at the mode knows the covariance better than draws do."""
    weights = np.ones(x.shape[1])
    found = [Mixture.around(x).refitted(x, weights, 2)]
    if mode.regular[0]:
        found += [
            laplace := Mixture(np.ones(1), mode.x, mode.scale),
            laplace.refitted(x, weights, 1),
        ]
    return [Transport(each.centres[0], each.scales[0], each.log_dets[0]) for each in found]


def _enriched(
    fitted: FittedProposal, train: Array, held_out: Array, spread: Callable
) -> FittedProposal:
    """With more components, for as long as they help."""
    (transport, mixture), (dimension, size) = fitted.proposal, train.shape
    mixture = mixture or Mixture.standard(dimension)
    if 2 * (count := len(mixture.weights)) >= min(MAX_FITTED_COMPONENTS, size / (10 * dimension)):
        return fitted
    generator, (y, _) = (
        np.random.default_rng(int(fitted.runner.job.seeds[0])),
        transport.inverse(train),
    )
    worst = generator.permutation(np.argsort(fitted.log_density(train))[: size // 2])
    grown = mixture.with_places(2 * count + 2).split(y[:, worst[: 2 * count + 2]], count + 2)
    richer = fitted._replace(proposal=Proposal(transport, grown.refitted(y, np.ones(size), 12)))
    if not np.mean(richer.log_density(held_out) - fitted.log_density(held_out)) > MIN_GAIN:
        return fitted
    return _enriched(richer, train, held_out, spread) if spread(richer) > GOOD_VARIANCE else richer


def _reaching_the_tails(
    rivals: list[FittedProposal], log_weights: Callable, high_density: float
) -> FittedProposal:
    """The first rival that reaches the posterior's tails, or else the last, extended to them.

    A sampler that shuns a tail, such as a funnel's neck, must not hide it from the bridge.
    """
    transport = rivals[0].proposal.transport
    dimension = len(transport.centre)
    # Far out in each coordinate, with the others at their means there.
    directions = transport.scale.T / np.linalg.norm(transport.scale, axis=1)
    probes = np.hstack(
        [np.zeros((dimension, 1)), np.kron([*TAIL_DISTANCES, *-TAIL_DISTANCES], directions)]
    )
    points, _ = transport.forward(probes)
    far = rivals[0].runner.problem().log_posterior(points)
    masses = np.exp(np.minimum(far - max(far[0], high_density), 0))
    # The probes are central in the other coordinates, where small misfits of width add up.
    limit = max(BLIND_LOG_WEIGHT, dimension / 4)
    for rival in rivals:
        usual = log_weights(rival)
        least = MIN_TAIL_MASS / (100 if rival.normal and dimension <= FEW_DIMENSIONS else 1)
        excess = far - rival.log_density(points) - np.median(usual)
        if not (blind := (excess > limit) & (masses > least)).any():
            return rival._replace(close=usual.var() < CLOSE_VARIANCE)
    known = rival.proposal.mixture or Mixture.standard(dimension)
    kept = np.flatnonzero(blind)[np.argsort(-masses[blind])][: MAX_COMPONENTS - len(known.weights)]
    tails = Mixture(
        np.sqrt(masses[kept]), probes.T[kept], np.tile(np.eye(dimension), (len(kept), 1, 1))
    )
    both = known.joined(tails, min(0.05 + masses[blind].sum(), 0.3))
    return rival._replace(proposal=Proposal(transport, both))


def _log_normal(y: Array) -> Array:
    return radial.log_normal(column_sums(y**2), len(y))


@partial(Program, static_argnames=["normal", "independent"])
def _block(proposal: Proposal, seed: Array, block: Array, normal: bool, independent: bool) -> tuple:
    """Skewness is most of what one ellipsoid leaves out, and it cancels in a mirrored pair."""
    centre = proposal.transport.centre
    mirrored = proposal.mixture is None and not independent
    points = (Random if independent else evenly_spread)(
        seed, len(centre) + (not normal), BLOCK // (1 + mirrored)
    )
    u = barrier(points.block(block, centre.dtype))
    if normal:
        log_density = _log_normal(y := barrier(normal_quantile(u)))
    else:
        y, log_density, _ = proposal.base_draws(u)
    if mirrored:
        y, log_density = jnp.hstack([y, -y]), jnp.tile(log_density, 2)
    x, log_jacobian = proposal.transport.forward(barrier(y))
    return x, log_density - log_jacobian
