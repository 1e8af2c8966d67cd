"""Kinds of fault that users have met in other tools."""

import os
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import jaxbf
from jaxbf import Evidence, Model, Status, UnreliableWarning
from jaxbf.runtime import averaging
from tests.checks import assert_right
from tests.problems import PROBLEMS


def location(prior, **settings):
    return Model({"mu": prior}, lambda p, d: {"y": dist.Normal(p["mu"], 1)}, **settings)


VAGUE = location(dist.Normal(0, 10))


def test_probabilities_and_inclusion_when_some_models_dominate():
    values = {"none": 0, "A": 900, "B": 5, "A+B": 898}
    results = [Evidence(value, 0, name=name) for name, value in values.items()]
    comparison = jaxbf.compare(results, prior_probabilities=[0.4, 0.3, 0.2, 0.1])
    np.testing.assert_allclose(comparison.probabilities, [0, 0.956835, 0, 0.043165], atol=1e-6)
    assert comparison.inclusion(models=["A", "A+B"]).log_bf == pytest.approx(895.841668, abs=1e-6)
    assert comparison.inclusion(models=["B", "A+B"]).log_bf == pytest.approx(-2.251314, abs=1e-6)


@pytest.mark.slow
def test_constants_are_kept():
    model = Model({"p": dist.Beta(2, 2)}, lambda p, d: {"k": dist.Binomial(20, p["p"])})
    for method in (jaxbf.Auto(), jaxbf.Grid(), jaxbf.MonteCarlo()):
        assert_right(jaxbf.evidence(model, {"k": 7}, method=method), -2.760801)


def test_a_probability_fixed_on_its_boundary_is_exact():
    model = Model({"p": dist.Beta(1, 1)}, lambda p, d: {"k": dist.Binomial(20, p["p"])}).fix(p=1.0)
    assert jaxbf.evidence(model, {"k": 20}).log_evidence == pytest.approx(0, abs=1e-12)
    with pytest.warns(UnreliableWarning, match="NO_SUPPORT"):
        assert jaxbf.evidence(model, {"k": 19}).log_evidence == -np.inf


def test_a_vague_proper_prior_in_place_of_a_flat_one():
    assert_right(jaxbf.evidence(VAGUE, {"y": [0.3, -0.2, 0.8]}), -5.860819)


def root_terms(p, d):
    return dist.Normal(jnp.sqrt(p["theta"]), 0.5).log_prob(d["y"])


ROOT = Model({"theta": dist.Normal(1, 1)}, log_likelihood=root_terms)
BOUNDED_GRID = jaxbf.Grid(2000, bounds={"theta": (-8, 10)})


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", [jaxbf.Auto(), jaxbf.MonteCarlo(), BOUNDED_GRID, jaxbf.SMC(1024)], ids=type
)
def test_a_nan_likelihood_is_named_with_an_offending_value(method):
    with pytest.warns(UnreliableWarning, match=r"NaN.*theta=-\d"):
        result = jaxbf.evidence(ROOT, {"y": [0.9, 1.3]}, method=method)
    assert result.status == Status.NAN_LIKELIHOOD and result.diagnostics["nan_at"]["theta"] < 0


def test_minus_infinity_does_not_renormalise_the_prior():
    def terms(p, d):
        return jnp.where(p["theta"] < 0, -jnp.inf, root_terms(p, d))

    assert_right(
        jaxbf.evidence(Model(ROOT.prior, log_likelihood=terms), {"y": [0.9, 1.3]}), -1.175117
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "distribution",
    [
        lambda x: dist.Bernoulli(logits=jnp.log(x)),
        lambda x: dist.Bernoulli(1 - x),
        lambda x: dist.Binomial(1, 1 - x),
    ],
)
def test_invalid_arguments_are_not_clamped_into_a_finite_answer(distribution):
    model = Model({"x": dist.Uniform(-0.2, 1)}, lambda p, d: {"y": distribution(p["x"])})
    with pytest.warns(UnreliableWarning, match="NaN"):
        jaxbf.evidence(model, {"y": [int(distribution(0.1).mean > 0.5)]}, method=jaxbf.Grid())


@pytest.mark.slow
def test_overflow_far_from_the_posterior_counts_as_zero():
    def terms(p, d):
        chance = jnp.exp(p["x"]) / (1 + jnp.exp(p["x"]))
        return d["y"] * jnp.log(chance) + (1 - d["y"]) * jnp.log(1 - chance)

    model, data = Model({"x": dist.Uniform(-1000, 1000)}, log_likelihood=terms), {"y": [1, 1, 0, 0]}
    for method in (jaxbf.Auto(), jaxbf.MonteCarlo()):
        assert_right(jaxbf.evidence(model, data, method=method), np.log(1 / 6 / 2000))


