"""Selects, prints and stores rows of results, which are flat dicts."""

import json
import math
import statistics
from collections import defaultdict


def having(rows, *fields, **values):
    """The rows with a number in each of these fields, and with these values."""
    return [
        row
        for row in rows
        if all(row.get(field) is not None for field in fields)
        and all(row.get(field) == value for field, value in values.items())
    ]


def grouped(rows, field):
    groups = defaultdict(list)
    for row in rows:
        groups[row[field]].append(row)
    return groups


def portable(row):
    """JSON has no NaN or infinity."""
    return {
        field: None if isinstance(value, float) and not math.isfinite(value) else value
        for field, value in row.items()
    }


def line(row, omitted=()):
    def shown(value):
        return f"{value:.3g}" if isinstance(value, float) else value

    return "  ".join(
        f"{field}={shown(value)}"
        for field, value in row.items()
        if field not in omitted and value is not None
    )


def store(path, results):
    """Written aside and moved into place, so that an interrupt leaves a whole file."""
    draft = path.with_suffix(".tmp")
    draft.write_text(json.dumps(results, indent=1, allow_nan=False) + "\n")
    draft.replace(path)


def slope(rows, x, y):
    """The fitted power of x in y, or None if x varies by less than a factor of two."""
    points = [(row[x], row[y]) for row in having(rows, x, y) if row[x] > 0 and row[y] > 0]
    if not points or max(points)[0] < 2 * min(points)[0]:
        return None
    logs = ([math.log(value) for value in column] for column in zip(*points, strict=True))
    return statistics.linear_regression(*logs).slope
