"""Models that do the same arithmetic share compiled code, and no others do."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import jaxbf
from jaxbf.runtime.sharing import LONG_ARRAY, SharedProgram
from tests.checks import assert_right


def around(y, scale=1.0):
    """A model that closes over its data, and its log evidence."""
    model = jaxbf.Model(
        {"mu": dist.Normal(0, scale)}, log_likelihood=lambda p, d: dist.Normal(p["mu"]).log_prob(y)
    )
    return model, stats.multivariate_normal(cov=np.eye(len(y)) + scale**2).logpdf(y)


@pytest.mark.slow
def test_a_model_rebuilt_around_new_data_compiles_nothing(compilations):
    first, second = np.random.default_rng(0).normal(size=(2, 7))
    jaxbf.evidence(around(first)[0], {})
    compilations.clear()
    model, truth = around(second)
    assert_right(jaxbf.evidence(model, {}), truth)
    assert not compilations
    model, truth = around(second, scale=3.0)
    assert_right(jaxbf.evidence(model, {}), truth)


def in_a_loop(value):
    return lambda x: jax.lax.fori_loop(0, 3, lambda _, total: total * value, x)


def in_a_call(value):
    return jax.jit(lambda x: x * np.array([value, 1.0]))


def behind_a_rule(value):
    function = jax.custom_jvp(lambda x: x * value)
    function.defjvps(lambda change, _, x: change)
    return function


def in_a_callback(value):
    return lambda x: jax.pure_callback(lambda x: x * value, x, x)


def as_a_setting(value):
    return lambda x: jax.lax.integer_pow(x, int(value))


@pytest.mark.parametrize("hide", [in_a_loop, in_a_call, behind_a_rule, in_a_callback, as_a_setting])
def test_a_number_tells_programs_apart_wherever_it_hides(hide):
    x = np.array([1.5, -2.0])
    for value in (2.0, 3.0):
        np.testing.assert_allclose(SharedProgram(hide(value))({}, x), hide(value)(jnp.asarray(x)))


def test_work_on_long_data_is_kept_for_those_data_alone():
    def scaled(weights):
        return SharedProgram(lambda y, factor: factor * jnp.sum(weights * y**2))

    kept, arrays = {}, np.random.default_rng(0).normal(size=(4, LONG_ARRAY))
    for weights in arrays[:2]:
        program = scaled(weights)
        for y in list(arrays[2:]):
            for factor in (1.0, 2.0):
                assert program(kept, y, factor) == pytest.approx(factor * weights @ y**2)
    assert len(kept) == 4


def test_long_data_that_change_in_place_give_a_new_answer():
    model = jaxbf.Model({"mu": dist.Normal()}, lambda p, d: {"y": dist.Normal(p["mu"], 1)})
    y = np.random.default_rng(0).normal(size=LONG_ARRAY)
    for _ in range(2):
        y *= 2
        mean = stats.norm(0, np.sqrt(1 + 1 / len(y))).logpdf(y.mean())
        truth = stats.norm(y.mean()).logpdf(y).sum() + np.log(2 * np.pi / len(y)) / 2 + mean
        assert_right(jaxbf.evidence(model, {"y": y}), truth)
