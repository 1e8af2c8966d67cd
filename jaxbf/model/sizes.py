"""A limit on what one call may be asked to make, as XLA aborts the process past what it can."""

import math

MAX_VALUES = 2**31
"""That is 16 GiB of results."""


def require_feasible(subject: str, shape: tuple[int, ...], each: int) -> None:
    """Refuse an array of this shape, with so many values in each place, if it is too large."""
    if (count := math.prod(shape) * max(each, 1)) > MAX_VALUES:
        raise ValueError(
            f"{subject} would have the shape {shape} and {count:,} values, but one call takes at "
            f"most {MAX_VALUES:,}. Check the sizes, or do the work in parts."
        )
