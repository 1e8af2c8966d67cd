"""Association in a contingency table: Gunel and Dickey (1974), Biometrika 61.

Their factors are ratios of Dirichlet constants. Each is found here as a ratio of densities at one
table of independent probabilities, whose powers cancel, so huge counts lose no digits.
"""

from typing import Any, Literal, TypeAlias, get_args

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbf.analytic.default.hypotheses import weigh
from jaxbf.analytic.inputs import Checks, as_floats, choose
from jaxbf.model.row_labels import row_labels
from jaxbf.numerics.arrays import Array, namespace
from jaxbf.numerics.differentiable import log, log1p
from jaxbf.numerics.quadrature import Integral
from jaxbf.numerics.saddle_point import (
    log_beta,
    log_multinomial,
    log_prior_over_posterior,
)
from jaxbf.results.bayes_factor import BayesFactor

Fixed: TypeAlias = Literal["nothing", "total", "rows", "both"]

MAX_TABLES = 1_000_000
"""The most tables with given margins that are summed over."""

_NAMES = "association", "independence"
_MARGINS = "All", "Total", "total", "Sum"


def contingency(table: Any, *, fixed: Fixed, concentration: Any = 1) -> BayesFactor:
    """The Bayes factor for association between the last two axes of a table of counts.

    `fixed` says what the design fixed: "nothing" (Poisson counts), the "total", the sums of the
    "rows", or "both" margins, which needs a 2 × 2 table. To fix the columns, transpose the table.
    `concentration` is the Dirichlet prior's, in each cell.
    """
    choose("fixed", fixed, get_args(Fixed))
    checks = Checks()
    edges = [row_labels(table, axis) for axis in (-2, -1)]
    if any(each is not None and len(each) and each[-1] in _MARGINS for each in edges):
        _refuse_margins(as_floats("table", table))
    table = checks.counts("table", table, rank=2)
    concentration = checks.positive("concentration", concentration, 1e-10, 1e10)
    rows, columns = table.shape[-2:]
    if min(rows, columns) < 2:
        raise ValueError(
            f"table needs at least 2 rows and 2 columns, but it is {rows} × {columns}."
        )
    checks.require((table > 0).any((-2, -1)), "table is empty: every count is zero.")
    vectors = (table.reshape(*table.shape[:-2], rows * columns),)
    if fixed == "both":
        _require_summable(table, concentration, checks)
        return weigh(_NAMES, _fixed_margins, checks, concentration, vectors=vectors)
    least = 1 - 1 / (rows if fixed == "rows" else max(rows, columns))
    message = "concentration must exceed {:g} for the null's prior to be proper, but it is {:g}."
    checks.require(concentration > least, message, least, concentration)
    settings = rows, fixed
    return weigh(_NAMES, _free_margins, checks, concentration, vectors=vectors, settings=settings)


def _refuse_margins(table: Array) -> None:
    """Totals that a library has appended would count every observation again."""
    for each in (table, table.T):
        if each.ndim == 2 and len(each) > 2 and np.array_equal(each[:-1].sum(0), each[-1]):
            raise ValueError("table ends in a row or column of totals. Leave out its margins.")


def _require_summable(table: Array, concentration: Array, checks: Checks) -> None:
    if table.shape[-2:] != (2, 2):
        raise ValueError(
            f'fixed="both" needs a 2 × 2 table, but it is {table.shape[-2]} × {table.shape[-1]}. '
            'Use fixed="rows" or fixed="total".'
        )
    with np.errstate(invalid="ignore"):
        smallest = namespace(table).minimum(table.sum(-1).min(-1), table.sum(-2).min(-1))
    checks.require(
        (concentration == 1) | (smallest <= MAX_TABLES),
        'fixed="both" needs a margin of at most {:,}, unless concentration is 1.',
        MAX_TABLES,
    )


def _free_margins(a: Array, cells: Array, rows: int, fixed: Fixed) -> Integral:
    table = cells.reshape(rows, -1, *a.shape)
    columns, total = table.shape[1], cells.sum(0)
    row_sums, column_sums = table.sum(1), table.sum(0)
    row_p = (row_sums + columns * a) / (total + rows * columns * a)
    column_p = (column_sums + rows * a) / (total + rows * columns * a)
    row_a = columns * a if fixed == "rows" else columns * (a - 1) + 1
    log_bf = (
        log_prior_over_posterior((row_p[:, None] * column_p).reshape(cells.shape), a, cells)
        - log_prior_over_posterior(row_p, row_a, row_sums)
        - log_prior_over_posterior(column_p, rows * (a - 1) + 1, column_sums)
    )
    if fixed == "nothing":
        # The total is informative too. Its gamma prior has the rate prior_total / total.
        prior_total, freedom = rows * columns * a, (rows - 1) * (columns - 1)
        log_bf += log_beta(prior_total - freedom, total) - log_beta(prior_total, total)
        log_bf -= freedom * log1p(total / prior_total)
    return Integral.exactly(log_bf)


def _fixed_margins(a: Array, cells: Array) -> Integral:
    """The table's probability among those with its margins: Dirichlet over hypergeometric."""
    table = cells.reshape(2, 2, *a.shape)
    row_sums, column_sums, total = table.sum(1), table.sum(0), cells.sum(0)
    row_p, column_p = (row_sums + 1) / (total + 2), (column_sums + 1) / (total + 2)
    log_null = (
        log_multinomial(cells, (row_p[:, None] * column_p).reshape(cells.shape))
        - log_multinomial(row_sums, row_p)
        - log_multinomial(column_sums, column_p)
    )

    def log_weight(counts: Array) -> Array:
        return -(log_beta(a, counts + 1) + log(a + counts)).sum(0)

    # The tables differ by moving counts between the diagonals, and at a = 1 are equally likely.
    move = jnp.array([1.0, -1.0, -1.0, 1.0]).reshape(4, *[1] * a.ndim)
    first = cells - jnp.minimum(cells[0], cells[3]) * move
    tables = jnp.minimum(first[1], first[2]) + 1
    to_sum = jnp.where((a != 1) & (tables <= MAX_TABLES + 1), tables, 0)

    def add_table(k: Array, log_sum: Array) -> Array:
        return jnp.where(k < to_sum, jnp.logaddexp(log_sum, log_weight(first + k * move)), log_sum)

    log_sum = lax.fori_loop(0, to_sum.max().astype(int), add_table, jnp.full_like(a, -jnp.inf))
    log_probability = jnp.where(a == 1, -log(tables), log_weight(cells) - log_sum)
    return Integral.exactly(log_probability - log_null)
