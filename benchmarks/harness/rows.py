"""Selects, prints and stores rows of results, which are flat dicts."""

import json
import math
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


def line(row, labels):
    def shown(value):
        return f"{value:.3g}" if isinstance(value, float) else value

    return "  ".join(
        f"{field}={shown(value)}"
        for field, value in row.items()
        if field not in labels and value is not None
    )


def store(path, results):
    """Written aside and moved into place, so that an interrupt leaves a whole file."""
    draft = path.with_suffix(".tmp")
    draft.write_text(json.dumps(results, indent=1, allow_nan=False) + "\n")
    draft.replace(path)
