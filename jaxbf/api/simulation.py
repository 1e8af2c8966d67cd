"""Artificial data from a model."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbf.compiler import Vectorised
from jaxbf.model.checks import require_covariates
from jaxbf.model.data import Data
from jaxbf.model.distributions import unwrap
from jaxbf.model.indices import misindexed_data_sets, stray_index
from jaxbf.model.keys import as_key
from jaxbf.model.likelihood import distributions, observations
from jaxbf.model.meaning import require_as_meant
from jaxbf.model.model import Arrays, Model, check_model
from jaxbf.model.parameters import complete, given_parameters
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array
from jaxbf.runtime.batches import to_host
from jaxbf.runtime.programs import Program


def simulate(
    model: Model,
    data: Any,
    *,
    size: int | tuple[int, ...] | None = None,
    parameters: Mapping[str, Any] | None = None,
    key: Any = 0,
) -> dict[str, Any]:
    """The data, with its observed entries drawn anew. It can be traced.

    The given observations set the shapes, and masked ones are kept as they are.

    Args:
        size: Leading axes for the observed entries, to draw many data sets. Their observations and
            parameters may come to 2**31 values in all.
        parameters: Values to use; the rest are drawn from the prior. Leading axes, as in posterior
            draws, give one data set each.
    """
    check_model(model)
    if model.likelihood is None:
        raise TypeError(
            "A model written with log_likelihood cannot simulate. Write it with likelihood, which "
            "returns the data's distributions."
        )
    table = Data(data)
    target = Target.of(model, table)
    axes = () if size is None else tuple(np.ravel(size).tolist())
    if not all(isinstance(length, int) and length > 0 for length in axes):
        raise ValueError(f"size must be a positive integer, or a tuple of them, not {size!r}.")
    each = sum(target.layout[name].size for name in target.observed or ())
    each += sum(value.size for value in target.values.values())
    given = {} if parameters is None else parameters
    values, shape = given_parameters(target, given, size=axes, values_each=each)
    if improper := [name for name in target.improper if name not in values]:
        raise ValueError(f"The prior of {improper[0]!r} is improper, so give it in parameters.")
    program = target.program("simulate", lambda: Program(partial(_many, target), ["count"]))
    entries = {name: table[name] for name in target.layout}
    require_as_meant(target, table)
    require_covariates(target, entries)
    if target.looks_up:
        find = target.program("stray index", lambda: Program(partial(stray_index, target)))
        misindexed_data_sets(to_host(find(entries))[None])
    drawn = to_host(program(entries, values, as_key(key), count=math.prod(shape)))
    return table.given.originals() | {
        name: value.reshape(shape + value.shape[1:]) for name, value in drawn.items()
    }


def expected_data(model: Model, data: Any, parameters: Mapping[str, Any]) -> Arrays:
    """The mean of each observed entry at one value of the parameters."""
    table = Data(data)
    target = Target.of(model, table)
    entries = {name: jnp.asarray(table[name]) for name in target.layout}
    found = observations(model, complete(target, entries, parameters), target.entries(entries))
    return {
        k: jnp.broadcast_to(each.distribution.mean, each.value.shape) for k, each in found.items()
    }


def _many(target: Target, data: Arrays, given: Arrays, key: Array, count: int) -> Arrays:
    _require_ordered(target, data)
    return jax.vmap(partial(_one, target, data))(given, jax.random.split(key, count))


def _one(target: Target, data: Arrays, given: Arrays, key: Array) -> Arrays:
    keys = iter(jax.random.split(key, len(target.values) + len(target.observed or ())))
    parameters = complete(target, data, given, lambda prior: prior.sample(next(keys)))
    drawn: dict[str, Array] = {}
    for name in target.observed or ():
        # One entry's distribution may depend on those drawn before it.
        observation = observations(target.model, parameters, target.entries({**data, **drawn}))[
            name
        ]
        new = observation.distribution.expand(observation.shape).sample(next(keys))
        kept = observation.kept.reshape(
            observation.shape + (1,) * observation.distribution.event_dim
        )
        drawn[name] = new if observation.mask is None else jnp.where(kept, new, observation.value)
    return drawn


def _require_ordered(target: Target, data: Arrays) -> None:
    """Refuse a distribution that depends on its own entry or a later one, not yet drawn."""
    parameters, _ = target.constrain(jnp.zeros(target.dimension), data)
    names = list(target.observed or ())
    for position, name in enumerate(names):

        def arguments(undrawn: Arrays, name: str = name) -> list[Array]:
            found = distributions(target.model, parameters, target.entries({**data, **undrawn}))
            return jax.tree.leaves(unwrap(found[name])[0])

        constants = Vectorised(arguments, {each: data[each] for each in names[position:]}).constants
        if any(each is None for each in constants):
            raise ValueError(
                f"The distribution of {name!r} depends on its own values or on a later entry's, so "
                "it cannot be drawn in one step. Simulate it yourself, as with jax.lax.scan."
            )
