"""Whether stored rows are those that a study computes now."""

from collections import defaultdict

import numpy as np
from scipy.special import stdtrit

from jaxbf.results.status import Status
from jaxbf.studies.tables import Table, arrow

MAX_ERRORS = 7
"""In errors of the difference, which come from few replicates and so have heavy tails."""
MAX_BIAS, FALSE_ALARM = 0.2, 1e-7
"""How many errors two estimators may differ by on average, and the chance of overstating that."""
MAX_FLAGGED = 0.25
NOMINAL_ERROR = 0.01
"""For an approximation, which states none."""


class Agreement:
    """Compares one condition's rows, a block at a time.

    The same estimator must give every row again, to rounding. Another release's may draw other
    random numbers, so its estimates must agree within their errors, each one and on average.
    """

    def __init__(self) -> None:
        self._moments: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))
        self._excused: dict[str, int] = defaultdict(int)
        self._rows = 0

    def differing_column(self, stored: Table, fresh: Table, same_estimator: bool) -> str | None:
        """A column that differs in these rows, if there is one."""
        filled = {name for name in stored.column_names if stored[name].null_count < len(stored)}
        computed = set(fresh.column_names)
        if unshared := (filled - computed) | computed.difference(stored.column_names):
            return min(unshared)
        if len(stored) != len(fresh):
            return "look"
        self._rows += len(stored)
        models = (name.removeprefix("log_evidence") for name in fresh.column_names)
        suffixes = ["", *(each for each in models if f"standard_error{each}" in computed)]
        others = computed - {"reliable", "best"}
        for suffix in suffixes:
            value = f"log_evidence{suffix}" if suffix else "log_bf"
            names = value, f"standard_error{suffix}", f"status{suffix}"
            old, new = ([np.asarray(rows[name]) for name in names] for rows in (stored, fresh))
            if not (_repeated(old, new) if same_estimator else self._alike(value, old, new)):
                return value
            others -= set(names)
        return next((name for name in sorted(others) if not _same(stored[name], fresh[name])), None)

    def drifting_column(self) -> str | None:
        """After all blocks: a column whose differences are together too large for noise."""
        for name, (count, total, squares) in self._moments.items():
            if self._excused[name] > MAX_FLAGGED * self._rows:
                return name
            if count >= 8:
                mean = total / count
                error = np.sqrt(max(squares / count - mean**2, 0) / (count - 1))
                if abs(mean) > MAX_BIAS - stdtrit(count - 1, FALSE_ALARM) * error:
                    return name
        return None

    def _alike(self, name: str, old: list[np.ndarray], new: list[np.ndarray]) -> bool:
        error = np.hypot(*(np.nan_to_num(each[1], nan=NOMINAL_ERROR) for each in (old, new)))
        near = _close(old[0], new[0], MAX_ERRORS * error)
        # An estimate that failed its diagnostics is not bound by its error, and is marked so.
        failed = (old[2] >= Status.UNRELIABLE) & (old[2] < Status.INVALID_INPUT)
        self._excused[name] += int((failed & ~near).sum())
        counted = near & ~failed & (error > 0) & np.isfinite(old[0])
        noisy = counted & ~_close(old[0], new[0], 0)
        z = (old[0][noisy] - new[0][noisy]) / error[noisy]
        self._moments[name] += counted.sum(), z.sum(), z @ z
        return bool((near | failed).all())


def _repeated(old: list[np.ndarray], new: list[np.ndarray]) -> bool:
    error = np.nan_to_num(np.maximum(old[1], new[1]))
    rounding = _rounding(new[0]) * (1 + abs(np.nan_to_num(new[0], posinf=0, neginf=0)))
    values = _close(old[0], new[0], 1e-3 * error) & _close(old[1], new[1], 1e-2 * error + rounding)
    return bool((values & (old[2] == new[2])).all())


def _same(stored: Table, fresh: Table) -> bool:
    if arrow().types.is_floating(fresh.type) and not arrow().types.is_string(stored.type):
        return bool(_close(np.asarray(stored), np.asarray(fresh), 0).all())
    return np.array_equal(np.asarray(stored), np.asarray(fresh))


def _rounding(values: np.ndarray) -> float:
    return 1e-8 if values.dtype.itemsize > 4 else 1e-4


def _close(stored: np.ndarray, fresh: np.ndarray, allowance: np.ndarray | float) -> np.ndarray:
    rounding = _rounding(fresh)
    return np.isclose(stored, fresh, rounding, rounding + allowance, equal_nan=True)
