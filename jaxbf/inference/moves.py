"""Markov moves for a population of chains, the columns, under a tempered posterior.

Each half of the population is moved by a kernel that the other half has tuned.
"""

from typing import NamedTuple

import numpy as np

from jaxbf.inference import policy
from jaxbf.inference.problem import Problem, possible
from jaxbf.numerics import special
from jaxbf.numerics.arrays import Array, barrier, namespace
from jaxbf.numerics.hashing import derive
from jaxbf.numerics.loops import fori_loop
from jaxbf.numerics.points import uniforms

DE_STEPS, LEAPFROG_STEPS = 8, 8
DE_ACCEPTANCE, HMC_ACCEPTANCE = 0.25, 0.7


class Chains(NamedTuple):
    x: Array
    log_prior: Array
    log_likelihood: Array
    de_size: Array
    hmc_size: Array
    broken: Array
    """A proposal at which the likelihood was NaN, if there has been one; else NaN."""

    @staticmethod
    def at(x: Array) -> "Chains":
        """Their densities are unknown until they have been moved."""
        xp = namespace(x)
        unknown, sizes = xp.zeros(x.shape[1]), xp.asarray([len(x) ** -0.5, 0.4])
        return Chains(x, unknown, unknown, sizes[0], sizes[1], xp.full(len(x), np.nan))


def uses_hmc(problem: Problem) -> bool:
    continuous = problem.dimension - sum(problem.integers)
    return continuous >= policy.MIN_HMC_DIMENSION and problem.has_gradient


def sweep_size(problem: Problem) -> int:
    """The evaluations of each chain in one sweep."""
    return DE_STEPS + 1 + (LEAPFROG_STEPS + 1) * uses_hmc(problem)


def sweep(
    problem: Problem, seed: Array, chains: Chains, beta: Array, scales: Array | None = None
) -> Chains:
    """A phase: a trajectory of HMC, if the model suits it, and some steps of DE-MC."""
    if uses_hmc(problem):
        chains = hmc(problem, derive(seed, "hmc"), chains, beta)
    return de_mc(problem, seed, chains, beta, scales)


def _tuned(size: Array, excess_acceptance: Array) -> Array:
    xp = namespace(size, excess_acceptance)
    return xp.minimum(size * xp.exp(3 * excess_acceptance), 1.0)


def de_mc(
    problem: Problem, seed: Array, chains: Chains, beta: Array, scales: Array | None
) -> Chains:
    """Differential evolution (ter Braak 2006): step by the difference of two other chains.

    It needs no gradient. A whole difference can jump between modes, and a difference in only a
    few coordinates can change one integer or one period. Neither follows a thin, curved ridge, so
    if each chain has a local scale, some steps are a random walk in that.
    """
    xp, (dimension, count) = problem.xp, chains.x.shape
    guides = chains.x.reshape(dimension, 2, -1)[:, ::-1]

    def step(index: Array, state: tuple[Chains, Array]) -> tuple[Chains, Array]:
        now, accepted = state
        u = uniforms(derive(seed, index), dimension + 4, count)
        (kind, spread, sign, threshold), choice = u[:4], u[4:]
        first, second = (derive(seed, index, np.arange(2)) % count).astype(int)
        difference = (xp.roll(guides, first, 2) - xp.roll(guides, second, 2)).reshape(dimension, -1)
        tuned, partial = kind < 0.55, kind > 0.7
        free = xp.minimum(1, xp.exp(3 - 6 * spread))
        factor = xp.where(tuned, now.de_size * xp.exp(3 * spread - 1.5), free)
        # Step 0 only evaluates the chains, so that the density is compiled once.
        factor = barrier(xp.where(sign < 0.5, factor, -factor) * (index > 0))
        change = xp.where(partial & (choice > 1.3 / dimension), 0, factor * difference)
        if scales is not None:
            walk = (index > 0) * xp.exp(2 * spread) * (scales * (choice - 0.5)).sum(1)
            change, tuned = xp.where((kind > 0.25) & (kind < 0.85), walk, change), kind <= 0.25
        x = barrier(now.x + change)
        log_prior, log_likelihood = problem.log_densities(x)
        gain = possible(log_prior + beta * log_likelihood)
        gain -= possible(now.log_prior + beta * now.log_likelihood)
        accept = barrier((special.log(threshold) < gain) | (index == 0))
        broken = ~(log_likelihood < np.inf) & (log_prior > -np.inf)
        now = now._replace(
            x=xp.where(accept, x, now.x),
            log_prior=xp.where(accept, log_prior, now.log_prior),
            log_likelihood=xp.where(accept, log_likelihood, now.log_likelihood),
            broken=xp.where(broken.any(), x[:, broken.argmax()], now.broken),
        )
        return now, accepted + (accept & tuned) * (index > 0) / tuned.mean(dtype=float)

    moved, accepted = fori_loop(xp, 0, DE_STEPS + 1, step, (chains, xp.zeros(count)))
    acceptance = accepted.mean() / DE_STEPS
    return moved._replace(de_size=_tuned(moved.de_size, acceptance - DE_ACCEPTANCE))


