"""The alternative that a test weighs against its null, and the result that names them."""

from typing import Literal, TypeAlias

from jaxbf.analytic.inputs import Checks, choose
from jaxbf.numerics.arrays import Array
from jaxbf.results.bayes_factor import BayesFactor
from jaxbf.runtime.kernels import Kernel, evaluate

Alternative: TypeAlias = Literal["two-sided", "greater", "less"]

_RELATIONS = {"two-sided": "≠", "greater": ">", "less": "<"}


def hypotheses(parameter: str, alternative: Alternative, null: str = "0") -> tuple[str, str]:
    """The names of the alternative and the null, such as "effect > 0" and "effect = 0"."""
    choose("alternative", alternative, tuple(_RELATIONS))
    return f"{parameter} {_RELATIONS[alternative]} {null}", f"{parameter} = {null}"


def weigh(
    names: tuple[str, str],
    kernel: Kernel,
    checks: Checks,
    *values: Array,
    vectors: tuple[Array, ...] = (),
    settings: tuple = (),
) -> BayesFactor:
    """The Bayes factor that a kernel computes."""
    fields = evaluate(kernel, checks, *values, vectors=vectors, settings=settings)
    return BayesFactor(*fields, names=names).warned()
