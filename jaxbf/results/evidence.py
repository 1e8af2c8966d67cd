"""A marginal likelihood with its error, status and cost."""

from dataclasses import KW_ONLY, dataclass, field, replace
from string import Formatter
from typing import Any, Self

import jax
import numpy as np

from jaxbf.numerics.arrays import Array, is_traced, namespace
from jaxbf.results import formatting
from jaxbf.results.result import STATIC, Result
from jaxbf.results.status import Diagnosis, Status


@dataclass(frozen=True, eq=False, repr=False)
class Evidence(Result):
    """The natural log of a marginal likelihood, for one data set or a batch.

    Build one yourself to use a stored value, or another tool's, in `bayes_factor` or `compare`.
    """

    log_evidence: Array
    standard_error: Array = np.nan
    """Of `log_evidence`: 0 for a closed form, NaN where the method has none."""
    name: str | None = field(default=None, metadata=STATIC)
    _: KW_ONLY
    status: Array = Status.OK
    diagnosis: Array = Diagnosis.NONE
    n_evaluations: Array = 0
    """The likelihood evaluations spent."""
    method: str = field(default="given", metadata=STATIC)
    diagnostics: dict[str, Any] = field(default_factory=dict)
    """What the method measured, such as the effective sample size and Pareto k."""
    parameters: tuple[str, ...] = field(default=(), metadata=STATIC)
    """The names of the model's free parameters."""
    observed: tuple[str, ...] | None = field(default=None, metadata=STATIC)
    """The data entries that the model explains, if it names them."""
    improper: tuple[str, ...] = field(default=(), metadata=STATIC)
    """The parameters with improper priors, which leave the value an arbitrary constant."""
    fingerprints: dict[str, Array] = field(default_factory=dict)
    """A checksum of each data entry, so that results for different data are not compared."""
    pooled: bool = field(default=False, metadata=STATIC)
    """Whether it comes from `sum`, whose checksums are not those of the data sets joined."""

    def __post_init__(self) -> None:
        xp = namespace(self)
        value = xp.asarray(self.log_evidence, dtype=float)
        error = xp.asarray(self.standard_error, dtype=float)
        if not is_traced(error) and xp is np and np.any(error < 0):
            raise ValueError(f"standard_error cannot be negative, but it is {error}.")
        if error.size > 1 and error.shape[-1] not in (1, *value.shape[-1:]):
            raise ValueError(
                f"standard_error needs one number, or one for each log_evidence, but their shapes "
                f"are {error.shape} and {value.shape}."
            )
        status = xp.asarray(self.status, dtype=int)
        implied = xp.where(value == -np.inf, int(Status.NO_SUPPORT), int(Status.INVALID_INPUT))
        fields = {
            "log_evidence": value,
            "standard_error": error,
            "status": xp.where(xp.isfinite(value) | (status >= Status.UNRELIABLE), status, implied),
            "diagnosis": xp.asarray(self.diagnosis, dtype=int),
            "n_evaluations": xp.asarray(self.n_evaluations),
        }
        for name, array in fields.items():
            vars(self)[name] = xp.broadcast_to(array, value.shape)[()]

    def sum(self) -> Self:
        """Pool a batch of independent data sets, each with its own parameters."""
        if not self.shape:
            return self
        if 0 in self.shape:
            raise ValueError("This batch is empty, so there is nothing to pool.")
        xp = namespace(self)
        worst = self[xp.unravel_index(xp.argmax(self.status), self.shape)]
        return replace(
            worst,
            log_evidence=xp.sum(self.log_evidence),
            standard_error=xp.sqrt(xp.sum(self.standard_error**2)),
            n_evaluations=xp.sum(self.n_evaluations),
            pooled=True,
            fingerprints=jax.tree.map(lambda each: xp.sum(each, dtype="uint32"), self.fingerprints),
        )

    def broadcast_to(self, shape: tuple[int, ...]) -> Self:
        """The same values, repeated over a batch of that shape."""
        xp, rank = namespace(self), len(self.shape)
        if shape == self.shape:
            return self
        return jax.tree.map(lambda leaf: xp.broadcast_to(leaf, shape + np.shape(leaf)[rank:]), self)

    def _explain(self) -> str:
        status, diagnosis = Status(int(self.status)), Diagnosis(int(self.diagnosis))  # type: ignore[arg-type]
        if diagnosis.status != status or not diagnosis.template:
            return super()._explain()
        seen = {
            name: formatting.parameters(value) if isinstance(value, dict) else float(value)
            for name, value in self.diagnostics.items()
            if name in (field for _, field, _, _ in Formatter().parse(diagnosis.template))
        }
        return f"{status.name}. {diagnosis.template.format(**seen)}"

    def _title(self) -> str:
        return f"Log evidence of {self.name or 'the model'}"

    def _columns(self) -> dict[str, Array]:
        return self._named("log_evidence", "standard_error", "status", "reliable", "n_evaluations")

    def _describe(self) -> str:
        value = formatting.with_error(float(self.log_evidence), float(self.standard_error))
        cost = f", {int(self.n_evaluations):,} evaluations" if self.n_evaluations else ""
        value += ", up to the constant of an improper prior" * bool(self.improper)
        return f"{self._title()}: {value}\nMethod: {self.method}{cost}"


def explain(sources: tuple[Evidence, ...]) -> str:
    """The messages of the troubled evidences that a result is built on."""
    return "\n".join(
        f"{each.name or f'Model {number}'}: {each.message}"
        for number, each in enumerate(sources, 1)
        if each.status
    )
