"""Evaluates a function with no limit on exponents, to learn what its NaNs stand for.

Exponentials, powers and all that follows from them are held as a sign and a logarithm. A NaN that
came from overflow then gives way to the true value, and one that came from an undefined operation,
such as the log of a negative scale, remains.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbf.compiler.graph import is_float
from jaxbf.compiler.identities import LARGEST_LOG_GAMMA_ARGUMENT
from jaxbf.internals import Equation, Scan, bind, callee, interpret
from jaxbf.numerics.arrays import Array

_SOURCES = frozenset({"exp", "logistic", "pow", "reduce_prod"})
_MOVES = frozenset(
    """broadcast_in_dim concatenate copy dynamic_slice gather reshape rev select_n slice squeeze
    stack stop_gradient transpose""".split()  # noqa: SIM905
)
_COMPARISONS = frozenset({"eq", "ne", "lt", "le", "gt", "ge", "is_finite", "sign"})
_ROOTS = {"sqrt": 0.5, "rsqrt": -0.5, "square": 2.0}


class _Wide(NamedTuple):
    """sign * exp(log). The sign is 1, -1 or NaN."""

    sign: Array
    log: Array


def without_overflow(function: Callable[[Array], Array], x: Array) -> tuple[Array, Array]:
    """A scalar function's value, and whether it is undefined at x.

    The value can also be NaN because floating point or a solver still fell short.
    """
    run = _Run()
    (value,) = interpret(jax.make_jaxpr(function)(x), [x], run.apply)
    value = _plain(value)
    return value, jnp.isnan(value) & ~run.fell_short


class _Run:
    def __init__(self) -> None:
        self.fell_short: Array = jnp.asarray(False)

    def apply(self, equation: Equation, inputs: list) -> Sequence:
        name = equation.primitive.name
        if (called := callee(equation)) is not None:
            return interpret(called, inputs, self.apply)
        if not equation.outvars:
            return []
        wide = any(isinstance(each, _Wide) for each in inputs)
        if wide and name in _COMPARISONS:
            return bind(equation, *map(_clipped, inputs))
        if wide and name in _MOVES:
            return [_moved(equation, inputs)]
        result = self._wide(equation, inputs) if wide or name in _SOURCES else None
        if result is None:
            inputs = list(map(self._narrowed, inputs))
        outputs = self._as_written(equation, inputs) if result is None else [result]
        # inf - inf, inf / inf and 0 / 0 say only that their operands have lost their size.
        vanished = name == "div" and jnp.any(_clipped(inputs[1]) == 0)
        created = _any(jnp.isnan, outputs) & ~_any(jnp.isnan, inputs)
        self.fell_short |= created & (_any(jnp.isinf, inputs) | vanished)
        return outputs

    def _narrowed(self, value: Any) -> Array:
        if isinstance(value, _Wide):
            self.fell_short |= jnp.any(_clipped(value) != _plain(value), where=value.sign**2 == 1)
        return _plain(value)

    def _wide(self, equation: Equation, inputs: list) -> Any:
        name, params = equation.primitive.name, equation.params
        if not is_float(equation.outvars[0].aval.dtype):
            return None
        if name == "exp":
            return _positive(_plain(inputs[0]))
        if name == "logistic":
            return _positive(jax.nn.log_sigmoid(_plain(inputs[0])))
        a, b = _widened(inputs[0]), _widened(inputs[-1])
        match name:
            case "convert_element_type":
                return a
            case "neg":
                return _Wide(-a.sign, a.log)
            case "abs":
                return _positive(a.log)
            case "mul" | "div":
                return _Wide(a.sign * b.sign, a.log + b.log if name == "mul" else a.log - b.log)
            case "add" | "add_any" | "sub":
                return _add(a, _Wide(-b.sign, b.log) if name == "sub" else b)
            case "max" | "min":
                first = (_clipped(a) > _clipped(b)) == (name == "max")
                sign, log = (jnp.where(first, *pair) for pair in zip(a, b, strict=True))
                return _Wide(sign * jnp.abs(a.sign * b.sign), log)
            case "reduce_sum":
                return _sum(a, params["axes"])
            case "reduce_prod":
                return _Wide(a.sign.prod(params["axes"]), a.log.sum(params["axes"]))
            case "log" | "log1p":
                a = a if name == "log" else _add(a, _positive(jnp.zeros(())))
                return jnp.where((a.sign > 0) | (a.log == -np.inf), a.log, np.nan)
            case "pow":
                return _power(a, self._narrowed(inputs[1]))
            case "integer_pow" | "sqrt" | "rsqrt" | "square":
                return _power(a, _ROOTS.get(name) or params["y"])
        return None

    def _as_written(self, equation: Equation, inputs: list) -> list:
        name, outputs = equation.primitive.name, bind(equation, *inputs)
        if name == "mul" and is_float(outputs[0].dtype):
            # As in y log(p) at y = 0, where p has rounded to 0.
            a, b = inputs
            return [jnp.where((a == 0) & jnp.isinf(b) | (b == 0) & jnp.isinf(a), 0, outputs[0])]
        if name == "lgamma":
            huge = inputs[0] > LARGEST_LOG_GAMMA_ARGUMENT
            self.fell_short |= jnp.any(huge)
            return [jnp.where(huge, np.nan, outputs[0])]
        if name == "cholesky":
            nudged = inputs[0] * (1 + 1e-6 * np.eye(inputs[0].shape[-1]))
            self.fell_short |= _any(jnp.isnan, outputs) & ~_any(jnp.isnan, bind(equation, nudged))
        elif name == "scan" and equation.params["length"]:
            # A recursion that starts well and then fails has become unstable.
            body, constants, carry, rows = Scan.of(equation, inputs)
            row = [each[-1 if equation.params["reverse"] else 0] for each in rows]
            first = interpret(body, [*constants, *carry, *row], self.apply)
            failed = _any(lambda array: ~jnp.isfinite(array), outputs)
            self.fell_short |= failed & ~_any(jnp.isnan, first)
        elif name == "while":
            self.fell_short |= ~_any(jnp.isnan, inputs)
        return outputs


def _any(test: Callable[[Array], Array], values: Sequence) -> Array:
    arrays = (each for each in map(_clipped, values) if is_float(each.dtype))
    return reduce(jnp.logical_or, (jnp.any(test(each)) for each in arrays), jnp.asarray(False))


def _positive(log: Array) -> _Wide:
    return _Wide(jnp.where(jnp.isnan(log), log, 1), log)


def _widened(value: Any) -> _Wide:
    if isinstance(value, _Wide):
        return value
    value = jnp.asarray(value, float)
    return _Wide(jnp.where(value == 0, 1, jnp.sign(value)), jnp.log(jnp.abs(value)))


def _plain(value: Any) -> Array:
    return value.sign * jnp.exp(value.log) if isinstance(value, _Wide) else value


def _clipped(value: Any) -> Array:
    """The nearest ordinary number that is zero or infinite only if the value is."""
    if not isinstance(value, _Wide):
        return value
    limit = -np.log(np.finfo(value.log.dtype).tiny) - 1
    log = jnp.where(jnp.isinf(value.log), value.log, value.log.clip(-limit, limit))
    return _plain(_Wide(value.sign, log))


def _moved(equation: Equation, inputs: list) -> _Wide:
    parts = [
        _widened(each) if isinstance(each, _Wide) or is_float(each.dtype) else (each, each)
        for each in inputs
    ]
    return _Wide(*(bind(equation, *side)[0] for side in zip(*parts, strict=True)))


def _sum(value: _Wide, axes: Sequence[int]) -> _Wide:
    top = jnp.max(value.log, axes, where=jnp.isfinite(value.log), initial=-np.inf, keepdims=True)
    top = jnp.where(jnp.isfinite(top), top, 0)
    total = _widened(jnp.sum(value.sign * jnp.exp(value.log - top), axes))
    return _Wide(total.sign, total.log + lax.squeeze(top, axes))


def _add(a: _Wide, b: _Wide) -> _Wide:
    signs, logs = (jnp.stack(jnp.broadcast_arrays(*pair)) for pair in zip(a, b, strict=True))
    return _sum(_Wide(signs, logs), (0,))


def _power(base: _Wide, exponent: Array) -> _Wide:
    sign = jnp.where(base.log == -np.inf, 1, base.sign) ** exponent
    return _Wide(sign, jnp.where(exponent == 0, 0, exponent * base.log))
