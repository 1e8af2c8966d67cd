"""Checks computed model probabilities against simulated truth.

Draw a model from its prior probability, and data from that model. If the evidences are right, then
among the data sets that give a model probability p, it is the true one in a share p.
"""

import math
import os
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbf.api.factors import normalised_prior
from jaxbf.api.simulation import simulate
from jaxbf.estimators.method import Method
from jaxbf.model.data import Data
from jaxbf.model.meaning import require_as_meant
from jaxbf.model.model import Model
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array, shares
from jaxbf.results.extras import require
from jaxbf.results.status import Status
from jaxbf.studies.running import study
from jaxbf.studies.study import Study
from jaxbf.studies.tables import log_scores, score_columns

LEVEL = 0.001
"""The chance that correct code fails."""
TRUTH = "true model"
NULL_DRAWS = 10_000

# Bins are narrow in the log odds, so that the probabilities within one are all but equal.
_LOG_ODDS = np.sinh(np.linspace(-3.7, 3.7, 121))
_EDGES = 1 / (1 + np.exp(-(_LOG_ODDS[1:] + _LOG_ODDS[:-1]) / 2))
_Z_FOR_POWER = 4.8
"""The standard errors of bias that fail the test about nine times in ten."""


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """The outcome of `calibration`. Arrays are shaped (models, bins of the probability)."""

    p_value: float
    """For the hypothesis that the probabilities are right; NaN if none could be computed."""
    counts: np.ndarray
    expected: np.ndarray
    """The sum of the model's probabilities: how often it should be the true one."""
    observed: np.ndarray
    left_out: int
    """The replications whose status is `UNRELIABLE` or worse."""
    study: Study

    @property
    def passed(self) -> bool:
        """Whether `p_value` is at least 0.001."""
        return bool(self.p_value >= LEVEL)

    @property
    def detectable_factor(self) -> float:
        """Roughly the least constant error in any one evidence that would have been caught."""
        information = (self.expected * (1 - self.expected / self.counts.clip(1))).sum(1).min()
        return math.exp(_Z_FOR_POWER / math.sqrt(information)) if information > 1 else math.inf

    def to_pandas(self) -> Any:
        """For each model and tenth of its probability: the mean, and how often it was true."""
        pandas = require("pandas", "study")
        model, place = np.nonzero(self.counts)
        count, expected = self.counts[model, place], self.expected[model, place]
        bins = pandas.DataFrame(
            {"count": count, "probability": expected, "true": self.observed[model, place]}
        )
        tenth = np.minimum(10 * expected // count, 9)
        sums = bins.groupby([model, tenth]).sum()
        sums[["probability", "true"]] = sums[["probability", "true"]].div(sums["count"], axis=0)
        sums.insert(0, "model", [self.study.names[index] for index, _ in sums.index])
        return sums.reset_index(drop=True)

    def __repr__(self) -> str:
        lines = [
            f"Calibration {'passed' if self.passed else 'FAILED'} on {self.counts[0].sum():,} "
            f"data sets (p = {self.p_value:.2g})."
        ]
        if self.passed and self.detectable_factor <= 2:
            lines.append(f"An error by a factor of {self.detectable_factor:.2f} would have shown.")
        elif self.passed:
            lines.append(
                "The check is too weak to show an error by a factor of 2. Use more replications, "
                "or smaller data sets, which leave the true model in doubt."
            )
        if self.left_out:
            lines.append(f"{self.left_out:,} more were left out as unreliable.")
        return "\n".join(lines)


def calibration(
    models: Sequence[Model],
    data: Any,
    *,
    replications: int,
    prior_probabilities: Any = None,
    method: Method | None = None,
    key: Any = 0,
    out: str | os.PathLike | None = None,
    executor: Executor | None = None,
) -> Calibration:
    """Check by simulation that the computed model probabilities mean what they say.

    `data` gives the covariates and the shapes of the observations. Every model needs the
    `likelihood` form, so that it can simulate. The other keywords are those of `study`.
    """
    if not isinstance(models, Sequence) or len(models) < 2:
        raise TypeError("calibration needs a list of at least two models.")
    prior, table = normalised_prior(prior_probabilities, len(models)), Data(data)
    for model in models:
        require_as_meant(Target.of(model, table), table)
    given = {k: table[k] for k in table if not isinstance(table.layout(k), Exception)}

    def generate(key: Array) -> dict[str, Array]:
        choice_key, data_key = jax.random.split(key)
        truth = jax.random.choice(choice_key, len(models), p=prior)
        drawn = [simulate(model, given, key=data_key) for model in models]
        chosen = {name: jnp.stack([each[name] for each in drawn])[truth] for name in given}
        return chosen | {TRUTH: truth}

    shared = {"method": method, "key": key, "out": out, "executor": executor}
    return assess(study(models, generate, replications=replications, **shared), np.asarray(prior))


def assess(results: Study, prior: np.ndarray) -> Calibration:
    """Test a study of one condition whose rows record the true model."""
    names, left_out = results.names, 0
    sums = np.zeros((3, len(names), len(_LOG_ODDS)))
    for rows, _ in results.blocks(results.condition(), [*score_columns(names), "status", TRUTH]):
        # Choosing by the data leaves the probabilities given the data as they are.
        usable = np.asarray(rows["status"]) < Status.UNRELIABLE
        left_out += int((~usable).sum())
        with np.errstate(divide="ignore"):
            joint = log_scores(rows, names)[:, usable] + np.log(prior)[:, None]
        truth = np.asarray(rows[TRUTH])[usable]
        for model, chance in enumerate(shares(joint, 0)):
            place = np.searchsorted(_EDGES, chance)
            for total, weights in zip(sums, (None, chance, truth == model), strict=True):
                total[model] += np.bincount(place, weights, len(_LOG_ODDS))
    counts, expected, observed = sums[0].astype(int), sums[1], sums[2].astype(int)
    # With two models, the second's test would be the first's again.
    tested = len(names) if len(names) > 2 else 1
    p_values = [_p_value(counts[m], expected[m], observed[m], tested) for m in range(tested)]
    p_value = min(1.0, tested * min(p_values)) if counts.any() else math.nan
    return Calibration(p_value, counts, expected, observed, left_out, results)


def _p_value(counts: Array, expected: Array, observed: Array, tests: int) -> float:
    """Score tests for a shift, a stretch and a bend of the log odds, against simulated truths.

    A normal approximation would fail where nearly every probability is 0 or 1.
    """
    chance = (expected / counts.clip(1)).clip(0, 1)
    variance = counts * chance * (1 - chance)
    directions = np.stack([np.ones_like(_LOG_ODDS), _LOG_ODDS, np.abs(_LOG_ODDS)], 1)
    directions /= np.sqrt(variance @ directions**2 + 1e-300)
    simulated = np.random.default_rng(0).binomial(counts, chance, (NULL_DRAWS * tests, len(counts)))
    largest = np.abs((np.vstack([observed, simulated]) - expected) @ directions).max(1)
    return float(np.mean(largest >= largest[0] * (1 - 1e-9)))
