"""The fixed-cost methods and SMC: estimates, error bars, statuses, and use inside JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import jaxbf
from jaxbf import SMC, Grid, Importance, Laplace, Model, MonteCarlo, Status, UnreliableWarning
from jaxbf.api.evidence import check_inputs
from jaxbf.estimators.mode_search import find_modes
from jaxbf.estimators.smc import neglects_a_mode
from jaxbf.examples.forgetting import DATA, exponential
from jaxbf.numerics.trees import select
from jaxbf.runtime import averaging
from jaxbf.runtime.runner import Runner
from tests.checks import assert_calibrated, assert_right, slow, z_scores
from tests.generated import FAMILIES
from tests.problems import PROBLEMS

FORGETTING = -26.042286
NORMAL = Model({"mu": dist.Normal(0, 2)}, lambda p, d: {"y": dist.Normal(p["mu"], 1)})
ROWS = np.array([[0.3, -0.2, 0.8], [2.0, 3, 2.5], [-1.0, 0, 1]])
TRUTHS = stats.multivariate_normal(cov=np.eye(3) + 4).logpdf(ROWS)
FIXED_COST = [MonteCarlo(100_000), Importance(), Grid(bounds={"mu": (-9, 9)})]


@pytest.mark.parametrize(
    "method",
    [
        MonteCarlo(200_000),
        *slow(MonteCarlo(200_000, "random"), MonteCarlo(200_000, dtype="float32")),
        *slow(Importance(2048), Importance(dtype="float32"), SMC(1024)),
    ],
    ids=repr,
)
def test_error_bars_cover_and_are_not_inflated(method):
    results = [jaxbf.evidence(exponential, DATA, method=method, key=key) for key in range(100)]
    assert_calibrated(z_scores(results, FORGETTING, most_error=0.2))


@pytest.mark.slow
@pytest.mark.parametrize("method", FIXED_COST, ids=type)
def test_batches_and_the_users_jit_and_vmap_agree_with_the_truth(method):
    assert_right(jaxbf.evidence(NORMAL, {"y": ROWS}, method=method, batch="y"), TRUTHS)

    def one(y, key):
        return jaxbf.evidence(NORMAL, {"y": y}, method=method, key=key)

    traced = jax.jit(jax.vmap(one))(np.vstack([ROWS, [np.nan] * 3]), np.arange(4))
    assert_right(traced[:3], TRUTHS)
    assert traced.status[3] == Status.INVALID_INPUT
    assert traced.log_evidence[1] == pytest.approx(one(ROWS[1], jax.random.key(1)).log_evidence)


@pytest.mark.slow
def test_laplace_is_exact_for_a_gaussian_but_says_that_it_is_approximate():
    result = jax.jit(lambda y: jaxbf.evidence(NORMAL, {"y": y}, method=Laplace(), batch="y"))(ROWS)
    np.testing.assert_allclose(result.log_evidence, TRUTHS, atol=1e-7)
    assert (result.status == Status.APPROXIMATE).all() and np.isnan(result.standard_error).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["logistic", "clusters"])
def test_the_accelerator_layout_gives_the_same_answers(name, monkeypatch):
    """This checks that path's logic on whatever device is present, and not its speed."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(averaging, "GPU_LANES", 2**17)
    model = Model(FAMILIES[name].model.prior, FAMILIES[name].model.likelihood)
    data, truths = FAMILIES[name].batch(150, seed=2)
    first = {entry: values[0] for entry, values in data.items()}
    grid = Grid(1000, bounds=dict.fromkeys(model.prior, (-40, 40)))
    for method in (MonteCarlo(300_000, dtype="float32"), grid):
        assert_right(jaxbf.evidence(model, first, method=method), truths[0], most_error=0.05)
    assert_calibrated(z_scores(jaxbf.evidence(model, data, batch=list(data)), truths))


