"""Results that show their working: densities at a null, masses of a region, criteria."""

import math
from dataclasses import dataclass

import numpy as np

from jaxbf.numerics.arrays import Array
from jaxbf.results import formatting
from jaxbf.results.bayes_factor import BayesFactor
from jaxbf.results.comparison import Comparison
from jaxbf.results.evidence import Evidence
from jaxbf.results.result import Result
from jaxbf.results.status import Status


def _rough(log_value: Array) -> str:
    """Three digits, also beyond the range of a float."""
    value = float(log_value)
    return f"exp({value:.1f})" if 700 < abs(value) < math.inf else f"{math.exp(value):.3g}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DensityRatio(BayesFactor):
    """log_bf = log_prior_density - log_posterior_density + log_correction.

    Where there is a correction, the three are means over draws, and are rougher than `log_bf`.
    """

    log_prior_density: Array
    log_posterior_density: Array
    """Both are marginal densities of the tested parameters at the null."""
    log_correction: Array
    """Verdinelli and Wasserman's; 0 unless the tested parameters' prior depends on the others."""

    def _columns(self) -> dict[str, Array]:
        own = self._named("log_prior_density", "log_posterior_density", "log_correction")
        return super()._columns() | own

    def _describe(self) -> str:
        correction = f"; correction {_rough(self.log_correction)}" if self.log_correction else ""
        return (
            f"{super()._describe()}\nDensity at the null: prior {_rough(self.log_prior_density)}, "
            f"posterior {_rough(self.log_posterior_density)}{correction}."
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Restriction(BayesFactor):
    """log_bf = log_posterior_mass - log_prior_mass, the region's masses under the free model."""

    log_prior_mass: Array
    log_posterior_mass: Array

    def _columns(self) -> dict[str, Array]:
        return super()._columns() | self._named("log_prior_mass", "log_posterior_mass")

    def _describe(self) -> str:
        return (
            f"{super()._describe()}\nMass of the region: prior {_rough(self.log_prior_mass)}, "
            f"posterior {_rough(np.minimum(self.log_posterior_mass, 0))}."
        )


@dataclass(frozen=True, eq=False, repr=False)
class Deviance(Result):
    """The deviance information criterion. Lower is better."""

    dic: Array
    effective_parameters: Array
    standard_error: Array
    """Of `dic`, from the finite number of draws."""
    status: Array
    evidence: Evidence
    """The run that made or checked the draws."""

    def _explain(self) -> str:
        if self.evidence.status == self.status:
            return self.evidence.message
        return (
            f"{Status.UNRELIABLE.name}. The posterior mean fits worse than a typical draw, as it "
            "does between modes or on a curved ridge, so DIC means nothing here. Use the evidence."
        )

    def _title(self) -> str:
        return f"DIC of {self.evidence.name or 'the model'}"

    def _columns(self) -> dict[str, Array]:
        return self._named("dic", "effective_parameters", "standard_error", "status", "reliable")

    def _describe(self) -> str:
        value = formatting.with_error(float(self.dic), float(self.standard_error))
        return (
            f"{self._title()}: {value}, with {self.effective_parameters:.2f} effective parameters"
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Criteria(Comparison):
    """A comparison with information criteria, which are NaN where they cannot be trusted."""

    aic: Array
    bic: Array
    dic: Array

    def _columns(self) -> dict[str, Array]:
        columns = super()._columns()
        verdict = {name: columns.pop(name) for name in ("status", "reliable")}
        return columns | self._named("aic", "bic", "dic") | verdict