@pytest.mark.slow
def test_evidences_for_different_observations_are_not_compared():
    slope = Model(VAGUE.prior, lambda p, d: {"z": dist.Normal(p["mu"] * d["x"], 1)})
    unnamed = Model(VAGUE.prior, log_likelihood=lambda p, d: -((d["y"] - p["mu"]) ** 2))
    method, y = jaxbf.MonteCarlo(10_000), [0.3, -0.2, 0.8]

    def fit(model, **data):
        return jaxbf.evidence(model, data, method=method)

    for other in (y[:2], [0.3, -0.2, 0.9]):
        with pytest.raises(ValueError, match="observations differ"):
            jaxbf.bayes_factor(fit(VAGUE, y=y), fit(VAGUE, y=other))
    with pytest.warns(UnreliableWarning, match="different values of 'y'"):
        jaxbf.bayes_factor(fit(unnamed, y=y), fit(unnamed, y=[0.3, -0.2, 0.9]))
    with pytest.raises(ValueError, match="observations differ"):
        jaxbf.bayes_factor(VAGUE, slope, {"y": y, "z": [1, 2, 3], "x": [1, 1, 1]})
    assert jaxbf.bayes_factor(fit(VAGUE, y=y), fit(slope, z=np.float32(y), x=[1, 2, 3])).reliable


def test_a_loop_over_data_keys_and_draw_counts_never_recompiles(compilations):
    model = location(dist.Normal(0, 1))

    def call(k):
        data, truth = {"y": np.arange(3) + k / 100}, -4.449963 - 3 / 8 * (1 + k / 100) ** 2
        grid = jaxbf.Grid(100 + k, bounds={"mu": (-7 - k / 100, 9)})
        for method in (jaxbf.Auto(), jaxbf.MonteCarlo(50_000 + 5000 * k), grid):
            assert_right(jaxbf.evidence(model, data, method=method, key=k), truth)
        jaxbf.evidence(model.fix(mu=0.0), data)

    call(0)
    compilations.clear()
    for k in range(1, 200, 3):
        call(k)
    assert not compilations


def python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | environment
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_a_key_gives_the_same_bits_in_a_fresh_process_on_one_core():
    model, data, _ = PROBLEMS["weak_hierarchy"]()
    first, again, other = (jaxbf.evidence(model, data, key=key).log_evidence for key in (7, 7, 8))
    assert first == again != other
    code = """
import os
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import jaxbf
from tests.problems import PROBLEMS
print(float(jaxbf.evidence(*PROBLEMS["weak_hierarchy"]()[:2], key=7).log_evidence))"""
    assert float(python(code, PYTHONHASHSEED="1")) == pytest.approx(first, abs=1e-9)


def test_the_chunk_size_changes_only_the_rounding(monkeypatch):
    def estimate():
        return jaxbf.evidence(VAGUE, {"y": [0.3]}, method=jaxbf.MonteCarlo(100_001)).log_evidence

    usual = estimate()
    monkeypatch.setattr(averaging, "CPU_LANES", 64)
    monkeypatch.setattr(averaging, "CPU_TASK_WORK", 1e5)
    assert estimate() == pytest.approx(usual, abs=1e-12)


@pytest.mark.slow
def test_a_million_float32_rows():
    data = {"y": (5000 + np.arange(1, 10**6 + 1) % 4).astype(np.float32)}
    model = location(dist.Normal(5000, 10))
    assert_right(jaxbf.evidence(model, data), -1543947.754795)
    with pytest.warns(UnreliableWarning, match="precision is too low"):
        jaxbf.evidence(model, data, method=jaxbf.Importance(dtype="float32"))


@pytest.mark.slow
def test_32_bit_mode_says_when_its_precision_is_too_low():
    code = """
import jaxbf, numpy as np, numpyro.distributions as dist
model = jaxbf.Model({"mu": dist.Normal(5000, 10)}, lambda p, d: {"y": dist.Normal(p["mu"], 1)})
print(jaxbf.evidence(model, {"y": (5000 + np.arange(1, 10**6 + 1) % 4).astype(np.float32)}))
small = jaxbf.evidence(model, {"y": [5000.25, 4999.75, 5000.75]})
print(small.reliable, small.log_evidence)"""
    *large, small = python(code, JAX_ENABLE_X64="0").splitlines()
    assert "precision is too low" in large[-1]
    assert small.startswith("True") and float(small.split()[1]) == pytest.approx(-5.8607, abs=0.01)