def test_auto_inside_jit_names_the_alternatives():
    with pytest.raises(TypeError, match=r"batch=.*Importance"):
        jax.jit(lambda y: jaxbf.evidence(NORMAL, {"y": y}))(ROWS[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "method", "message"),
    [
        ("sharp", MonteCarlo(), "Too few draws"),
        ("sharp", Grid(bounds={"mu": (-500, 500)}), "too coarse"),
        ("heavy_tails", Grid(40, bounds={"x": (-5, 5)}), "mass at an edge"),
        ("needle_beside_hill", Importance(), "more than one mode"),
        ("needle_beside_hill", Laplace(), "more than one mode"),
        ("hand_non_centred", Importance(), "heavy tails|Too few draws|more than one mode"),
        ("plateau", Grid(4, bounds={"x": (5, 9)}), "NO_SUPPORT"),
    ],
)
def test_a_method_that_does_not_suit_says_so(name, method, message):
    with pytest.warns(UnreliableWarning, match=message):
        assert not jaxbf.evidence(*PROBLEMS[name]()[:2], method=method).reliable


def test_the_grids_error_bounds_its_true_error_even_with_jumps():
    def terms(p, d):
        return jnp.where((p["x"] > d["low"]) & (p["x"] < 0.9), 3 * p["x"], -jnp.inf)

    model, lows = Model({"x": dist.Uniform()}, log_likelihood=terms), np.linspace(0.05, 0.7, 200)
    result = jaxbf.evidence(model, {"low": lows}, method=Grid(), batch="low")
    errors = abs(result.log_evidence - np.log((np.exp(2.7) - np.exp(3 * lows)) / 3))
    assert np.mean(errors < 2 * result.standard_error) > 0.95


def test_the_grid_sums_an_integer_parameter_exactly():
    model, data, truth = PROBLEMS["integer_change_point"]()
    method = Grid(100, bounds={"early": (0, 9), "late": (0, 6)})
    assert_right(jaxbf.evidence(model, data, method=method), truth)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["eight_schools", "integer_change_point", "plateau"])
def test_smc_on_hard_posteriors(name):
    model, data, truth = PROBLEMS[name]()
    assert_right(jaxbf.evidence(model, data, method=SMC()), truth, most_error=0.06)


@pytest.mark.slow
def test_smc_is_flagged_when_its_particles_miss_a_narrow_mode():
    model, data, truth = PROBLEMS["unequal_peaks"]()
    with pytest.warns(UnreliableWarning, match="searches disagree|did not mix"):
        result = jaxbf.evidence(model, data, method=SMC(2048))
    assert result.status == Status.UNRELIABLE and result.log_evidence < truth


@pytest.mark.slow
def test_convergence_passes_through_each_shorter_runs_answer():
    null, counts = NORMAL.fix(mu=0.0), [1000, 4321, 50_000]
    running = jaxbf.convergence(NORMAL, null, {"y": ROWS}, at=counts, batch="y")
    for column, count in enumerate(counts):
        alone = jaxbf.bayes_factor(NORMAL, null, {"y": ROWS}, method=MonteCarlo(count), batch="y")
        np.testing.assert_allclose(running.log_bf[:, column], alone.log_bf, atol=1e-10)
        np.testing.assert_allclose(running.standard_error[:, column], alone.standard_error, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("too_low_by", "noticed"), [(0.0, False), (0.5, True)])
def test_smc_notices_an_evidence_below_the_mass_of_the_modes(too_low_by, noticed):
    model, data, truth = PROBLEMS["needle_beside_hill"]()
    job = check_inputs([model], data, 0, None)[0].job
    with np.errstate(all="ignore"):
        (draws,), (runner, search, _) = (
            jaxbf.Auto().estimate(job, 4000).draws,
            find_modes(Runner.of(job)),
        )
        assert (
            neglects_a_mode(runner, select(search.modes, 0), draws.T, truth - too_low_by, 0.05)
            == noticed
        )
