"""Results that are not marginal likelihoods: best fits, running estimates, Aitkin's ratio."""

from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from jaxbf.numerics.arrays import Array
from jaxbf.results import formatting
from jaxbf.results.evidence import Evidence, explain
from jaxbf.results.result import STATIC, Result
from jaxbf.results.status import Diagnosis, Status


def parameter_columns(parameters: dict[str, Array], rank: int) -> dict[str, Array]:
    """A column for each element of each parameter, whose first `rank` axes are kept."""
    return {
        name + (str(list(index)) if index else ""): np.asarray(value)[(..., *index)]
        for name, value in parameters.items()
        for index in np.ndindex(np.shape(value)[rank:])
    }


class _Maximum(Result):
    parameters: dict[str, Array]
    _FIELDS: tuple[str, ...]

    def _explain(self) -> str:
        if self.status == Status.UNRELIABLE:
            return f"UNRELIABLE. {Diagnosis.NO_MAXIMUM.template}"
        return super()._explain()

    def _columns(self) -> dict[str, Array]:
        own = self._named(*self._FIELDS, "status", "reliable")
        columns = parameter_columns(self.parameters, len(self.shape))
        return {f"parameter {k}" if k in own else k: v for k, v in columns.items()} | own

    def _describe(self) -> str:
        values = ", ".join(f"{name} {float(getattr(self, name)):.4f}" for name in self._FIELDS)
        return f"{self._title()}: {formatting.parameters(self.parameters)}\n{values}"


@dataclass(frozen=True, eq=False, repr=False)
class MaximumLikelihood(_Maximum):
    """The best fit within the prior's support, and the information criteria that follow."""

    parameters: dict[str, Array]
    log_likelihood: Array
    aic: Array
    bic: Array
    """With n the number of unmasked terms; NaN if `log_likelihood` returns a scalar."""
    status: Array
    name: str | None = field(default=None, metadata=STATIC)

    _FIELDS = "log_likelihood", "aic", "bic"

    def _title(self) -> str:
        return f"Maximum likelihood of {self.name or 'the model'}"


@dataclass(frozen=True, eq=False, repr=False)
class MaximumPosterior(_Maximum):
    """The posterior's mode, in the parameters as the model defines them."""

    parameters: dict[str, Array]
    log_density: Array
    """The log prior plus the log likelihood."""
    status: Array
    name: str | None = field(default=None, metadata=STATIC)

    _FIELDS = ("log_density",)

    def _title(self) -> str:
        return f"Posterior mode of {self.name or 'the model'}"


@dataclass(frozen=True, eq=False, repr=False)
class Convergence(Result):
    """A running estimate of a log Bayes factor. Draw counts run along the last axis."""

    draws: Array
    log_bf: Array
    standard_error: Array
    status: Array
    names: tuple[str, str] = field(metadata=STATIC)

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch axes; empty for one data set."""
        return np.shape(self.status)[:-1]

    @property
    def message(self) -> str:
        """Empty: early estimates are expected to be poor, and each row has its status."""
        return ""

    def _shown_rows(self, rows: int) -> Array:
        return np.linspace(0, rows - 1, min(rows, formatting.MAX_ROWS)).round().astype(int)

    def _title(self) -> str:
        return f"Running log Bayes factor for {self.names[0]} over {self.names[1]}"

    def _columns(self) -> dict[str, Array]:
        own = self._named("draws", "log_bf", "standard_error", "status", "reliable")
        return self._data_set_column() | own


@dataclass(frozen=True, eq=False, repr=False)
class LikelihoodRatio(Result):
    """Aitkin's (1991) ratio of posterior mean likelihoods, which is not a Bayes factor."""

    log_ratio: Array
    standard_error: Array
    log_ratios: Array
    """The plug-in log likelihood ratio at each pair of posterior draws."""
    status: Array
    _: KW_ONLY
    names: tuple[str, str] = field(metadata=STATIC)
    evidences: tuple[Evidence, ...] = ()

    def _explain(self) -> str:
        return explain(self.evidences)

    def _title(self) -> str:
        return f"Posterior likelihood ratio (not a Bayes factor) for {' over '.join(self.names)}"

    def _columns(self) -> dict[str, Array]:
        return self._named("log_ratio", "standard_error", "status", "reliable")

    def _describe(self) -> str:
        ratio = formatting.from_log(float(self.log_ratio), float(self.standard_error))
        return (
            f"{self._title()}: {ratio}\n"
            "It uses the data twice, to fit and to score, so it favours the more flexible model."
        )
