"""Linear regression against an intercept alone, under the Zellner-Siow prior."""

import math
from typing import Any

import numpy as np

from jaxbf.analytic.default.hypotheses import weigh
from jaxbf.analytic.default.mixtures import zellner_siow
from jaxbf.analytic.default.samples import EPSILON, Sample, in_common_units, require_variance
from jaxbf.analytic.inputs import Checks, as_design
from jaxbf.model.frames import as_frame
from jaxbf.numerics.arrays import Array, namespace
from jaxbf.numerics.quadrature import Integral
from jaxbf.results.bayes_factor import BayesFactor
from jaxbf.results.comparison import Comparison, Membership
from jaxbf.runtime.kernels import evaluate

MEDIUM_SCALE = math.sqrt(2) / 4
MAX_SUBSET_PREDICTORS = 20

_NAMES = "the predictors", "intercept only"
_PERFECT = "The fit is perfect (R² = 1), so the residuals have zero variance. Check the data."


def regression(x: Any, y: Any, *, scale: Any = MEDIUM_SCALE) -> BayesFactor:
    """The Bayes factor for all the predictors over an intercept alone.

    `x` has a row for each observation and a column for each predictor, and none for the intercept.
    See `regression_from_stats` for the prior.
    """
    checks = Checks()
    x, y = as_design(x, y, checks)
    n, predictors = map(np.float64, x.shape[-2:])
    with np.errstate(all="ignore"):
        squares = _triangle(x, y, checks)[..., -1] ** 2
        odds = squares[..., :-1].sum(-1) / squares[..., -1]
    return weigh(_NAMES, _regression, checks, odds, n, predictors, checks.positive("scale", scale))


def regression_from_stats(
    r_squared: Any, n: Any, predictors: Any, *, scale: Any = MEDIUM_SCALE
) -> BayesFactor:
    """The Bayes factor from the unadjusted R² of n observations on that many predictors.

    The slopes have Zellner's g prior with g ~ InverseGamma(1/2, n scale²/2), as in Liang, Paulo,
    Molina, Clyde and Berger (2008), JASA 103.
    """
    checks = Checks()
    r_squared = checks.between("r_squared", r_squared, 0, 1)
    checks.require(r_squared != 1, _PERFECT)
    n, predictors = checks.count("n", n), checks.count("predictors", predictors, least=1)
    _require_residuals(n, predictors, checks)
    with np.errstate(all="ignore"):
        odds = r_squared / (1 - r_squared)
    return weigh(_NAMES, _regression, checks, odds, n, predictors, checks.positive("scale", scale))


def regression_subsets(x: Any, y: Any, *, scale: Any = MEDIUM_SCALE) -> Comparison:
    """Every subset of up to 20 predictors, all equally probable beforehand.

    Predictors take a DataFrame's column names, or else x0, x1 and so on, for use in
    `inclusion(parameter=...)`. Model i has predictor j if bit j of i is set. The prior on the
    intercept and variance is improper, so `log_evidence` is relative to the first model's.
    """
    checks = Checks()
    if hasattr(x, "keys"):
        columns = getattr(x, "columns", None)
    elif (frame := as_frame(x)) is not None:
        x, columns = frame.to_native(), frame.columns
    else:
        columns = None
    x, y = as_design(x, y, checks)
    n, p = x.shape[-2:]
    if p > MAX_SUBSET_PREDICTORS:
        raise ValueError(
            f"x has {p} predictors, but at most {MAX_SUBSET_PREDICTORS} can have all their "
            "subsets scored. Drop some, or compare chosen subsets with regression()."
        )
    labels = [f"x{j}" for j in range(p)] if columns is None else [str(name) for name in columns]
    if len(set(labels)) < p:
        raise ValueError(f"The columns of x need different names, but they are {labels}.")
    scale = checks.positive("scale", scale)
    has = np.array([np.arange(2**p) >> j & 1 for j in range(p)], dtype=bool)
    with np.errstate(all="ignore"):
        odds = _odds_of_subsets(_triangle(x, y, checks))
    checks.failures = [failed[..., None] for failed in checks.failures]
    values = odds, np.float64(n), has.sum(0, dtype=float), scale[..., None]
    log_bf, error, status = evaluate(_regression, checks, *values)
    prior = np.broadcast_to(0.5**p, log_bf.shape)
    membership = Membership(zip(labels, has, strict=True))
    names = _subset_names(labels)
    return Comparison(names, log_bf, error, status, prior, membership=membership).warned()


def _regression(odds: Array, n: Array, predictors: Array, scale: Array) -> Integral:
    integral = zellner_siow(predictors, n - 1, n * scale**2 / 2).two_sided(odds)
    return integral.where(predictors > 0, Integral.exactly(0 * odds))


def _require_residuals(n: Array, predictors: Array, checks: Checks) -> None:
    message = "n is too small: {:g} predictors need at least {:g} observations, but n is {:g}."
    checks.require(n >= predictors + 2, message, predictors, predictors + 2, n)


def _triangle(x: Array, y: Array, checks: Checks) -> Array:
    """R of the QR factorisation of the centred columns [x, y], which holds every subset's fit."""
    xp, (n, p) = namespace(x, y), x.shape[-2:]
    _require_residuals(np.float64(n), np.float64(p), checks)
    batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-1])
    parts = xp.broadcast_to(x.mT, (*batch, p, n)), xp.broadcast_to(y[..., None, :], (*batch, 1, n))
    columns = Sample(*in_common_units(xp.concatenate(parts, axis=-2)))
    spread, rounding = columns.sum_of_squares, columns.rounding
    require_variance("y", spread[..., p], rounding[..., p], checks)
    message = "A column of x has zero variance. Remove it: the intercept is always included."
    checks.require((spread > rounding)[..., :p].all(-1), message)

    triangle = xp.linalg.qr((columns.deviations / xp.sqrt(spread)[..., None]).mT, mode="r")
    # A squared diagonal entry is the share of a column that the earlier ones leave unexplained.
    unexplained = xp.linalg.diagonal(triangle) ** 2
    noise = xp.cumsum(rounding / spread + (32 * EPSILON) ** 2, axis=-1)
    message = "The columns of x are collinear. Remove those that the others determine."
    checks.require((unexplained > 100 * noise)[..., :p].all(-1), message)
    checks.require(unexplained[..., p] > noise[..., p], _PERFECT)
    return triangle


def _odds_of_subsets(triangle: Array) -> Array:
    """R² / (1 - R²) of every subset, found by splitting each model on one predictor at a time."""
    xp = namespace(triangle)
    triangles = triangle[..., None, :, :]
    explained = xp.zeros(triangles.shape[:-2])
    while triangles.shape[-1] > 1:
        explained = xp.concatenate([explained, explained + triangles[..., 0, -1] ** 2], axis=-1)
        without, within = xp.linalg.qr(triangles[..., 1:], mode="r"), triangles[..., 1:, 1:]
        triangles = xp.concatenate([without, within], axis=-3)
    return explained / triangles[..., 0, 0] ** 2


def _subset_names(labels: list[str]) -> tuple[str, ...]:
    names = [_NAMES[1]]
    for label in labels:
        names += [label, *(f"{name} + {label}" for name in names[1:])]
    return tuple(names)
