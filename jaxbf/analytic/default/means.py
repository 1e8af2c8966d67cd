"""The t test: Rouder, Speckman, Sun, Morey and Iverson (2009), Psychon. Bull. Rev. 16."""

import math
import numbers
from typing import Any

import numpy as np

from jaxbf.analytic.default.hypotheses import Alternative, hypotheses, weigh
from jaxbf.analytic.default.informed import informed_t
from jaxbf.analytic.default.mixtures import zellner_siow
from jaxbf.analytic.default.samples import (
    EPSILON,
    NanPolicy,
    Sample,
    groups_of,
    in_common_units,
    pairs,
    refuse_boolean_factor,
    require_variance,
)
from jaxbf.analytic.inputs import Checks
from jaxbf.numerics.arrays import Array
from jaxbf.numerics.quadrature import Integral
from jaxbf.results.bayes_factor import BayesFactor

MEDIUM_SCALE = math.sqrt(2) / 2
LARGEST_T = 1e100


def ttest(
    x: Any,
    y: Any = None,
    *,
    paired: bool = False,
    scale: Any = MEDIUM_SCALE,
    location: Any = 0,
    df: Any = 1,
    alternative: Alternative = "two-sided",
    nan_policy: NanPolicy = "raise",
) -> BayesFactor:
    """The Bayes factor for a mean of x, or of x - y, that is not zero.

    Observations lie along the last axis. Two independent samples are taken to share one variance.
    `nan_policy="omit"` leaves out missing values. See `ttest_from_stats` for the prior.
    """
    if not isinstance(paired, numbers.Integral | np.bool_):
        raise TypeError(f"paired must be True or False, but it is {paired!r}.")
    checks = Checks()
    with np.errstate(all="ignore"):
        if paired:
            t, n, n2 = _paired(x, y, nan_policy, checks)
        elif y is None:
            (x,) = in_common_units(*groups_of({"x": x}, nan_policy, checks))
            t, n, n2 = _one_sample("x", Sample(x), 0.0, checks)
        else:
            t, n, n2 = _two_samples(x, y, nan_policy, checks)
    return _test(checks, t, n, n2, scale, location, df, alternative)


def ttest_from_stats(
    t: Any,
    n: Any,
    n2: Any = None,
    *,
    scale: Any = MEDIUM_SCALE,
    location: Any = 0,
    df: Any = 1,
    alternative: Alternative = "two-sided",
) -> BayesFactor:
    """The Bayes factor from a t statistic, of n observations or pairs, or of groups of n and n2.

    The standardised effect has a Student-t prior; the default is the JZS test's Cauchy, and
    `df=inf` is a normal. A one-sided alternative cuts the prior at zero and renormalises it.
    """
    checks = Checks()
    n, n2 = _sizes(n, n2, checks)
    return _test(checks, t, n, n2, scale, location, df, alternative)


def _sizes(n: Any, n2: Any, checks: Checks) -> tuple[Array, Array | None]:
    if n2 is None:
        return checks.count("n", n, least=2), None
    n, n2 = checks.count("n", n, least=1), checks.count("n2", n2, least=1)
    message = "The samples are too small: n + n2 must be at least 3 to estimate a variance."
    checks.require((n > 1) | (n2 > 1), message)
    return n, n2


def _one_sample(name: str, sample: Sample, rounding: Array, checks: Checks) -> tuple[Array, ...]:
    n, n2 = _sizes(sample.n, None, checks)
    require_variance(name, sample.sum_of_squares, sample.rounding + rounding, checks)
    return sample.mean * (n * (n - 1) / sample.sum_of_squares) ** 0.5, n, n2


def _paired(x: Any, y: Any, nan_policy: NanPolicy, checks: Checks) -> tuple[Array, ...]:
    if y is None:
        raise TypeError("paired=True needs y. If x already holds the differences, leave it out.")
    samples, types = pairs(x, y, nan_policy, checks)
    refuse_boolean_factor(["x", "y"], types)
    # A constant difference varies by the rounding of x and y, in the type that stored them.
    epsilon = float(np.finfo(np.float32).eps) / 2 if np.dtype(np.float32) in types else EPSILON
    x, y = in_common_units(*samples)
    squares = Sample(x * x + y * y)
    return _one_sample("x - y", Sample(x - y), epsilon**2 * squares.n * squares.mean, checks)


def _two_samples(x: Any, y: Any, nan_policy: NanPolicy, checks: Checks) -> tuple[Array, ...]:
    x, y = in_common_units(*groups_of({"x": x, "y": y}, nan_policy, checks))
    first, second = Sample(x), Sample(y)
    n, n2 = _sizes(first.n, second.n, checks)
    within = first.sum_of_squares + second.sum_of_squares
    require_variance("both x and y", within, first.rounding + second.rounding, checks)
    difference = Sample(x - second.mean[..., None]).mean - Sample(y - second.mean[..., None]).mean
    return difference * ((n + second.n - 2) / within / (1 / n + 1 / second.n)) ** 0.5, n, n2


def _test(
    checks: Checks,
    t: Any,
    n: Array,
    n2: Array | None,
    scale: Any,
    location: Any,
    df: Any,
    alternative: Alternative,
) -> BayesFactor:
    names = hypotheses("effect", alternative)
    t, scale = checks.between("t", t, -LARGEST_T, LARGEST_T), checks.positive("scale", scale)
    location = checks.between("location", location, -1e6, 1e6)
    df = checks.between("df", df, 0.1, math.inf)
    if alternative == "less":
        t, location = -t, -location
    with np.errstate(all="ignore"):
        nu, size = (n - 1, n) if n2 is None else (n + n2 - 2, n * n2 / (n + n2))
    values, settings = (t, nu, size, scale), (alternative != "two-sided",)
    if (location == 0) is np.True_ and (df == 1) is np.True_:
        return weigh(names, _jzs, checks, *values, settings=settings)
    return weigh(names, informed_t, checks, *values, location, df, settings=settings)


def _jzs(t: Array, nu: Array, size: Array, scale: Array, one_sided: bool) -> Integral:
    mixture, odds = zellner_siow(1.0, nu + 1, size * scale**2 / 2), t * t / nu
    return mixture.one_sided(odds, t > 0) if one_sided else mixture.two_sided(odds)
