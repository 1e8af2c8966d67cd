"""Numbers and tables as text."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from jaxbf.numerics.arrays import Array

MAX_ROWS = 10


def with_error(value: float, error: float) -> str:
    """A value and its standard error, to the digits that the error supports."""
    if not (math.isfinite(error) and error > 0):
        return f"{value:.6f}"
    decimals = min(max(1 - math.floor(math.log10(error)), 0), 8)
    return f"{value:.{decimals}f} ± {error:.2g}"


def from_log(log_value: float, log_error: float = 0.0) -> str:
    """exp(log_value) with its error, also where it overflows a float."""
    if not math.isfinite(log_value):
        return f"{np.exp(log_value):g}"
    # The margin keeps six digits from rounding up to 10.
    exponent = math.floor(log_value / math.log(10) + 2.2e-7)
    if -4 <= exponent < 6:
        value, suffix = math.exp(log_value), ""
    else:
        value, suffix = 10 ** (log_value / math.log(10) - exponent), f"e{exponent:+d}"
    if not (1e-7 < log_error < math.inf):
        return f"{value:.6g}{suffix}"
    decimals = max(1 - math.floor(math.log10(value * log_error)), 0)
    text = f"{value:.{decimals}f} ± {value * log_error:.{decimals}f}"
    return f"({text}){suffix}" if suffix else text


def parameters(values: Mapping[str, Array]) -> str:
    """Parameter values on one line."""
    with np.printoptions(precision=6, threshold=8, linewidth=10_000):
        return ", ".join(
            f"{name}={float(value):.6g}" if np.ndim(value) == 0 else f"{name}={np.asarray(value)}"
            for name, value in values.items()
        )


def table(columns: Mapping[str, Sequence | Array], rows: int) -> str:
    """Aligned columns, cut to the first few of that many rows."""
    cells = [
        [name, *(f"{v:.7g}" if isinstance(v, float | np.floating) else str(v) for v in column)]
        for name, column in ((name, column[:MAX_ROWS]) for name, column in columns.items())
    ]
    aligned = [[cell.ljust(max(map(len, column))) for cell in column] for column in cells]
    lines = ["  ".join(row).rstrip() for row in zip(*aligned, strict=True)]
    return "\n".join(lines + [f"... and {rows - MAX_ROWS:,} more"] * (rows > MAX_ROWS))
