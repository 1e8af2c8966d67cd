"""Pictures of sequential analyses and of simulation studies."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from jaxbf.numerics.arrays import Array
from jaxbf.plot.axes import (
    Axes,
    axes_or_new,
    band,
    bayes_factor_axis,
    line_styles,
    mark_unreliable,
    plain,
    wrapped,
)
from jaxbf.results.bayes_factor import BayesFactor
from jaxbf.studies.calibration import Calibration
from jaxbf.studies.conditions import Condition
from jaxbf.studies.design import Threshold, log_bounds, look_values, rate_interval, stops
from jaxbf.studies.study import Study

_MARKERS, _HATCHES = "^vsDP*", ("", "///", "...", "xxx", "|||", "ooo")


class _Style(NamedTuple):
    """The marker and the hatching tell outcomes apart in greyscale."""

    colour: str
    marker: str
    hatch: str


def _styles(study: Study) -> list[_Style]:
    """One for each outcome of a design analysis: the models, inconclusive and unreliable."""
    colours = (f"C{index}" for index in range(len(study.names)))
    models = map(_Style, colours, cycle(_MARKERS), cycle(_HATCHES))
    return [*models, _Style("0.75", "o", ""), _Style("black", "x", "")]


def _legend_above(ax: Axes) -> None:
    """Outside the axes, where it hides nothing; long names get fewer columns."""
    labels = ax.get_legend_handles_labels()[1]
    longest = max(len(line) for label in labels for line in label.splitlines())
    columns = max(45 // (longest + 3), 1)
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=columns, frameon=False)


def _label_conditions(ax: Axes, study: Study) -> None:
    ax.set_yticks(range(len(study.conditions)), [wrapped(each) for each in study.conditions])
    ax.set_ylabel("condition")


def _require(given: Any, kind: type) -> None:
    if not isinstance(given, kind):
        raise TypeError(f"This picture takes a {kind.__name__}, not a {type(given).__name__}.")


def sequential(
    looks: BayesFactor | Study,
    at: Any = None,
    *,
    threshold: Threshold | None = None,
    condition: Mapping[str, Any] | None = None,
    runs: int = 100,
    label: str | None = None,
    ax: Axes = None,
) -> Axes:
    """The Bayes factor from look to look, for one data set or for the first runs of a study.

    Args:
        at: The sample size at each look, or whatever else changes between them.
        threshold: The bounds to draw. A study's runs stop there, as in `Study.design_analysis`.
        condition: Which of a study's conditions to show, such as {"effect": 0.5}.
        label: For the x axis.
    """
    if not (isinstance(looks, Study) or (isinstance(looks, BayesFactor) and len(looks.shape) == 1)):
        raise TypeError(
            "This picture takes a Study, or a BayesFactor with one value for each look."
        )
    bounds = log_bounds(np.inf if threshold is None else threshold, len(looks.names))
    ax, label = axes_or_new(ax), label or ("look" if at is None else "sample size")
    if isinstance(looks, Study):
        chosen = looks.condition(**condition or {})
        _paths(ax, looks, at, bounds, chosen, runs)
        label += f" ({chosen})" * bool(chosen.values)
    else:
        x = look_values(at, len(looks))
        band(ax, x, looks.log_bf, looks.standard_error)
        mark_unreliable(ax, x, looks.log_bf, looks.reliable)
    for height in (bounds[0], -bounds[1]):
        if np.isfinite(height):
            ax.axhline(height, color="black", linestyle="--", linewidth=1)
    ax.set_xlabel(wrapped(label, 50))
    bayes_factor_axis(ax, (looks.names[0], looks.names[1]))
    if ax.get_legend_handles_labels()[0]:
        _legend_above(ax)
    return ax


def _paths(ax: Axes, study: Study, at: Any, bounds: Array, condition: Condition, runs: int) -> None:
    blocks, styles = [], _styles(study)
    if not (bounded := np.isfinite(bounds).any()):
        styles[-2] = styles[-2]._replace(colour="C0")
    for block in study.scores(condition):
        blocks.append(block)
        if sum(len(reliable) for _, reliable in blocks) >= runs:
            break
    scores, reliable = (
        np.concatenate(each, -2)[..., :runs, :] for each in zip(*blocks, strict=True)
    )
    x, log_bf = look_values(at, reliable.shape[1]), scores[0] - scores[1]
    outcome, last = stops(scores, reliable, np.asarray(bounds))
    for path, end, stop in zip(log_bf, outcome, last, strict=True):
        ax.plot(x[: stop + 1], path[: stop + 1], color=styles[end].colour, alpha=0.4, lw=0.7)
    for end in np.unique(outcome) if bounded or not reliable.all() else ():
        ended = np.flatnonzero(outcome == end)
        colour, marker, _ = styles[end]
        style = {"color": colour, "mec": "black", "mew": 0.5, "label": wrapped(study.outcomes[end])}
        ax.plot(x[last[ended]], log_bf[ended, last[ended]], marker, markersize=5, **style)


def design(
    study: Study, threshold: Threshold = 10, *, look: int | None = None, ax: Axes = None
) -> Axes:
    """How often each outcome of `Study.design_analysis` comes about, with 95% intervals."""
    _require(study, Study)
    table, ax = study.design_analysis(threshold, look=look), axes_or_new(ax)
    rate, low, high = (
        table[name].to_numpy().reshape(len(study.conditions), -1).T
        for name in ("rate", "low", "high")
    )
    shown = range(len(rate) - (not rate[-1].any()))
    rows, height = np.arange(len(study.conditions)), 0.8 / len(shown)
    for end in shown:
        errors = [rate[end] - low[end], high[end] - rate[end]]
        colour, _, hatch = _styles(study)[end]
        style = {"color": colour, "hatch": hatch, "label": wrapped(study.outcomes[end])}
        ax.barh(rows - 0.4 + (end + 0.5) * height, rate[end], height, xerr=errors, **style)
    _label_conditions(ax, study)
    ax.set(xlabel="share of replications, with 95% interval", xlim=(0, 1))
    ax.set_ylim(len(rows) - 0.5, -0.5)
    _legend_above(ax)
    return ax


def recovery(study: Study, *, ax: Axes = None) -> Axes:
    """For each condition, such as each true model, how often each model has the most evidence."""
    _require(study, Study)
    rate = study.design_analysis(1, look=-1)["rate"].to_numpy().reshape(len(study.conditions), -1)
    shown = [end for end, each in enumerate(rate.T) if end < len(study.names) or each.any()]
    ax = axes_or_new(ax)
    ax.imshow(rate[:, shown], cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), share in np.ndenumerate(rate[:, shown]):
        colour = "white" if share > 0.6 else "black"
        ax.text(column, row, f"{share:.1%}", color=colour, ha="center", va="center")
    names = [study.outcomes[end] for end in shown]
    crowded = len(names) * max(map(len, names)) > 40
    slant = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    ax.set_xticks(range(len(names)), [wrapped(name) for name in names], **slant)
    _label_conditions(ax, study)
    ax.set_xlabel("best model")
    return ax


def calibration(result: Calibration, *, ax: Axes = None) -> Axes:
    """How often a model was the true one, with 95% intervals, against its computed probability."""
    _require(result, Calibration)
    table, names, ax = result.to_pandas(), result.study.names, axes_or_new(ax)
    ax.plot([0, 1], [0, 1], color="0.7", linewidth=1)
    # With two models, the second's line would mirror the first's.
    shown = names if len(names) > 2 else names[:1]
    for name, marker, line in zip(shown, cycle(_MARKERS), line_styles(), strict=False):
        own = table[table["model"] == name]
        low, high = rate_interval((own["true"] * own["count"]).round(), own["count"])
        errors = [own["true"] - low, high - own["true"]]
        ax.errorbar(own["probability"], own["true"], errors, fmt=marker + line, label=plain(name))
    ax.set(xlabel="computed probability of the model", ylabel="share in which it was the true one")
    ax.set_title(repr(result).partition("\n")[0])
    ax.legend()
    return ax
