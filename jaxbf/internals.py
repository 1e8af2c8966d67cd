"""Everything that jaxbf takes from the internals of JAX, NumPyro and Equinox.

These have no promise of stability, so this is the file to check against a new release. Other
modules also match JAX's primitives by name, and treat a name that they do not know as opaque, and
`adapters.numpyro_loops` reads the messages that NumPyro's `scan` and `cond` send to its handlers.
"""

import copy
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, NamedTuple, TypeVar
from uuid import uuid4

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax._src import config, xla_bridge
from jax.extend import core
from jax.interpreters.partial_eval import dce_jaxpr

Value = TypeVar("Value")
Equation = Any
"""One operation of a jaxpr."""

Tracer = jax.core.Tracer
Literal = core.Literal
as_function = core.jaxpr_as_fun
settings: dict[str, Any] = config.config_states
"""JAX's options. Each has the `value` that this thread sees, and is a context manager."""

CPU_OPTIONS: dict[str, Any] = {
    # XLA stops at 256-bit vectors unless asked; narrower processors ignore the wish.
    "xla_cpu_prefer_vector_width": 512,
    # We run a thread per core, and XLA splitting each small loop again only adds waiting.
    # JAX 0.10 would drop optimisation barriers before fusion, which is when we need them.
    # A very small loop would become one kernel, which fails if it holds a barrier.
    "xla_disable_hlo_passes": (
        "cpu-parallel-task-assigner,cse_barrier_expander,small-while-loop-hoisting"
    ),
}
BRIEF_OPTIONS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
"""For programs whose compilation outlasts their runs. JAX 0.10's older emitters halve it."""
BATCHED_LAPACK_CAN_DEADLOCK = jax.__version_info__ < (0, 12)

MIXTURE_BASE = dist.MixtureGeneral.__base__
ZERO_INFLATED = dist.discrete.ZeroInflatedProbs, dist.discrete.ZeroInflatedLogits
TRUNCATED = tuple(
    family
    for name, family in vars(dist.truncated).items()
    if name.startswith(("LeftTruncated", "RightTruncated", "TwoSidedTruncated"))
)
"""The classes that cut a `base_dist`. Those for the gamma family are not in every version."""
CACHED_INVERSE = "_inv"
"""The attribute by which a NumPyro transform and its inverse refer to each other."""

_CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "custom_vmap_call": "call",
}

with jax.core.eval_context():
    _NO_TRACE = core.get_opaque_trace_state()


def inside_transformation() -> bool:
    return core.get_opaque_trace_state() != _NO_TRACE


def has_started() -> bool:
    """Whether JAX has started its threads. Its own test takes a lock, which a fork may hold."""
    return bool(xla_bridge._backends)


def is_batching_rule(setting: Any) -> bool:
    """Whether an equation's setting is the rule of a `custom_vmap`."""
    return type(setting).__name__ == "ClosedRule"


def is_jaxpr(value: Any) -> bool:
    return isinstance(value, core.Jaxpr | core.ClosedJaxpr)


def opened(jaxpr: Any) -> tuple[Any, list]:
    """A jaxpr and the values of its constants. Before JAX 0.12, a wrapper held the two."""
    bare = jaxpr if isinstance(jaxpr, core.Jaxpr) else jaxpr.jaxpr
    return bare, list(getattr(jaxpr, "consts", ()))


def bind(equation: Equation, *arrays: Any) -> list:
    """An equation's operation, on these arrays."""
    primitive = equation.primitive
    with equation.ctx.manager:
        outputs = primitive.bind(*arrays, **primitive.get_bind_params(equation.params))
    return outputs if primitive.multiple_results else [outputs]


def interpret(
    jaxpr: Any,
    arguments: Sequence[Value],
    apply: Callable[[Equation, list[Value]], Sequence[Value]],
    constant: Callable[[Any], Value] = lambda array: array,
) -> list[Value]:
    """Run a jaxpr on values of any kind. `constant` makes one from an array or a NumPy scalar."""
    bare, constants = opened(jaxpr)
    arrays = (each if isinstance(each, jax.Array) else jnp.asarray(each) for each in constants)
    given = [*map(constant, arrays), *arguments]
    known = dict(zip([*bare.constvars, *bare.invars], given, strict=True))

    def read(atom: Any) -> Value:
        if isinstance(atom, Literal):
            return constant(np.asarray(atom.val, atom.aval.dtype))  # type: ignore[attr-defined]
        return known[atom]

    for equation in bare.eqns:
        outputs = apply(equation, [read(atom) for atom in equation.invars])
        known.update(zip(equation.outvars, outputs, strict=True))
    return [read(atom) for atom in bare.outvars]


def callee(equation: Equation) -> Any | None:
    """The jaxpr that an equation merely calls, as `jit` and custom derivatives do."""
    parameter = _CALLS.get(equation.primitive.name)
    return parameter and equation.params[parameter]


