"""Posterior probabilities of several models, and inclusion Bayes factors."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from jaxbf.numerics.arrays import Array, is_traced, log_sum_exp, namespace, shares
from jaxbf.results import formatting
from jaxbf.results.bayes_factor import BayesFactor
from jaxbf.results.evidence import Evidence, explain
from jaxbf.results.result import STATIC, Result


class Membership(dict[str, np.ndarray]):
    """For each parameter, which models have it. Hashable, so that it can be a static field."""

    def _key(self) -> tuple:
        return tuple((name, models.tobytes()) for name, models in self.items())

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self._key())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Membership) and self._key() == other._key()


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """Several models on the same data. Models run along the last axis of every array.

    Where there are too many to print, it shows the most probable; `to_pandas` has all, in order.
    """

    names: Sequence[str] = field(metadata=STATIC)
    log_evidence: Array
    standard_error: Array
    status: Array
    prior_probabilities: Array
    _: KW_ONLY
    membership: Mapping[str, np.ndarray] = field(default_factory=Membership, metadata=STATIC)
    evidences: tuple[Evidence, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch axes; empty for one data set."""
        return np.shape(self.status)[:-1]

    @property
    def probabilities(self) -> Array:
        """Each model's posterior probability."""
        return shares(self._log_joint)

    @property
    def _log_joint(self) -> Array:
        with np.errstate(divide="ignore"):
            log_prior = namespace(self.prior_probabilities).log(self.prior_probabilities)
        return self.log_evidence + log_prior

    def inclusion(
        self, models: Sequence[str] | None = None, *, parameter: str | None = None
    ) -> BayesFactor:
        """How the data change the odds of these models, or those with a parameter, to the rest."""
        chosen, label = self._choose(models, parameter)
        if chosen.all() or not chosen.any():
            raise ValueError(
                f"An inclusion Bayes factor needs models on both sides, but {chosen.sum()} of the "
                f"{chosen.size} are in '{label}'."
            )
        priors = self.prior_probabilities
        xp, sides = namespace(self.log_evidence, priors), (chosen, ~chosen)
        if not is_traced(priors) and not all(priors[..., side].any(-1).all() for side in sides):
            raise ValueError(
                f"The prior odds of '{label}' are 0 or infinite, so no data can change them. Give "
                "some model on each side a positive prior probability."
            )
        log_means: list[Array] = []
        variance: Array = np.zeros(())
        with np.errstate(divide="ignore", invalid="ignore"):
            for side in sides:
                joint, prior = self._log_joint[..., side], priors[..., side]
                log_means.append(log_sum_exp(joint) - xp.log(prior.sum(-1)))
                variance += ((shares(joint) * self.standard_error[..., side]) ** 2).sum(-1)
            log_bf = log_means[0] - log_means[1]
        names = label, "the other models"
        status = self.status.max(-1)
        return BayesFactor(log_bf, xp.sqrt(variance), status, names=names, evidences=self.evidences)

    def _choose(self, models: Sequence[str] | None, parameter: str | None) -> tuple[Array, str]:
        if models is None and parameter is not None:
            if parameter not in self.membership:
                raise ValueError(
                    f"No model has a parameter {parameter!r}; they have {list(self.membership)}."
                )
            return self.membership[parameter], f"models with {parameter}"
        if models is None or parameter is not None:
            raise TypeError("Give inclusion either models=[names] or parameter=name.")
        models = [models] if isinstance(models, str) else list(models)
        if unknown := [name for name in models if name not in self.names]:
            raise ValueError(f"No model is named {unknown[0]!r}; the names are {self.names[:20]}.")
        return np.array([name in models for name in self.names]), " or ".join(models)

    def _explain(self) -> str:
        return explain(self.evidences) or super()._explain()

    def _title(self) -> str:
        return f"Comparison of {len(self.names):,} models"

    def _shown_rows(self, rows: int) -> Array:
        if self.shape or rows <= formatting.MAX_ROWS:
            return super()._shown_rows(rows)
        return np.argsort(-self.probabilities, kind="stable")[: formatting.MAX_ROWS]

    def _columns(self) -> dict[str, Array]:
        return self._data_set_column() | {
            "model": np.array(self.names, dtype=object),
            "log_evidence": self.log_evidence,
            "standard_error": self.standard_error,
            "prior_probability": self.prior_probabilities,
            "probability": self.probabilities,
            "status": self.status,
            "reliable": self.reliable,
        }
