"""The optimal bridge of Meng and Wong (1996) between a posterior and a proposal.

A log weight is the log of the unnormalised posterior density over the proposal's.
"""

from typing import NamedTuple

import numpy as np

from jaxbf.numerics.accumulator import WIDENING
from jaxbf.numerics.arrays import Array, log_sum_exp
from jaxbf.numerics.chains import variance_of_mean
from jaxbf.numerics.points import REPLICATES

MAX_STEPS = 100
MIN_GAIN, MAX_GAIN = 4, 64
"""How many independent draws one Sobol' point may be counted as."""
MIN_ERROR = 1e-6
"""Weights that are all alike show no error, but neither would a fault too rare to be drawn."""


class Span(NamedTuple):
    """A solved bridge. Each side's terms are bounded, and are scaled to a mean of 1."""

    log_evidence: float
    error: float
    posterior_terms: Array
    proposal_terms: Array
    overlap: float
    """1 where the two densities are the same, and 0 where they never meet."""
    sobol_gain: float
    """How many independent draws one of the proposal's is worth."""


def solve(posterior: Array, proposal: Array, effective: float) -> Span:
    """Bridge with each side weighted by what its draws are worth.

    Args:
        posterior: Log weights of posterior draws, shaped (chains, draws).
        proposal: Log weights of the proposal's draws, whose replicates are interleaved.
        effective: How many independent draws the posterior's are worth.
    """

    def span(gain: float, start: float) -> Span:
        return _span(posterior, proposal, effective / (effective + gain * len(proposal)), start)

    first = span(MIN_GAIN, log_sum_exp(proposal) - np.log(len(proposal)))
    if not (first.sobol_gain > 2 * MIN_GAIN and MIN_ERROR * 2 < first.error < np.inf):
        return first
    # The first terms are the more tightly bounded, which suits the checks that read them.
    second = span(min(first.sobol_gain, MAX_GAIN), first.log_evidence)
    return first._replace(log_evidence=second.log_evidence, error=second.error)


def _span(posterior: Array, proposal: Array, share: float, log_evidence: float) -> Span:
    """Find the Z at which the mean of w/(s w + 1 - s) over the proposal's draws equals that of
    1/(s w + 1 - s) over the posterior's, where w is the weight over Z, and s is the share.
    """
    log_odds = np.log(share / (1 - share))
    with np.errstate(all="ignore"):
        for _ in range(MAX_STEPS):
            near = 1 / (1 + np.exp(posterior + (log_odds - log_evidence)))
            far = 1 / (1 + np.exp((log_evidence - log_odds) - proposal))
            gap = np.log(far.mean() / near.mean()) - log_odds
            if not 1e-9 < abs(gap) < np.inf:
                break
            # Newton's step has the fixed point of the usual iteration, and takes a few passes.
            slope = 2 - np.mean(near**2) / near.mean() - np.mean(far**2) / far.mean()
            log_evidence += gap / max(slope, 0.5)
        overlap = far.mean() / share
        near, far = near / near.mean(), far / far.mean()
        scatter = far.reshape(-1, REPLICATES).mean(0).var(ddof=1) / REPLICATES
        variance = variance_of_mean(near) + WIDENING**2 * scatter
        # Replicates cannot show a tail that none of them reached, so allow for one more outlier.
        variance += (np.ptp(far) / len(far)) ** 2
        gain = far.var() / len(far) / scatter
    error = np.sqrt(variance + MIN_ERROR**2) if abs(gap) < MIN_ERROR else np.inf
    return Span(log_evidence, error, near, far, overlap, gain)
