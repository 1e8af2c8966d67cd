"""Assertions that many tests share."""

import numpy as np


def assert_right(result, truth, most_error=0.0101):
    """Reliable, with a small error, and within four of those errors of the truth."""
    value = result.log_bf if hasattr(result, "log_bf") else result.log_evidence
    assert np.all(result.reliable), result
    assert np.all(result.standard_error <= most_error), result
    assert np.all(abs(value - truth) <= 4 * result.standard_error + 2e-6), f"{result}\nnot {truth}"
