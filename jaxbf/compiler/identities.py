"""Element-by-element operations that simplify as they are built.

Likelihoods often take the log of what they have just exponentiated. Undoing that saves the
costliest operations, and exposes sums that `sums` can do once for all draws.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbf.compiler.graph import Value, is_float, is_number, is_op, operations, pointwise, varies
from jaxbf.numerics import special

LARGEST_LOG_GAMMA_ARGUMENT = 1e13


def number(value: float, like: Value) -> Value:
    return np.asarray(value, like.dtype)


def add(a: Value, b: Value) -> Value:
    if is_number(a, 0) or is_number(b, 0):
        return b if is_number(a, 0) else a
    return pointwise("add", lax.add, a, b)


def neg(x: Value) -> Value:
    if isinstance(x, np.ndarray | np.generic):
        return np.negative(x)
    return x.inputs[0] if is_op(x, "neg") else pointwise("neg", lax.neg, x)


def sub(a: Value, b: Value) -> Value:
    if is_number(a, 1) and is_op(b, "logistic"):
        return logistic(neg(b.inputs[0]))
    return add(a, neg(b))


def mul(a: Value, b: Value) -> Value:
    if is_number(a, 1) or is_number(b, 1):
        return b if is_number(a, 1) else a
    return square(a) if a is b else pointwise("mul", lax.mul, a, b)


def div(a: Value, b: Value) -> Value:
    if is_number(a, 1) and (exponent := _exponent_of_one_plus_exp(b)) is not None:
        return logistic(neg(exponent))
    return pointwise("div", lax.div, a, b)


def square(x: Value) -> Value:
    return pointwise("square", lambda array: array * array, x)


def _square_root(x: Value) -> Value:
    return pointwise("sqrt", lax.sqrt, x)


def absolute(x: Value) -> Value:
    if is_op(x, "where") and is_op(x.inputs[1], "neg") and x.inputs[1].inputs[0] is x.inputs[2]:
        return absolute(x.inputs[2])
    return pointwise("abs", special.absolute, x.inputs[0] if is_op(x, "neg") else x)


def _plain_exp(x: Value) -> Value:
    return pointwise("exp", lax.exp, x)


def exp(x: Value) -> Value:
    value = _plain_exp(x)
    # Such as a normal kernel, or the gap between two terms of a mixture.
    return (
        replace(value, inner=frozenset({"bump"})) if operations([x]) & {"square", "abs"} else value
    )


def logistic(x: Value) -> Value:
    return pointwise("logistic", lax.logistic, x)


def where(condition: Value, a: Value, b: Value) -> Value:
    if is_number(condition, True) or is_number(condition, False):
        return a if condition else b
    if is_op(a, "logistic") and is_op(b, "logistic"):
        return logistic(where(condition, a.inputs[0], b.inputs[0]))
    return pointwise("where", lax.select, condition, a, b)


def softplus(x: Value) -> Value:
    """log(1 + exp(x)), as a linear part and the log of a factor between 1 and 2."""
    if is_op(x, "where") and not varies(x.inputs[0]) and not any(b.shape for b in x.inputs[1:]):
        return where(x.inputs[0], *map(softplus, x.inputs[1:]))
    small = _plain_exp(neg(absolute(x)))
    linear = pointwise("max", lax.max, x, number(0, x))
    value = add(linear, pointwise("log1p_of_fraction", special.log1p, small))
    return replace(value, equals=("softplus", x)) if varies(value) else value


def log(x: Value) -> Value:
    if is_number(x, 1):
        return number(0, x)
    if is_op(x, "exp"):
        return x.inputs[0]
    if is_op(x, "logistic"):
        return neg(softplus(neg(x.inputs[0])))
    if is_op(x, "mul") and any(is_op(factor, "exp") for factor in x.inputs):
        return add(*map(log, x.inputs))
    if (exponent := _exponent_of_one_plus_exp(x)) is not None:
        return softplus(exponent)
    if is_op(x, "where") and not varies(x.inputs[0]):
        condition, *branches = x.inputs
        if not all(varies(branch) and branch.shape for branch in branches):
            return where(condition, *map(log, branches))
    return pointwise("log", special.log if varies(x) else lax.log, x)


def log1p(x: Value) -> Value:
    if is_op(x, "exp"):
        return softplus(x.inputs[0])
    if is_op(x, "neg") and is_op(x.inputs[0], "logistic"):
        return neg(softplus(x.inputs[0].inputs[0]))
    return pointwise("log1p", special.log1p, x)


def power(base: Value, exponent: Value) -> Value:
    """base ** exponent through exp and log, which vectorise, with IEEE's special cases."""
    if not is_float(exponent.dtype):
        return pointwise("pow", lax.pow, base, exponent, dtype=base.dtype)
    simple: dict[float, Callable] = {
        1: lambda x: x,
        2: square,
        -1: partial(div, number(1, base)),
        0.5: _square_root,
    }
    for value, function in simple.items():
        if is_number(exponent, value):
            return function(base)

    def finish(x: Value, y: Value, magnitude: Value) -> Value:
        half = y / 2
        sign = jnp.where(jnp.floor(y) != y, np.nan, jnp.where(jnp.floor(half) == half, 1, -1))
        return jnp.where((y == 0) | (x == 1), 1, jnp.where(x < 0, sign * magnitude, magnitude))

    size = base if is_op(base, "exp") else absolute(base)
    return pointwise("pow", finish, base, exponent, _plain_exp(mul(exponent, log(size))))


def log_gamma(x: Value) -> Value:
    """NaN for huge arguments. Such terms come in pairs that cancel, and what is left of them is
    rounding, which could pass for a very high likelihood."""
    return pointwise(
        "lgamma", lambda a: jnp.where(a > LARGEST_LOG_GAMMA_ARGUMENT, np.nan, lax.lgamma(a)), x
    )


def compare(name: str, a: Value, b: Value) -> Value:
    """A comparison, which is dropped if it checks a range that the function guarantees."""
    below_zero = name == "lt" and is_op(a, "exp", "logistic") and is_number(b, 0)
    above_one = name == "gt" and is_op(a, "logistic") and is_number(b, 1)
    if below_zero or above_one:
        return np.asarray(False)
    value = pointwise(name, getattr(lax, name), a, b, dtype=np.dtype(bool))
    # Such as a change point, which makes a step at each row of the data that it passes.
    passes_rows = varies(value) and any(not varies(each) and each.size > 1 for each in (a, b))
    return replace(value, inner=frozenset({"step"})) if passes_rows else value


def _exponent_of_one_plus_exp(x: Value) -> Value | None:
    if is_op(x, "add"):
        for one, other in (x.inputs, x.inputs[::-1]):
            if is_number(one, 1) and is_op(other, "exp"):
                return other.inputs[0]
    return None


FLOAT_RULES: dict[str, Callable[..., Value]] = {
    "add": add,
    "add_any": add,
    "sub": sub,
    "neg": neg,
    "mul": mul,
    "div": div,
    "square": square,
    "abs": absolute,
    "exp": exp,
    "logistic": logistic,
    "log": log,
    "log1p": log1p,
    "pow": power,
    "lgamma": log_gamma,
    "lt": partial(compare, "lt"),
    "gt": partial(compare, "gt"),
}
"""What stands in for each primitive on real arguments."""
