"""The host and fused drivers: they agree, and a large batch seldom waits for the host."""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
import pytest

import jaxbf
from jaxbf.runtime import runner
from jaxbf.runtime.programs import Program
from tests.checks import assert_calibrated, slow, z_scores
from tests.generated import FAMILIES
from tests.problems import PROBLEMS


def rebuilt(model):
    """The same model, with no history of calls."""
    return jaxbf.Model(model.prior, model.likelihood, name=model.name)


@pytest.mark.parametrize(
    "name", ["separated_logistic", *slow("eight_schools", "linear_50", "conflict")]
)
def test_the_drivers_agree_to_rounding(name, monkeypatch, compilations):
    model, data, _ = PROBLEMS[name]()
    model = rebuilt(model)
    on_host = jaxbf.evidence(model, data)
    compilations.clear()
    monkeypatch.setattr(runner, "COMPILATION", 0)
    fused = jaxbf.evidence(model, data)
    assert compilations
    assert fused.log_evidence == pytest.approx(on_host.log_evidence, abs=1e-6)
    assert fused.standard_error == pytest.approx(on_host.standard_error, rel=1e-3)


def test_a_hard_posterior_compiles_nothing_that_an_easy_one_did_not(compilations):
    model = rebuilt(PROBLEMS["conflict"]().model)
    easy = jaxbf.evidence(model, {"y": 0.0})
    compilations.clear()
    hard = jaxbf.evidence(model, {"y": 400.0})
    assert not compilations
    assert easy.diagnostics["path"] == "search > laplace" and easy.diagnostics["modes"] == 1
    assert "adaptation" in hard.diagnostics["path"] and hard.diagnostics["modes"] == 2
    assert sum(hard.diagnostics["evaluations"].values()) == hard.n_evaluations


def test_a_batch_has_a_path_for_each_data_set_and_still_passes_through_jit():
    result = jaxbf.evidence(PROBLEMS["conflict"]().model, {"y": [0.0, 400.0]}, batch="y")
    paths = jax.jit(lambda each: each)(result).diagnostics["path"]
    assert list(paths) == ["search > laplace", "search > laplace > mcmc > adaptation > importance"]
    assert str(result[0].diagnostics["path"]) == "search > laplace"


@pytest.mark.slow
def test_a_large_batch_of_the_readmes_model_makes_few_dispatches(monkeypatch):
    def likelihood(p, d):
        rate = jnp.clip(p["a"] * jnp.exp(-p["b"] * d["t"]), 1e-5, 1 - 1e-5)
        return {"recalled": dist.Binomial(100, rate)}

    model = jaxbf.Model({"a": dist.Uniform(0, 1.5), "b": dist.Uniform(0, 1.5)}, likelihood)
    data = {"t": [1, 3, 6, 9, 12, 18], "recalled": [94, 77, 40, 26, 24, 16]}
    data["recalled"] = jaxbf.simulate(model, data, size=65_536)["recalled"]
    calls, call = [], Program.__call__
    monkeypatch.setattr(Program, "__call__", lambda *a, **k: (calls.append(0), call(*a, **k))[1])
    assert jaxbf.evidence(model, data, batch="recalled").reliable.all()
    assert len(calls) < 300


@pytest.mark.slow
def test_every_program_of_a_batch_lowers_for_cuda_and_never_calls_the_host(monkeypatch):
    """With no GPU, this is how far its path can be checked."""
    programs, lower = [], Program.lower
    monkeypatch.setattr(
        Program, "lower", lambda self, *a: (programs.append((self, a)), lower(self, *a))[1]
    )
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    data, truths = FAMILIES["curved_ridge"].batch(150, seed=3)
    # A loose tolerance, as this layout pads the few long runs, which only a GPU can afford.
    model, method = rebuilt(FAMILIES["curved_ridge"].model), jaxbf.Auto(0.1)
    result = jaxbf.evidence(model, data, batch=list(data), method=method)
    assert_calibrated(z_scores(result, truths, most_error=0.101))
    assert len(programs) >= 6
    for program, arguments in programs:
        exported = jax.export.export(jax.jit(program.function), platforms=["cuda"])(*arguments)
        assert "callback" not in exported.mlir_module()
