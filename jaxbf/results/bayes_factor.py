"""A Bayes factor, with its error and Jeffreys' grade."""

import math
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from jaxbf.numerics.arrays import Array, is_traced, namespace
from jaxbf.results import formatting
from jaxbf.results.evidence import Evidence, explain
from jaxbf.results.result import STATIC, Result
from jaxbf.results.status import Status

GRADES = {
    "barely worth mentioning": 1,
    "substantial": 3,
    "strong": 10,
    "very strong": 30,
    "decisive": 100,
}
"""Jeffreys' grades, each with the Bayes factor at which it starts."""


def grade(log_bf: Array) -> Array:
    """Jeffreys' grade of each factor: a string for one, an array of them for many."""
    log_bf = np.asarray(log_bf)
    labels = np.array(["negative", *GRADES, "undefined"])
    index = np.searchsorted(np.log(list(GRADES.values())), log_bf) + (log_bf == 0)
    found = labels[np.where(np.isnan(log_bf), -1, index)]
    return found if found.ndim else str(found)


@dataclass(frozen=True, eq=False, repr=False)
class BayesFactor(Result):
    """The evidence for the first of two models over the second."""

    log_bf: Array
    standard_error: Array
    """Of `log_bf`, so also the relative error of `bf`."""
    status: Array
    _: KW_ONLY
    names: tuple[str, str] = field(default=("first", "second"), metadata=STATIC)
    evidences: tuple[Evidence, ...] = ()
    """The marginal likelihoods behind it, where there are any."""

    @property
    def bf(self) -> Array:
        """The factor itself; infinite where it overflows a float."""
        with np.errstate(over="ignore"):
            return namespace(self.log_bf).exp(self.log_bf)

    @property
    def label(self) -> Array:
        """Jeffreys' grade of the factor as given: "negative" under 1."""
        return grade(self.log_bf)

    def posterior_odds(self, prior_odds: Array = 1) -> Array:
        """The odds of the first model over the second, after seeing the data."""
        xp = namespace(self.log_bf, prior_odds)
        if not is_traced(prior_odds) and not np.all(np.asarray(prior_odds) > 0):
            raise ValueError(f"prior_odds must be positive, but it is {prior_odds}.")
        with np.errstate(over="ignore"):
            return xp.exp(self.log_bf + xp.log(xp.asarray(prior_odds, dtype=float)))

    def _explain(self) -> str:
        return explain(self.evidences) or super()._explain()

    def _title(self) -> str:
        return f"Bayes factor for {self.names[0]} over {self.names[1]}"

    def _columns(self) -> dict[str, Array]:
        return self._named("log_bf", "standard_error", "bf", "label", "status", "reliable")

    def _describe(self) -> str:
        value, error = float(self.log_bf), float(self.standard_error)
        heading = (
            f"{self._title()}: {formatting.from_log(value, error)} "
            f"(log {formatting.with_error(value, error)})"
        )
        if math.isnan(value):
            return heading
        if value == 0:
            return f"{heading}\nThe data favour neither model."
        lead = "If it were reliable, the" if self.status >= Status.UNRELIABLE else "The"
        verb = "would favour" if self.status >= Status.UNRELIABLE else "favour"
        doubt = "\nThe numerical error leaves the direction in doubt." * (abs(value) < 2 * error)
        return (
            f"{heading}\n{lead} data {verb} {self.names[value < 0]} by "
            f"{formatting.from_log(abs(value))} to 1: {grade(abs(value))}.{doubt}"
        )
