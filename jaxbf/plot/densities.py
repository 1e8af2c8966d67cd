"""The picture of the Savage–Dickey ratio."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbf.api.draws import draw_posterior
from jaxbf.api.savage_dickey import conditional_log_prior, density_ratio, prepare_nested
from jaxbf.estimators.method import Method
from jaxbf.model.model import Arrays, Model
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array
from jaxbf.plot.axes import Axes, axes_or_new, plain
from jaxbf.results import formatting
from jaxbf.runtime.job import run_one
from jaxbf.runtime.problems import prior_draws

POSTERIOR_DRAWS, PRIOR_DRAWS = 40_000, 2048
BINS, CURVE_POINTS = 50, 300


def savage_dickey(
    model: Model,
    data: Any,
    null: Mapping[str, Any],
    *,
    method: Method | None = None,
    key: Any = 0,
    samples: Any = None,
    ax: Axes = None,
) -> Axes:
    """One parameter's prior and posterior, with their densities at the null marked.

    The posterior is a histogram of draws. The marks come from `jaxbf.savage_dickey`, whose
    arguments these are.
    """
    method, full, nested = prepare_nested(model, data, null, method, key, None, samples)
    target, (name, *others) = full.job.target, null
    if others or name not in target.free or target.values[name].shape:
        raise ValueError(f"This picture is of one scalar parameter, but null is {null}.")
    result, at = density_ratio(method, full, nested).warned(), float(null[name])
    if not np.isfinite(result.log_bf):
        raise ValueError(f"There is no posterior to draw. {result.message}")
    draws = draw_posterior(full, method, POSTERIOR_DRAWS).parameters[name][0]

    low, high = np.quantile(draws, [0.001, 0.999])
    discrete = draws.dtype.kind == "i"
    edges = np.arange(low // 1 - 0.5, high + 1) if discrete else np.linspace(low, high, BINS + 1)
    heights = np.histogram(draws, edges)[0] / len(draws) / np.diff(edges)
    margin = 0.15 * (max(high, at) - min(low, at))
    box = target.supports[name] or (np.nan, np.nan)
    left, right = np.fmax(min(low, at) - margin, box[0]), np.fmin(max(high, at) + margin, box[1])
    values = np.linspace(left, right, CURVE_POINTS)
    values = np.unique(values.round()).astype(int) if discrete else values

    ax = axes_or_new(ax)
    (prior,) = ax.plot(
        values, run_one(full.job, _prior_curve, values, name=name), "--", label="prior"
    )
    posterior = ax.stairs(
        heights, edges, color="C1", linewidth=1.5, baseline=None, label="posterior"
    )
    marks = np.exp([result.log_prior_density, result.log_posterior_density])
    colours = [prior.get_color(), posterior.get_edgecolor()]
    ax.axvline(at, color="0.7", linewidth=0.8, zorder=0)
    ax.scatter([at, at], marks, c=colours, edgecolors="k", zorder=3, clip_on=False)
    factor = formatting.from_log(float(result.log_bf), float(result.standard_error))
    correction = f"\nwith a correction of {np.exp(result.log_correction):.3g}"
    title = f"Bayes factor against {name} = {at:g}: {factor}"
    title += correction * bool(result.log_correction) + " (not reliable)" * (not result.reliable)
    ax.set(xlabel=plain(name), ylabel="density", ylim=(0, None))
    ax.set_title(plain(title), wrap=True)
    ax.legend()
    return ax


def _prior_curve(target: Target, data: Arrays, seed: Array, values: Array, name: str) -> Array:
    """The marginal prior density: the conditional one, averaged over draws of the others."""

    def given(x: Array) -> Array:
        others, _ = target.constrain(x, data)
        return jax.vmap(lambda v: conditional_log_prior(target, data, name, {**others, name: v}))(
            values
        )

    x, log_weights = prior_draws(target, data, seed, PRIOR_DRAWS)
    return jax.nn.softmax(log_weights) @ jnp.exp(jax.vmap(given)(x))
