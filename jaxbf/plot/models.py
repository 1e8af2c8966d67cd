"""Pictures of models beside their data."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbf.api.factors import distinct_names
from jaxbf.api.maxima import maximum_likelihood
from jaxbf.api.posteriors import posterior
from jaxbf.api.simulation import expected_data, simulate
from jaxbf.estimators.method import whole_number
from jaxbf.model.checks import gaps
from jaxbf.model.data import Data
from jaxbf.model.likelihood import observations
from jaxbf.model.model import Model
from jaxbf.model.row_labels import require_aligned
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array
from jaxbf.plot.axes import Axes, axes_or_new, line_styles, plain

CURVE_POINTS, MAX_TICKS, MAX_ARTIFICIAL = 200, 30, 10_000


def _columns(model: Model, data: Data, x: str | None, y: str | None) -> tuple[Array, Array, str]:
    """The rows that are not masked, their horizontal positions, and the observed entry's name."""
    target = Target.of(model, data)
    observed = target.observed or ()
    if model.likelihood is None:
        raise TypeError("This picture needs a model written with likelihood, not log_likelihood.")
    y = observed[0] if y is None and len(observed) == 1 else y
    if y is None or y not in observed:
        raise ValueError(f"Choose the observed entry to draw with y=, from {list(observed)}.")
    positions = np.arange(data[y].size) if x is None else data[x]
    if data[y].ndim != 1 or positions.shape != data[y].shape:
        raise ValueError(f"{x!r} and {y!r} must be columns of one length to be drawn.")
    entries = {name: jnp.asarray(value) for name, value in _used(model, data).items()}
    anywhere, _ = target.constrain(jnp.zeros(target.dimension), entries)
    kept = observations(model, anywhere, target.entries(entries))[y].kept
    if x is not None and x not in target.layout:
        require_aligned({repr(name): data.row_labels(name) for name in (x, y)})
    rows = np.flatnonzero(np.broadcast_to(kept, positions.shape) & ~gaps(positions))
    return rows, positions[rows], y


def fit(
    models: Model | Sequence[Model],
    data: Any,
    *,
    x: str | None = None,
    y: str | None = None,
    ax: Axes = None,
) -> Axes:
    """The data, under each model's mean at its maximum likelihood.

    Args:
        x: The data entry for the horizontal axis; by default the row number.
        y: The observed entry, where there are several.
    """
    models, table = list(models) if isinstance(models, Sequence) else [models], Data(data)
    rows, positions, y = _columns(models[0], table, x, y)
    ax = axes_or_new(ax)
    ax.plot(positions, table[y][rows], "ko", label="data", zorder=3)
    names = distinct_names([model.name for model in models])
    for model, name, style in zip(models, names, line_styles(), strict=False):
        best = maximum_likelihood(model, data).parameters
        where, means = _curve(model, table, best, rows, positions, x, y)
        ax.plot(where, means, style, label=plain(name))
    return _labelled(ax, table, x, y)


def _curve(
    model: Model, data: Data, best: Mapping, rows: Array, positions: Array, x: str | None, y: str
) -> tuple[Array, Array]:
    """A smooth curve if each row's mean follows from its own `x` alone; else the rows' means."""
    order, means = np.argsort(positions), expected_data(model, data, best)[y][rows]
    if x is not None and data.levels(x) is None and len(np.unique(positions)) > 2:
        fine = np.linspace(positions.min(), positions.max(), CURVE_POINTS)
        if (len(positions) + CURVE_POINTS) * data[y].size < 2**22:
            everywhere = np.append(positions, fine)[:, None] + np.zeros(data[y].size)
            curve = jax.vmap(
                lambda at: expected_data(model, {**_used(model, data), x: at}, best)[y][rows[0]]
            )
            with contextlib.suppress(TypeError):  # `x` may be an index, with nothing in between
                at_rows, between = np.split(np.asarray(curve(everywhere)), [len(positions)])
                if np.allclose(at_rows, means):
                    return fine, between
    return positions[order], means[order]


def _used(model: Model, data: Data) -> dict[str, Array]:
    return {name: data[name] for name in Target.of(model, data).layout}


def predictive(
    model: Model,
    data: Any,
    *,
    x: str | None = None,
    y: str | None = None,
    size: int = 3,
    key: Any = 0,
    ax: Axes = None,
) -> Axes:
    """The real data, beside `size` artificial data sets drawn from the posterior predictive."""
    table, size = Data(data), whole_number("size", size, 1, MAX_ARTIFICIAL)
    rows, positions, y = _columns(model, table, x, y)
    draws = posterior(model, data, draws=size, key=key)
    artificial = simulate(model, data, size=size, parameters=draws, key=key)[y][:, rows]
    ax = axes_or_new(ax)
    # Counts would hide each other, so each artificial set is lifted a little.
    lift = 0.06 * (table[y].dtype.kind != "f") * min(1, 4 / size)
    for number, values in enumerate(artificial, 1):
        label = ("artificial" + " (shifted up)" * bool(lift)) if number == 1 else None
        ax.plot(positions, values + lift * number, "o", color="0.45", fillstyle="none", label=label)
    ax.plot(positions, table[y][rows], "ko", label="real")
    return _labelled(ax, table, x, y)


def _labelled(ax: Axes, data: Data, x: str | None, y: str) -> Axes:
    for axis, name in ((ax.xaxis, x), (ax.yaxis, y)):
        if name is not None and (levels := data.levels(name)) and len(levels) <= MAX_TICKS:
            axis.set_ticks(range(len(levels)), [plain(level) for level in levels])
    ax.set(xlabel=plain(x or "row"), ylabel=plain(y))
    ax.legend()
    return ax
