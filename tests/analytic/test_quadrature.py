"""The shared rule reports its own failures."""

import jax.numpy as jnp
import numpy as np
import scipy.special

from jaxbf import Status
from jaxbf.analytic.inputs import Checks
from jaxbf.numerics.quadrature import Window, log_integral
from jaxbf.runtime.kernels import evaluate


def bell(power, reach):
    return log_integral(lambda x: 1000 - jnp.abs(x - 0.3) ** power, Window(-reach, reach))


def test_a_cusp_or_a_cut_tail_is_flagged_and_a_smooth_bell_is_not():
    power, reach = np.array([2, 0.6, 2]), np.array([9, 400, 0.5])
    value, error, _ = evaluate(bell, Checks(), power, reach)
    miss = abs(value - 1000 - np.log(2 * scipy.special.gamma(1 + 1 / power)))
    assert miss[0] < 1e-10
    assert miss[1] < 3 * error[1]
    assert (error[1:] > 1e-6).all()

    _, _, status = evaluate(lambda *given: bell(*given).times(-1000.0), Checks(), power, reach)
    assert status.tolist() == [Status.OK, Status.IMPRECISE, Status.IMPRECISE]
