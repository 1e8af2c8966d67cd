"""The error of an estimator over many keys."""

import math
from typing import NamedTuple

import numpy as np

from benchmarks.harness.rows import having
from benchmarks.harness.timing import timed

TRUTH_ERROR = 1e-6
"""The known values are good to this, so an estimate this close to one counts as covered."""


class Estimate(NamedTuple):
    value: float
    evaluations: float
    standard_error: float = math.nan
    reliable: bool = True


def from_evidence(found):
    return Estimate(found.log_evidence, found.n_evaluations, found.standard_error, found.reliable)


def runs(estimate, truth, least, most, seconds):
    """A row for each key: the least number of them, and more while there is time."""
    for key in range(1, most + 1):
        taken, found = timed(estimate, key)
        row = {name: float(value) for name, value in found._asdict().items()}
        yield row | {"seconds": taken, "error": row["value"] - truth}
        seconds -= taken
        if key >= least and seconds <= 0:
            return


def summarise(rows):
    """The RMSE is over all runs. Coverage is the share of reliable ones within two errors."""
    column = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    summary = {
        "keys": len(rows),
        "evaluations": float(np.median(column["evaluations"])),
        "seconds": float(np.median(column["seconds"])),
        "rmse": float(np.sqrt(np.mean(column["error"] ** 2))),
    }
    if np.isnan(column["standard_error"]).all():
        return summary
    trusted = column["reliable"] > 0
    summary["reliable"] = float(trusted.mean())
    if trusted.any():
        error, reported = abs(column["error"][trusted]), column["standard_error"][trusted]
        summary["coverage"] = float(np.mean(error <= 2 * reported + TRUTH_ERROR))
        summary["error_over_rmse"] = float(np.median(reported) / max(summary["rmse"], 1e-300))
        summary["worst_z"] = float(np.max(error / (reported + TRUTH_ERROR)))
    return summary


def pooled_coverage(summaries):
    """Coverage over all the reliable runs behind these summaries, and their number."""
    summaries = having(summaries, "coverage")
    counts = [round(each["keys"] * each["reliable"]) for each in summaries]
    shares = [each["coverage"] for each in summaries]
    coverage = float(np.average(shares, weights=counts)) if counts else None
    return {"coverage": coverage, "reliable_runs": sum(counts) or None}
