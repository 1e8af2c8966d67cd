"""Pictures of Bayes factors and model probabilities."""

import numpy as np

from jaxbf.model.data import as_array
from jaxbf.numerics.arrays import Array
from jaxbf.plot.axes import Axes, axes_or_new, band, bayes_factor_axis, mark_unreliable, plain
from jaxbf.results.bayes_factor import BayesFactor
from jaxbf.results.comparison import Comparison
from jaxbf.results.fits import Convergence
from jaxbf.results.result import Result

MAX_BARS = 25


def _require(result: Result, kind: type, rank: int, source: str) -> None:
    if not isinstance(result, kind) or len(result.shape) != rank:
        scope = "a batch" if rank else "one data set (index a batch to choose one)"
        raise TypeError(f"This picture takes the result of {source} for {scope}.")


def convergence(running: Convergence, *, truth: float | None = None, ax: Axes = None) -> Axes:
    """The running log Bayes factor with two standard errors, and the true value if known."""
    _require(running, Convergence, 0, "jaxbf.convergence")
    ax = axes_or_new(ax)
    band(ax, running.draws, running.log_bf, running.standard_error, label="estimate ± 2 errors")
    mark_unreliable(ax, running.draws, running.log_bf, running.reliable)
    if truth is not None:
        ax.axhline(truth, color="black", linestyle="--", linewidth=1, label="true value")
    # The first few estimates are wild, and would flatten the rest.
    reach = 8 * np.max(running.standard_error, initial=0, where=running.reliable)
    if reach > 0:
        ax.set_ylim(running.log_bf[-1] - reach, running.log_bf[-1] + reach)
        near = abs(running.log_bf - running.log_bf[-1]) < reach
        first = running.draws[max(near.argmax() - 1, 0)]
        ax.set_xlim(first / 1.2, running.draws[-1] * 1.2)
    ax.set(xscale="log", xlabel="draws")
    bayes_factor_axis(ax, running.names)
    ax.legend()
    return ax


def sensitivity(
    factors: BayesFactor, values: Array, *, label: str = "prior scale", ax: Axes = None
) -> Axes:
    """A batch of Bayes factors against the setting of the prior that the batch ran over."""
    if isinstance(values, BayesFactor):
        raise TypeError("Give the Bayes factors first, then the values that they ran over.")
    _require(factors, BayesFactor, 1, "jaxbf.bayes_factor")
    values = np.asarray(as_array(values, "values"), float)
    if values.shape != factors.shape:
        raise ValueError(f"There are {len(factors)} factors, but values has shape {values.shape}.")
    if not values.size:
        raise ValueError("The batch is empty, so there is nothing to draw.")
    ax, order = axes_or_new(ax), np.argsort(values)
    values, factors = values[order], factors[order]
    band(ax, values, factors.log_bf, factors.standard_error, marker=".")
    mark_unreliable(ax, values, factors.log_bf, factors.reliable)
    if 0 < 20 * values[0] < values[-1]:
        ax.set_xscale("log")
    ax.set_xlabel(plain(label))
    bayes_factor_axis(ax, factors.names)
    if not factors.reliable.all():
        ax.legend()
    return ax


def probabilities(comparison: Comparison, *, ax: Axes = None) -> Axes:
    """The most probable models' posterior probabilities, beside their prior ones."""
    _require(comparison, Comparison, 0, "jaxbf.compare")
    ax, shares = axes_or_new(ax), comparison.probabilities
    shown = np.argsort(-shares, kind="stable")[:MAX_BARS]
    # By the delta method, for independent errors in the log evidences.
    spread = np.nan_to_num(shares * comparison.standard_error) ** 2
    own = np.nan_to_num(comparison.standard_error) ** 2 * (1 - shares) ** 2
    errors = shares * np.sqrt(own + np.maximum(spread.sum() - spread, 0))
    rows = np.arange(len(shown))
    ax.barh(rows, shares[shown], xerr=2 * errors[shown], color="0.7", label="posterior ± 2 errors")
    ax.plot(comparison.prior_probabilities[shown], rows, "kd", mfc="white", label="prior")
    notes = np.where(comparison.reliable, "", " (not reliable)")
    ax.set_yticks(rows, [plain(comparison.names[index]) + notes[index] for index in shown])
    rest = f" (the first {len(shown)} of {len(shares):,} models)" * (len(shares) > len(shown))
    ax.set(xlabel=f"probability{rest}", ylim=(len(shown) - 0.5, -0.5))
    ax.set_xlim(0, min(ax.get_xlim()[1], 1))
    ax.legend()
    return ax