def function_name(jaxpr: Any) -> str:
    """The name of the Python function that it was traced from."""
    return opened(jaxpr)[0].debug_info.func_name


def source_file(jaxpr: Any) -> str | None:
    """Where the Python function that it was traced from was written, if JAX knows."""
    return opened(jaxpr)[0].debug_info.func_filename


def inner_jaxprs(equation: Equation) -> Iterator[Any]:
    """The functions, branches and loop bodies that an equation runs."""
    return core.jaxprs_in_params(equation.params)


def inner_equations(equation: Equation) -> Iterator[Equation]:
    return (each for jaxpr in inner_jaxprs(equation) for each in jaxpr.eqns)


class Scan(NamedTuple):
    """The inputs of a `scan` equation, by their roles."""

    body: Any
    constants: list
    carry: list
    rows: list

    @staticmethod
    def of(equation: Equation, inputs: list) -> "Scan":
        # The parameters that count them have changed between releases; the shapes have not.
        body = equation.params["jaxpr"]

        def stacked(outer: Sequence, inner: Sequence) -> int:
            return sum(a.aval.ndim > b.ndim for a, b in zip(outer, inner, strict=True))

        rows = len(inputs) - stacked(equation.invars, body.in_avals)
        carry = rows - len(equation.outvars) + stacked(equation.outvars, body.out_avals)
        return Scan(body, inputs[:carry], inputs[carry:rows], inputs[rows:])


def with_constants_as_arguments(jaxpr: Any) -> tuple[Callable, list]:
    """A function that takes the jaxpr's constants and then its arguments, and those constants."""
    bare, constants = opened(jaxpr)
    count = len(constants)
    return lambda *given: jax.core.eval_jaxpr(bare, given[:count], *given[count:]), constants


def pruned(jaxpr: Any, wanted: Sequence[bool]) -> tuple[Callable, list[bool]]:
    """A function for only these outputs, and which of the jaxpr's arguments it takes."""
    bare, constants = opened(jaxpr)
    smaller, used = dce_jaxpr(bare, list(wanted))
    return as_function(core.ClosedJaxpr(opened(smaller)[0], constants)), used


def mask_of(masked: dist.MaskedDistribution) -> Any:
    return masked._mask


def unvalidated(distribution: dist.Distribution) -> dist.Distribution:
    """A copy that leaves its value unchecked, however it was built."""
    plain = copy.copy(distribution)
    plain._validate_args = False
    return plain


@contextmanager
def noting_comparisons_with_text() -> Iterator[list[str]]:
    """The strings that traced integers are compared with, to which JAX says False and no more."""
    texts: list[str] = []
    originals = {name: getattr(Tracer, name) for name in ("__eq__", "__ne__")}

    def noting(original: Callable) -> Callable:
        def compare(tracer: Any, other: Any) -> Any:
            if isinstance(other, str) and jnp.issubdtype(tracer.dtype, jnp.integer):
                texts.append(other)
            return original(tracer, other)

        return compare

    try:
        for name, original in originals.items():
            setattr(Tracer, name, noting(original))
        yield texts
    finally:
        for name, original in originals.items():
            setattr(Tracer, name, original)


_cache_key = jax.make_user_context(None)


def without_cached_traces(key: str | None = None) -> AbstractContextManager:
    """Have `jit`, `scan` and `cond` reuse only what they traced under the same key, if any."""
    return _cache_key(key or uuid4().hex)


# Unlike a plain flag, it keeps what is traced under it apart from the user's own cached traces.
_inside_model = jax.make_user_context(False)


def solver_errors_as_nan() -> AbstractContextManager:
    """Have Equinox's runtime errors give NaN, for the draw that met them alone.

    Diffrax and its kin raise when a solve fails, as some will wherever a prior is searched.
    Equinox's own NaN mode would spoil every draw in the block.
    """
    if "equinox._errors" not in sys.modules:
        return nullcontext()
    _divert_equinox_errors(sys.modules["equinox._errors"])
    return _inside_model(True)


@cache
def _divert_equinox_errors(errors: Any) -> None:
    original = errors.branched_error_if_impl_jit

    def is_real(leaf: Any) -> bool:
        return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jnp.inexact)

    def error_if(tree: Any, failed: Any, *rest: Any, **options: Any) -> Any:
        diverted = _inside_model.value and isinstance(failed, Tracer)
        if not (diverted and any(map(is_real, jax.tree.leaves(tree)))):
            return original(tree, failed, *rest, **options)
        spoilt = jnp.where(jnp.any(failed), np.nan, 0.0)
        return jax.tree.map(lambda leaf: leaf + spoilt if is_real(leaf) else leaf, tree)

    errors.branched_error_if_impl_jit = error_if
