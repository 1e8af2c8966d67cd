"""The running estimate of a Bayes factor by prior Monte Carlo."""

from itertools import pairwise
from typing import Any

import numpy as np

from jaxbf.api.evidence import Batch, Checked, prepare
from jaxbf.api.factors import ratio
from jaxbf.estimators.method import Method, most_points, whole_number
from jaxbf.estimators.monte_carlo import MonteCarlo
from jaxbf.estimators.streaming import Streaming
from jaxbf.model.model import Model
from jaxbf.numerics.arrays import namespace
from jaxbf.results.evidence import Evidence
from jaxbf.results.fits import Convergence

DEFAULT_COUNTS = 40


def convergence(
    first: Model,
    second: Model,
    data: Any,
    *,
    at: Any = None,
    method: Method | None = None,
    key: Any = 0,
    batch: Batch = None,
) -> Convergence:
    """How the Bayes factor settles as draws accumulate, in one pass over them.

    Args:
        at: Rising draw counts. By default, 40 spaced evenly in the log up to the method's draws.
        method: `MonteCarlo`, which is the default, or `Importance`.
    """
    method = MonteCarlo() if method is None else method
    if not isinstance(method, Streaming):
        raise TypeError(
            "convergence follows a stream of draws, so it needs MonteCarlo() or Importance(), "
            f"not {method!r}."
        )
    if at is None:
        at = np.unique(np.geomspace(min(100, method.draws), method.draws, DEFAULT_COUNTS).round())
    counts = [whole_number("Each count in at", n, 2, most_points()) for n in np.ravel(at).tolist()]
    if not counts or any(later <= earlier for earlier, later in pairwise(counts)):
        raise ValueError(f"at must be a rising list of draw counts, not {at}.")
    _, inputs = prepare([first, second], data, method, key, batch)
    factors = list(map(ratio, *(_running(each, method, counts) for each in inputs)))
    xp = namespace(factors[-1].warned())
    log_bf, error, status = (
        xp.stack([getattr(each, field) for each in factors], -1)
        for field in ("log_bf", "standard_error", "status")
    )
    return Convergence(
        np.broadcast_to(counts, log_bf.shape), log_bf, error, status, factors[0].names
    )


def _running(checked: Checked, method: Streaming, counts: list[int]) -> list[Evidence]:
    if not checked.job.target.dimension:
        return [checked.evidence(method)] * len(counts)
    estimates = checked.on_valid(lambda job: method.running(job, counts))
    return [checked.wrap(estimate, type(method).__name__) for estimate in estimates]
