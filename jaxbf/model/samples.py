"""Posterior draws as other libraries hold them."""

import math
from typing import Any

import jax.numpy as jnp

from jaxbf.model import bijectors
from jaxbf.model.data import as_array
from jaxbf.model.frames import as_columns
from jaxbf.model.model import Arrays
from jaxbf.model.names import unknown_name
from jaxbf.model.row_labels import require_aligned, row_labels
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array

SHORTEST_CHAIN = 8
WEIGHTS = "weights"
LOG_WEIGHTS = "log_weights", "logweights", "logwt"


def one_for_each(samples: Any, count: int) -> list[Any]:
    """A list with an entry for each model, which is None if it has no draws."""
    if samples is None:
        return [None] * count
    given = list(samples) if isinstance(samples, list | tuple) else [samples]
    if len(given) != count:
        raise ValueError(
            f"samples needs one set of draws for each model ({count}), but has {len(given)}. Give "
            "a list in the models' order, with None for a model that has no draws."
        )
    return given


def for_first_of_two(samples: Any) -> list[Any] | None:
    """Samples for a model and its variant, of which only the model has any."""
    return None if samples is None else [*one_for_each(samples, 1), None]


def read_samples(
    samples: Any, target: Target, data_sets: int | None
) -> tuple[dict[str, Array], Array | None]:
    """The free parameters' draws, shaped (data sets, chains, draws, ...), and any weights.

    `data_sets` is the length of the batch, or None if there is none.
    """
    variables = _variables(samples)
    draws = {}
    for name in target.free:
        if name not in variables:
            raise unknown_name("variable in samples for the parameter", name, variables.keys())
        value = as_array(_chains_first(variables[name]), f"The draws of {name!r}")
        draws[name] = _by_chain(name, value, target.values[name].shape, data_sets)
    counts = {name: value.shape[1:3] for name, value in draws.items()}
    if len(set(counts.values())) > 1:
        raise ValueError(f"Every parameter needs the same chains and draws, but got {counts}.")
    chains, length = counts[target.free[0]]
    if not chains or length < SHORTEST_CHAIN:
        raise ValueError(
            f"samples has {chains:,} chain(s) of {length} draws, which is too few for a model of "
            f"dimension {target.dimension}. Give thousands, shaped (chains, draws, ...)."
        )
    weights = None
    # In a sampler's own object, a variable of that name is something that the model computes.
    if isinstance(samples, dict) or hasattr(samples, "columns"):
        weights = _weights(variables, target, data_sets, (chains, length))
    paired = [*target.free, *[WEIGHTS] * (weights is not None)]
    require_aligned({repr(name): row_labels(variables[name]) for name in paired})
    return draws, weights


def _weights(
    variables: Any, target: Target, data_sets: int | None, counts: tuple[int, int]
) -> Array | None:
    others = [name for name in variables if name not in target.model.declared]
    if WEIGHTS not in others:
        if logs := [name for name in others if name in LOG_WEIGHTS]:
            raise ValueError(
                f"samples has {logs[0]!r}, but weights must be given as {WEIGHTS!r}, and not as "
                "logarithms. Pass np.exp(w - w.max()) under that name."
            )
        return None
    weights = as_array(_chains_first(variables[WEIGHTS]), "The weights of the draws") * 1.0
    batch = () if data_sets is None else (data_sets,)
    for shape in [(*batch, *counts), (*batch, counts[1])][: 1 + (counts[0] == 1)]:
        if weights.shape[: len(shape)] == shape:
            # A vector for each draw, such as a mixture's weights, is just another variable.
            return weights.reshape(-1, *counts) if weights.size == math.prod(shape) else None
    raise ValueError(
        f"The weights have shape {weights.shape}, but need one number for each draw: "
        f"{(*batch, *counts[counts[0] == 1 :])}."
    )


def _variables(samples: Any) -> Any:
    """Recognised by what they offer, so that no library need be imported."""
    if hasattr(samples, "get_samples"):
        if getattr(samples, "last_state", True) is None:
            raise ValueError("This MCMC has no draws yet. Call its run method first.")
        return samples.get_samples(group_by_chain=True)
    if (
        not isinstance(samples, dict)
        and hasattr(samples, "posterior")
        and not hasattr(samples, "columns")
    ):
        return samples.posterior
    if (columns := as_columns(samples)) is not None:
        return columns
    raise TypeError(
        "samples must be a dict of draws, a NumPyro MCMC, or an ArviZ object with a posterior "
        f"group, not {type(samples).__name__}."
    )


def _chains_first(value: Any) -> Any:
    """xarray names its axes, and may hold them in any order."""
    named = [axis for axis in ("chain", "draw", "sample") if axis in getattr(value, "dims", ())]
    return value.transpose(*named, ...) if named else value


def _by_chain(name: str, value: Array, shape: tuple[int, ...], data_sets: int | None) -> Array:
    batch = () if data_sets is None else (data_sets,)
    axes = value.ndim - len(batch) - len(shape)
    if axes not in (1, 2) or value.shape != (*batch, *value.shape[len(batch) :][:axes], *shape):
        lead = "".join(f"{size} data sets, " for size in batch)
        own = "".join(f", {size}" for size in shape)
        raise ValueError(
            f"The draws of {name!r} have shape {value.shape}, but need ({lead}draws{own}) or "
            f"({lead}chains, draws{own}). Check that they come from this model."
        )
    value = value if batch else value[None]
    return value if axes == 2 else value[:, None]


def unconstrain_draw(
    target: Target, draw: Arrays, data: Arrays, jitter: Array
) -> tuple[Array, dict[str, Array]]:
    """One draw's coordinates, and for each parameter whether its prior allows the value.

    An integer owns a stretch of its coordinate; `jitter`, in (0, 1), says where in it to land.
    """
    parts, allowed = {}, {}

    def choose(name: str, _: Any, bijector: bijectors.Bijector) -> Array:
        if name not in draw:
            return bijector.constrain(None)[0]
        if isinstance(bijector, bijectors.Integer):
            within = jitter[target.coordinates[name]].reshape(bijector.shape)
            parts[name] = bijector.unconstrain(draw[name], within=within)
        else:
            parts[name] = bijector.unconstrain(draw[name])
        value, _ = bijector.constrain(parts[name])
        allowed[name] = bijector.matches(draw[name], value) & ~jnp.isnan(parts[name]).any()
        return draw[name].astype(target.values[name].dtype)

    target.walk(data, choose)
    return jnp.concatenate([part.ravel() for part in parts.values()]), allowed
