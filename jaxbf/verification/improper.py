"""Improper priors, whose arbitrary constants cancel if every compared model has the same ones."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbf.inference.newton import maximise, stencil_of_gradients, stencil_of_values
from jaxbf.inference.problem import unnormalised
from jaxbf.model.model import Arrays
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array, is_traced
from jaxbf.numerics.trees import select
from jaxbf.runtime.job import Job
from jaxbf.runtime.problems import TracedProblem

_PROBES = np.array([-1.3, 0.4, 2.1])
_LAST_LOG = 256.0
"""The furthest distance at which a coordinate that is a logarithm has not overflowed."""
_DISTANCES = np.array([1, 4, 16, 64, _LAST_LOG, 1e4, 1e6, 1e8, 1e10, 1e12])


def require_shared(jobs: Sequence[Job]) -> None:
    """Refuse an improper prior, unless all the models have that very prior."""
    names = dict.fromkeys(name for job in jobs for name in job.target.improper)
    if not names:
        return
    for name in names:
        if not all(name in job.target.improper for job in jobs):
            raise ValueError(
                f"The prior of {name!r} is improper, and only some of the models have it, so its "
                "arbitrary constant does not cancel. Give it a proper prior, such as a Normal "
                "with a width that you can defend."
            )
    found = [job.run(_prior_at_probes, work=1) for job in jobs]
    for name in () if is_traced(found) else names:
        first, *others = (each[name] for each in found)
        if not np.isfinite(first).all(-1).any():
            raise ValueError(
                f"The improper prior of {name!r} has no finite density. Write a flat prior as "
                "dist.ImproperUniform(constraints.real, (), ()), or give it a proper prior."
            )
        if not all(
            each.shape == first.shape and np.allclose(each, first, equal_nan=True)
            for each in others
        ):
            raise ValueError(
                f"The models have different improper priors on {name!r}, so the arbitrary "
                "constants do not cancel. Give all of them the same one, or proper priors."
            )


def _prior_at_probes(target: Target, data: Arrays, _seed: Array) -> Arrays:
    """At a few coordinates, each improper parameter's value followed by its log density."""

    def at(x: Array) -> Arrays:
        found = {}

        def choose(name: str, _: Any, bijector: Any) -> Array:
            value, log_prior = bijector.constrain(jnp.full(bijector.shape, x))
            found[name] = jnp.append(value.ravel(), log_prior)
            return value

        target.walk(data, choose)
        return {name: found[name] for name in target.improper}

    return jax.vmap(at)(_PROBES)


def diverges(job: Job) -> Array:
    """For each data set, whether the posterior is itself improper.

    Each coordinate with an improper prior is led far out, both ways, while the others follow the
    ridge. The posterior is improper if the mass per decade, by Laplace's method, does not fall.
    """
    return job.run(_diverges)


def _diverges(target: Target, data: Arrays, _seed: Array) -> Array:
    axes = np.eye(target.dimension)
    own = np.concatenate([axes[target.coordinates[name]] for name in target.improper])

    def log_posterior(x: Array) -> Array:
        value = unnormalised(*target.log_densities(x, data, None))
        return jnp.where(value < np.inf, value, -np.inf)

    def tail_persists(direction: Array) -> Array:
        led = direction != 0

        def step(state: tuple, distances: Array) -> tuple[tuple, tuple]:
            (x, trend), (before, distance) = state, distances

            def pinned(x: Array) -> tuple[Array, Array]:
                far = log_posterior(jnp.where(led, distance * direction, x))
                return far, -jnp.sum(jnp.where(led, x, 0) ** 2) / 2

            starts = jnp.stack([x, x + (distance - before) * trend])
            start = starts[jnp.add(*jax.vmap(pinned)(starts)).argmax()]
            problem = TracedProblem(target, data, None, lambda _target, x, *_: pinned(x))
            problem.vectorised  # noqa: B018
            stencil = (stencil_of_gradients if problem.has_gradient else stencil_of_values)(problem)
            ones = np.ones(target.dimension)
            ends, _ = maximise(problem, stencil, start[:, None], ones, jnp.ones(1), 60, 1e-8)
            top = select(ends, 0)
            log_mass = top.value + jnp.log(jnp.diag(top.scale)).sum() + jnp.log(distance)
            return (top.x, (top.x - x) / (distance - before)), (log_mass, top.converged)

        start: tuple = jnp.zeros(target.dimension), jnp.zeros(target.dimension)
        steps = np.column_stack([np.append(0, _DISTANCES[:-1]), _DISTANCES])
        _, (log_mass, converged) = lax.scan(step, start, steps)
        last = jnp.where(jnp.isfinite(log_mass), np.arange(len(steps)), 0).max()
        # Anywhere else, the density has ended at a wall and not by overflow.
        open_ended = jnp.isin(jnp.asarray(_DISTANCES)[last], np.array([_LAST_LOG, _DISTANCES[-1]]))
        # A search that stopped short understates its mass, so look back to one that finished.
        order = np.arange(len(steps))
        finished = jnp.where(converged & (order < last), order, last - 3).max()
        before = jnp.where((order >= finished) & (order < last), log_mass, -np.inf).max()
        # If none of the last few finished, they may have stopped anywhere.
        recent = (order >= last - 3) & (order < last)
        erratic = ~(converged & recent).any() & (
            jnp.where(recent, log_mass, np.inf).min() < log_mass[last] - 100
        )
        return open_ended & (
            log_mass[last]
            > jnp.where(erratic, jnp.where(order < last, log_mass, -np.inf).max(), before) - 0.1
        )

    return lax.map(tail_persists, np.concatenate([own, -own])).any()
