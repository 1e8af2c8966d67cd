"""What the pictures share."""

import math
import textwrap
from itertools import cycle, pairwise
from typing import Any, TypeAlias

import numpy as np

from jaxbf.numerics.arrays import Array
from jaxbf.results.bayes_factor import GRADES
from jaxbf.results.extras import require

Axes: TypeAlias = Any
"""Matplotlib's axes. Matplotlib is imported only when a picture is drawn."""


def axes_or_new(ax: Axes | None) -> Axes:
    """The given axes, or those of a new figure."""
    if ax is None:
        _, ax = require("matplotlib.pyplot", "plot").subplots(layout="constrained")
    return ax


def plain(text: Any) -> str:
    """A user's text as a label, which Matplotlib will neither typeset nor hide from a legend."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def wrapped(text: Any, width: int = 24) -> str:
    """`plain` on several lines, so that a long name leaves room for the picture."""
    return plain(textwrap.fill(str(text), width, break_on_hyphens=False))


def line_styles() -> cycle:
    """Styles that tell lines apart in greyscale."""
    return cycle(["-", "--", "-.", ":"])


def band(ax: Axes, x: Array, log_bf: Array, error: Array, **style: Any) -> None:
    """A log Bayes factor, with two standard errors either side."""
    (line,) = ax.plot(x, log_bf, **style)
    low, high = log_bf - 2 * error, log_bf + 2 * error
    ax.fill_between(x, low, high, color=line.get_color(), alpha=0.25, linewidth=0)


def mark_unreliable(ax: Axes, x: Array, y: Array, reliable: Array) -> None:
    """Cross the points that failed their diagnostics."""
    if not np.all(reliable):
        ax.plot(np.asarray(x)[~reliable], y[~reliable], "kx", markersize=5, label="not reliable")


def bayes_factor_axis(ax: Axes, names: tuple[str, str]) -> None:
    """Label a y axis of log Bayes factors, and rule it with Jeffreys' grades that are in view."""
    ax.set_ylabel(f"natural log of the Bayes factor\n{wrapped(' over '.join(names), 45)}")
    bottom, top = ax.get_ylim()
    edges = [*map(math.log, GRADES.values()), math.inf]
    for label, (start, end) in zip(GRADES, pairwise(edges), strict=True):
        for sign in (1, -1):
            low, high = np.clip(sorted([sign * start, sign * end]), bottom, top)
            if bottom < sign * start < top:
                ax.axhline(sign * start, color="0.85" if start else "0.3", linewidth=0.7, zorder=0)
            if high - low > 0.04 * (top - bottom):
                place = {"transform": ax.get_yaxis_transform(), "va": "center", "size": "small"}
                text = f"{label} against" if sign < 0 < start else label
                text = textwrap.fill(text, 13) if high - low > 0.1 * (top - bottom) else text
                ax.text(1.01, (low + high) / 2, text, color="0.35", **place)
    ax.set_ylim(bottom, top)
