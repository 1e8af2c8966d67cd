"""The default Bayes factors of applied research, each for an effect over its null."""

from jaxbf.analytic.default.correlations import correlation, correlation_from_stats
from jaxbf.analytic.default.groups import anova, anova_from_stats
from jaxbf.analytic.default.means import ttest, ttest_from_stats
from jaxbf.analytic.default.proportions import proportion
from jaxbf.analytic.default.regressions import (
    regression,
    regression_from_stats,
    regression_subsets,
)
from jaxbf.analytic.default.tables import contingency

__all__ = [
    "anova",
    "anova_from_stats",
    "contingency",
    "correlation",
    "correlation_from_stats",
    "proportion",
    "regression",
    "regression_from_stats",
    "regression_subsets",
    "ttest",
    "ttest_from_stats",
]