def hmc(problem: Problem, seed: Array, chains: Chains, beta: Array) -> Chains:
    """Hamiltonian Monte Carlo (Neal 2011), preconditioned by the other half's covariance."""
    xp, (dimension, count) = problem.xp, chains.x.shape
    u, ones = uniforms(seed, dimension + 2, count), xp.ones(count)
    momentum = special.normal_quantile(u[2:])
    # Step sizes vary by chain, as no one size suits both a funnel's neck and its mouth.
    stride = chains.hmc_size * xp.exp(2 * u[0] - 1.5)
    roots = [_covariance_root(half, problem.integers) for half in xp.split(chains.x, 2, 1)[::-1]]

    def by_halves(matrices: list[Array], columns: Array) -> Array:
        return xp.hstack([a @ b for a, b in zip(matrices, xp.split(columns, 2, 1), strict=True)])

    def leap(index: Array, state: tuple) -> tuple:
        position, velocity, first, _ = state
        position = position + (index > 0) * stride * by_halves(roots, velocity)
        value, gradient = problem.gradients(position, ones, beta * ones)
        kick = xp.where(index % LEAPFROG_STEPS == 0, 0.5, 1.0) * stride
        velocity = velocity + kick * by_halves([root.T for root in roots], gradient)
        return position, velocity, xp.where(index == 0, value, first), value

    end, velocity, before, after = fori_loop(
        xp, 0, LEAPFROG_STEPS + 1, leap, (chains.x, momentum, ones, ones)
    )
    gain = possible(after) - before + ((momentum**2).sum(0) - (velocity**2).sum(0)) / 2
    accept = special.log(u[1]) < gain
    size = _tuned(chains.hmc_size, accept.mean(dtype=float) - HMC_ACCEPTANCE)
    return chains._replace(x=xp.where(accept, end, chains.x), hmc_size=size)


def _covariance_root(guides: Array, integers: list[bool]) -> Array:
    """Shrunk towards the diagonal where guides are few. Integers are left where they are."""
    xp, (dimension, count) = namespace(guides), guides.shape
    ordered = xp.sort(guides[:, :: max(1, count // 128)], 1)
    low, middle, high = ordered[:, (ordered.shape[1] * np.array([0.05, 0.5, 0.95])).astype(int)].T
    width = high - low + 1e-12 * abs(middle) + 1e-30
    standard = xp.nan_to_num((guides - middle[:, None]) / width[:, None]).clip(-3, 3)
    covariance = xp.cov(standard)
    ridge = xp.diag(covariance) * ((dimension / count) ** 2 + 1e-9) + 1e-12
    root = xp.linalg.cholesky(covariance + xp.diag(ridge))
    return (width * np.logical_not(integers))[:, None] * root
