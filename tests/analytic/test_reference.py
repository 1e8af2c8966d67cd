"""Reference values, from 25-digit quadrature or closed forms.

Most go in as pairs, to share compiled programs with the other tests' small batches.
"""

import math

import numpy as np
import pytest

from jaxbf import default, exact

MEDIUM = math.sqrt(2) / 2

T_TESTS = [
    (4.062128, 10, None, MEDIUM, "two-sided", 2.84832720),
    (4.062128, 10, None, MEDIUM, "greater", 3.53854916),
    (4.062128, 10, None, MEDIUM, "less", -2.29437328),
    (0, 20, None, MEDIUM, "two-sided", -1.45961245),
    (2.5, 3, None, MEDIUM, "two-sided", 0.34655627),
    (-2.2, 50, None, 1, "two-sided", 0.06753929),
    (-2.2, 50, None, 1, "less", 0.74349891),
    (8, 30, None, MEDIUM, "two-sided", 14.28446127),
    (8, 30, None, MEDIUM, "greater", 14.97760844),
    (8, 30, None, MEDIUM, "less", -3.34694053),
    (60, 2000, None, MEDIUM, "two-sided", 1024.73591406),
    (2.1, 25, 40, MEDIUM, "two-sided", 0.48023269),
    (2.1, 25, 40, MEDIUM, "greater", 1.14419974),
    (2.1, 25, 40, MEDIUM, "less", -2.37544198),
    (500, 40, 40, MEDIUM, "two-sided", 307.38552248),
    (3, 60000, 60000, MEDIUM, "two-sided", -0.53449162),
    (3, 60000, 60000, MEDIUM, "greater", 0.15730364),
    (300, 60000, 60000, MEDIUM, "two-sided", 33570.116466),
    (-9, 40, None, MEDIUM, "two-sided", 19.170065),
    (-9, 40, None, MEDIUM, "greater", -3.618080),
    (-9, 40, None, MEDIUM, "less", 19.863213),
    (0.4, 25, None, MEDIUM, "two-sided", -1.483578),
    (0.4, 25, None, MEDIUM, "greater", -1.225229),
    (0.4, 25, None, MEDIUM, "less", -1.832837),
]
CORRELATIONS = [
    (0.3, 50, 1, "two-sided", 0.44176567),
    (0.3, 50, 1, "greater", 1.11575932),
    (0.3, 50, 1, "less", -2.82991648),
    (0.3, 50, 1 / 3, "two-sided", 0.87564925),
    (-0.9, 80, 1, "two-sided", 61.18570965),
    (-0.9, 80, 1, "greater", -4.26114486),
    (0.8, 5, 1, "two-sided", 0.45502341),
    (0.02, 10000, 1, "two-sided", -2.37980371),
    (0.9995, 400, 1, "two-sided", 1365.025781),
    (0.9995, 400, 1, "less", -5.987226),
]
REGRESSIONS = [
    (0.7326, 30, 6, MEDIUM / 2, 7.70153902),
    (0.25, 50, 3, 1, 1.04149690),
    (0.01, 200, 10, 1, -18.95049130),
    (0.999, 1000, 5, MEDIUM / 2, 3413.26271073),
    (1 - 2**-20, 20000, 3, MEDIUM / 2, 138579.351558),
    (0, 20000, 3, MEDIUM / 2, -11.271109),
]
ANOVAS = [
    (4.846, 10, 3, 0.5, 1.36015667),
    (0.5, 20, 5, 0.5, -2.60275502),
    (2.5, 8, 12, 1, 0.64273954),
    (400, 100, 4, 0.5, 265.93124081),
]
PROPORTIONS = [
    (62, 100, 0.5, {"beta": (1, 1)}, "two-sided", 0.79460227),
    (62, 100, 0.5, {"beta": (1, 1)}, "less", -3.30943780),
    (52263471, 104490000, 0.5, {"beta": (1, 1)}, "two-sided", -2.47616519),
    (0, 25, 0.2, {"beta": (0.5, 0.5)}, "two-sided", 3.39178626),
    (682, 925, 0.75, {"scale": 0.5}, "two-sided", -1.98406982),
    (15, 25, 0.5, {"scale": 0.5}, "greater", 0.07133856),
]
SQUARE, TALL = [[162, 196], [110, 247]], [[12, 5, 0], [7, 9, 4], [1, 6, 11], [3, 3, 2]]
TABLES = [
    (SQUARE, "nothing", 1, 6.20822779),
    (SQUARE, "total", 1, 5.92193751),
    (SQUARE, "rows", 1, 5.51786807),
    (SQUARE, "both", 1, 5.09857149),
    (TALL, "total", 2, 6.14438202),
    (TALL, "rows", 1, 7.09048322),
]


def assert_is(result, expected):
    assert result.reliable.all()
    assert result.log_bf == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("t", "n", "n2", "scale", "alternative", "expected"), T_TESTS)
def test_t_tests(t, n, n2, scale, alternative, expected):
    assert_is(
        default.ttest_from_stats([t, t], n, n2, scale=scale, alternative=alternative), expected
    )


@pytest.mark.parametrize(("r", "n", "kappa", "alternative", "expected"), CORRELATIONS)
def test_correlations(r, n, kappa, alternative, expected):
    assert_is(
        default.correlation_from_stats([r, r], n, kappa=kappa, alternative=alternative), expected
    )


@pytest.mark.parametrize(("r_squared", "n", "predictors", "scale", "expected"), REGRESSIONS)
def test_regressions(r_squared, n, predictors, scale, expected):
    assert_is(default.regression_from_stats(r_squared, n, predictors, scale=scale), expected)


@pytest.mark.parametrize(("f", "n", "groups", "scale", "expected"), ANOVAS)
def test_anovas(f, n, groups, scale, expected):
    assert_is(default.anova_from_stats(f, n, groups, scale=scale), expected)


@pytest.mark.parametrize(("k", "n", "p0", "prior", "alternative", "expected"), PROPORTIONS)
def test_proportions(k, n, p0, prior, alternative, expected):
    assert_is(default.proportion([k, k], n, p0=p0, alternative=alternative, **prior), expected)


@pytest.mark.parametrize(("table", "fixed", "a", "expected"), TABLES)
def test_tables(table, fixed, a, expected):
    assert_is(default.contingency([table, table], fixed=fixed, concentration=a), expected)


def test_closed_forms_keep_their_constants():
    binomial = exact.binomial([7, 7], 20, a=2, b=2)
    multinomial = exact.multinomial([9, 0, 2, 0], concentration=0.3)
    assert binomial.log_evidence == pytest.approx(-2.760801, abs=1e-6)
    assert multinomial.log_evidence == pytest.approx(-4.855993, abs=1e-6)
    assert not binomial.standard_error.any()


def test_a_factor_that_overflows_prints_as_a_number():
    text = str(default.ttest_from_stats(300, np.int32(60000), np.int32(60000)))
    assert "e+14579" in text
    assert "inf" not in text
