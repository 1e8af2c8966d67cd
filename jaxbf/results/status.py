"""Whether a result can be trusted, and what to do when it cannot."""

from enum import IntEnum
from typing import Self

import numpy as np

from jaxbf.numerics.arrays import Array, namespace


class UnreliableWarning(UserWarning):
    """A result is imprecise or cannot be trusted. Its `message` says why."""


class Status(IntEnum):
    """The verdict on one data set. Larger is worse; the values are stored and never change."""

    OK = 0
    APPROXIMATE = 1
    IMPRECISE = 2
    UNRELIABLE = 3
    NAN_LIKELIHOOD = 4
    NO_SUPPORT = 5
    INVALID_INPUT = 6

    @property
    def message(self) -> str:
        """What this status means and what to do next."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.OK: "The estimate passed its diagnostics.",
    Status.APPROXIMATE: "This is an approximation with no error bar. Use Auto() to get one.",
    Status.IMPRECISE: "The error is valid, but larger than was asked for. Allow for it.",
    Status.UNRELIABLE: "The estimate failed its diagnostics. Do not use it; try another method.",
    Status.NAN_LIKELIHOOD: (
        "The likelihood is NaN or infinite where that may matter. Restrict the prior, or "
        "return -inf for impossible parameters."
    ),
    Status.NO_SUPPORT: (
        "No point with positive likelihood was found. Check that the model can produce these "
        "data, or name a possible point with Auto(starts=...)."
    ),
    Status.INVALID_INPUT: (
        "This data set has missing or impossible values. Analyse it alone, outside jit, for an "
        "error that names them."
    ),
}


class Diagnosis(IntEnum):
    """What an estimator saw: a status, with a message to be filled from the diagnostics."""

    status: Status
    template: str

    def __new__(cls, status: Status, template: str = "") -> Self:
        diagnosis = int.__new__(cls, len(cls.__members__))
        diagnosis._value_ = len(cls.__members__)
        diagnosis.status, diagnosis.template = status, template
        return diagnosis

    NONE = (Status.OK,)
    APPROXIMATE = (Status.APPROXIMATE,)
    NO_SUPPORT = (Status.NO_SUPPORT,)
    INVALID_INPUT = (Status.INVALID_INPUT,)
    NAN_LIKELIHOOD = (
        Status.NAN_LIKELIHOOD,
        "The likelihood is NaN or infinite at {nan_at}, next to where the posterior has mass. "
        "Restrict the prior, or return -inf for impossible parameters.",
    )
    OVER_TOLERANCE = (
        Status.IMPRECISE,
        "The error is valid but above the tolerance, which needs about {evaluations_needed:.2g} "
        "more evaluations. Raise max_evaluations or the tolerance.",
    )
    FEW_DRAWS = (
        Status.UNRELIABLE,
        "Too few draws carry the weight (effective sample size {effective_sample_size:.3g}). "
        "Use more draws, or Auto().",
    )
    HEAVY_TAILS = (
        Status.UNRELIABLE,
        "The weights have heavy tails (Pareto k {pareto_k:.2f}), so the proposal misses part of "
        "the posterior. Use Auto(), or reparameterise the model.",
    )
    SEVERAL_MODES = (
        Status.UNRELIABLE,
        "The posterior has more than one mode, and this method covers only one. Use Auto().",
    )
    NO_MODE = (
        Status.UNRELIABLE,
        "The search found no smooth, well-curved mode, which this method needs. Use Auto().",
    )
    COARSE_GRID = (
        Status.UNRELIABLE,
        "The grid is too coarse for this posterior (about {effective_sample_size:.3g} cells carry "
        "the weight). Use more cells, tighter bounds, or Auto().",
    )
    CUT_MASS = (
        Status.UNRELIABLE,
        "The posterior has mass at an edge of the grid's bounds. Widen them, or use Auto().",
    )
    LOW_PRECISION = (
        Status.UNRELIABLE,
        "The precision is too low for this log likelihood: rounding swamps the estimate. Use "
        "float64, with JAX_ENABLE_X64 unset or 1. If you do, large numbers cancel in the model: "
        "subtract a common offset from the data and the parameters, give very large counts a "
        "normal distribution, and write 1 - cdf(z) as cdf(-z).",
    )
    SEARCHES_DISAGREE = (
        Status.UNRELIABLE,
        "Independent searches disagree on where the posterior's mass lies, so a mode may be "
        "missing. Raise max_evaluations, or name likely modes with Auto(starts=...).",
    )
    POOR_MIXING = (
        Status.UNRELIABLE,
        "The particles did not mix, or independent runs gave very different answers. Use more "
        "particles or evaluations, or reparameterise the model.",
    )
    NO_MAXIMUM = (
        Status.UNRELIABLE,
        "The search did not settle on a maximum: the function may be unbounded, or not smooth. "
        "These are the best values that it found.",
    )
    FEW_SAMPLES = (
        Status.UNRELIABLE,
        "{draws:.0f} posterior draws, worth about {effective_draws:.0f} independent ones, are too "
        "few for a model of dimension {dimension:.0f}. Draw more, or leave out samples.",
    )
    UNCONVERGED = (
        Status.UNRELIABLE,
        "The chains have not converged (R-hat {r_hat:.3g}). Drop the warm-up and run them longer, "
        "or leave out samples.",
    )
    IMPOSSIBLE_SAMPLES = (
        Status.UNRELIABLE,
        "The likelihood is zero or NaN at some of the draws, so they come from another model or "
        "other data. Give draws from this model and these data, or leave out samples.",
    )
    FOREIGN_SAMPLES = (
        Status.UNRELIABLE,
        "The draws do not match this posterior ({discrepancy:.3g} standard errors apart): they "
        "come from another model or other data, or the sampler is biased. Check which fit they "
        "belong to, or leave out samples.",
    )
    POOR_OVERLAP = (
        Status.UNRELIABLE,
        "The draws and the proposal fitted to them have poor overlap ({overlap:.2g}). Check that "
        "they come from this model and these data; then give more draws, or leave out samples.",
    )
    UNVISITED_MODE = (
        Status.UNRELIABLE,
        "The draws miss a mode that holds about {unvisited_share:.0%} of the posterior. Leave out "
        "samples, and Auto() will cover every mode that it finds.",
    )
    OUT_OF_BUDGET = (
        Status.UNRELIABLE,
        "The posterior is not one smooth peak, and the evaluations ran out before it was mapped. "
        "Raise max_evaluations.",
    )
    NO_FIT = (
        Status.UNRELIABLE,
        "No proposal fitted the posterior (effective sample size {effective_sample_size:.3g}, "
        "Pareto k {pareto_k:.2f}), and SMC did not mix. Raise max_evaluations, narrow very vague "
        "priors, or integrate some parameters out.",
    )
    IMPROPER_POSTERIOR = (
        Status.UNRELIABLE,
        "The posterior is improper: the data do not confine a parameter that has an improper "
        "prior, so there is no marginal likelihood. Give that parameter a proper prior.",
    )
    EMPTY_REGION = (
        Status.NO_SUPPORT,
        "No region of positive probability was found in which the restriction holds. Check that "
        "it is possible; for an equality, use savage_dickey.",
    )
    FEW_JUMPS = (
        Status.UNRELIABLE,
        "The chains seldom jumped between the models ({jumps:.3g} times each), or contradict the "
        "run that tuned them (by {shift:.2g} in the log). Use more draws, or compare().",
    )
    NAN_IN_PRIOR = (
        Status.NAN_LIKELIHOOD,
        "The density is NaN or infinite on {nan_share:.1%} of the prior, as at {nan_at}. The model "
        "is undefined there, or it overflows or a solver fails where it may have mass. Restrict "
        "the prior, compute in logs, give the solver more steps, or return -inf for impossible "
        "parameters.",
    )


def status_of(diagnosis: Array) -> Array:
    """The status code of each diagnosis."""
    return namespace(diagnosis).asarray(np.array([each.status for each in Diagnosis]))[diagnosis]


def first_diagnosis(*checks: tuple[Array, Array]) -> Array:
    """The diagnosis of the first check that holds, or `Diagnosis.NONE`."""
    xp = namespace(checks)
    result = xp.asarray(int(Diagnosis.NONE))
    for holds, diagnosis in reversed(checks):
        result = xp.where(holds, xp.asarray(diagnosis), result)
    return result
