"""PyTensor graphs as JAX functions.

PyMC's own route, `pymc.sampling.jax`, is avoided: importing it asks XLA for 100 CPU devices.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytensor.scalar as scalars
import pytensor.tensor as pt
from jax.scipy.special import erfcx
from pymc.logprob.abstract import MeasurableOp
from pymc.pytensorf import constant_fold
from pytensor.compile.mode import JAX
from pytensor.graph import Constant, FunctionGraph, Variable, ancestors, clone_replace, graph_inputs
from pytensor.link.utils import fgraph_to_python
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.random.type import RandomType

from jaxbf.numerics.arrays import Array, in_64_bit_mode

_WAS_64_BIT = in_64_bit_mode()
from pytensor.link.jax.dispatch import jax_funcify, jax_typify  # noqa: E402

jax.config.update("jax_enable_x64", _WAS_64_BIT)  # That import sets it from PyTensor's floatX.


class Compiled:
    """Graphs as a JAX function. `inputs` are the variables that it needs values for.

    Raises:
        NotImplementedError: If PyTensor cannot run one of the operations on JAX.
    """

    def __init__(self, outputs: Sequence[Variable]) -> None:
        graph = FunctionGraph(outputs=outputs, clone=True, copy_inputs=False)
        JAX.excluding("fusion").optimizer.rewrite(graph)  # Fusing would hide `_SCALAR_OPS`.
        self.inputs = [v for v in graph_inputs(graph.outputs) if not isinstance(v, Constant)]
        if any(isinstance(each.type, RandomType) for each in self.inputs):
            raise NotImplementedError(
                "it uses random draws that are not variables of the model, such as a Minibatch or "
                "a .dist()."
            )
        graph = FunctionGraph(self.inputs, graph.outputs, clone=True)
        with jax.ensure_compile_time_eval():
            self._function = fgraph_to_python(graph, _translate, type_conversion_fn=jax_typify)

    def __call__(self, values: Mapping[Variable, Array]) -> Sequence[Array]:
        return self._function(*(_as_type_of(each, values[each]) for each in self.inputs))


def substitute(outputs: Sequence[Variable], new: Mapping[Variable, Variable]) -> list[Variable]:
    """The graphs with some variables replaced, even those that are outputs themselves."""
    found = {each: new[each] for each in ancestors(outputs, blockers=new) if each in new}
    return clone_replace(list(outputs), found)


def with_folded_arguments(variable: Variable) -> Variable:
    """The same draw, with its constant arguments computed.

    PyMC spots an infinite limit only as a bare constant, and otherwise has NaN gradients there.
    """

    def folded(graph: Variable) -> Variable:
        if graph.owner and all(map(_is_constant_step, ancestors([graph]))):
            return pt.constant(constant_fold([graph])[0], dtype=graph.dtype)
        return graph

    node = variable.owner.clone_with_new_inputs([folded(each) for each in variable.owner.inputs])
    return node.outputs[variable.index]


def _is_constant_step(variable: Variable) -> bool:
    if variable.owner is None:
        return isinstance(variable, Constant)
    return not isinstance(variable.owner.op, MeasurableOp)  # A DiracDelta must stay a distribution.


def _as_type_of(variable: Variable, value: Array) -> Array:
    return jnp.asarray(value, jax.dtypes.canonicalize_dtype(variable.dtype))


def _erfcx(x: Array) -> Array:
    """PyMC's normal tails use it. Where it overflows, in their unused branch, its slope is 0."""
    return jnp.where(x < -26, np.inf, erfcx(jnp.maximum(x, -26)))


_SCALAR_OPS: dict[type, Callable[[Array], Array]] = {
    scalars.Erfcx: _erfcx,  # PyTensor's own needs TensorFlow Probability.
    # The next two are in the forms that jaxbf's compiler can simplify.
    scalars.Sigmoid: jax.nn.sigmoid,
    scalars.Softplus: jax.nn.softplus,
}


def _translate(op: Any, **context: Any) -> Callable:
    if function := _SCALAR_OPS.get(type(getattr(op, "scalar_op", None))):
        return lambda x: function(jnp.asarray(x, float))
    if isinstance(op, CheckAndRaise):
        # PyTensor would drop the check. PyMC gives zero density where a parameter is invalid.
        failed = -np.inf if getattr(op, "can_be_replaced_by_ninf", False) else np.nan

        def check(value: Array, *conditions: Array) -> Array:
            if not jnp.issubdtype(jnp.result_type(value), jnp.floating):
                return value
            return jnp.where(jnp.all(jnp.array(conditions)), value, failed)

        return check
    return jax_funcify(op, **context)
