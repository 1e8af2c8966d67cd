"""Data as users hold them, and errors that name the cause."""

import copy

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import jaxbf
from jaxbf import Model, Status

LOCATION = {"mu": dist.Normal(0, 10)}
NORMAL = Model(LOCATION, lambda p, d: {"y": dist.Normal(p["mu"], 1)}, name="normal")
COUNTS = Model(
    {"rate": dist.Gamma(2, 1)}, lambda p, d: {"y": dist.Poisson(p["rate"] * d["x"] ** 2)}
)
MASKED = Model(LOCATION, lambda p, d: {"y": dist.Normal(p["mu"] * d["x"], 1).mask(d["keep"])})
Y = {"y": [0.3, -0.2, 0.8]}


@pytest.mark.parametrize(
    "hold",
    [
        list,
        tuple,
        jnp.asarray,
        pd.Series,
        lambda v: np.array(v, np.float32),
        lambda v: np.array(v, np.uint8),
        lambda v: np.array(v, object),
        lambda v: pd.array(v, "Int16"),
        lambda v: pd.Series(v, index=[9, 3, 5]),
    ],
)
def test_any_container_gives_the_same_answer(hold):
    data = {"x": hold([200, 100, 1]), "y": hold([250, 0, 3]), "notes": ["a", None, {}]}
    expected = stats.poisson(0.01 * np.array([200, 100, 1]) ** 2).logpmf([250, 0, 3]).sum()
    assert jaxbf.log_likelihood(COUNTS, data, {"rate": 0.01}) == pytest.approx(expected)


def test_a_data_frame_with_booleans_and_unused_columns():
    frame = pd.DataFrame({"y": [True, False, True], "who": ["a", "b", None], 7: [np.nan] * 3})
    model = Model({"p": dist.Beta(1, 1)}, lambda p, d: {"y": dist.Bernoulli(p["p"])})
    result = jaxbf.evidence(model, frame, method=jaxbf.Grid(2000))
    assert result.log_evidence == pytest.approx(np.log(1 / 12), abs=1e-6)


@pytest.mark.slow
def test_masked_rows_may_hold_anything():
    data = {"x": [1, np.nan, 2, 1], "y": [0.3, 5.0, 0.8, np.nan], "keep": [1, 0, 1, 0]}
    truth = stats.multivariate_normal(cov=np.eye(2) + 100 * np.outer([1, 2], [1, 2])).logpdf(
        [0.3, 0.8]
    )
    result = jaxbf.evidence(MASKED, data)
    assert result.reliable and result.log_evidence == pytest.approx(truth, abs=1e-3)


def test_no_rows_give_an_evidence_of_one():
    assert jaxbf.evidence(NORMAL, {"y": []}).log_evidence == pytest.approx(0, abs=1e-3)


def with_prior(prior):
    return Model({"mu": prior}, NORMAL.likelihood)


def with_terms(function):
    return Model(LOCATION, log_likelihood=function)


ORDERED = dist.TransformedDistribution(
    dist.Normal().expand([3]), dist.transforms.OrderedTransform()
)
FLAT = dist.ImproperUniform(dist.constraints.real, (), ())


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (NORMAL, {"y": [1.0, np.nan]}, r"'y'\[1\] is missing.*mask"),
        (NORMAL, {"y": [1.0, None]}, r"'y'\[1\] is missing"),
        (NORMAL, {"y": pd.array([True, None], "boolean")}, r"'y'\[1\] is missing"),
        (NORMAL, {"y": np.ma.array([1, 2], mask=[0, 1])}, r"'y'\[1\] is missing"),
        (NORMAL, {"y": [1.0, np.inf]}, r"'y'\[1\] is inf.*support"),
        (NORMAL, {"y": ["1", "2"]}, "'y' must hold real numbers"),
        (NORMAL, {"y": [[1, 2], [3]]}, "'y' has rows of unequal length"),
        (NORMAL, {"yy": [1.0]}, "no data entry 'y'.*Did you mean 'yy'"),
        (NORMAL, [1.0, 2.0], "data must be a dict"),
        (COUNTS, {"x": [1, 1], "y": [2, -1]}, r"'y'\[1\] is -1.*support"),
        (COUNTS, {"x": [1, 1], "y": [2.5, 1]}, r"'y'\[0\] is 2.5.*support"),
        (COUNTS, {"x": [np.nan, 1], "y": [2, 1]}, r"'x'\[0\] is missing"),
        (COUNTS, {"x": [[1], [2]], "y": [2, 1]}, r"'y' has shape \(2,\).*\(2, 1\)"),
        (COUNTS, {"x": [1, 2], "y": [[2], [1]]}, "count observations more than once"),
        (MASKED, {"x": [1, np.nan], "y": [2, 1], "keep": [0, 1]}, r"'x'\[1\] is missing"),
        (with_terms(lambda p, d: d["y"][:, None] - p["mu"] * d["y"]), Y, r"shape \(3, 3\)"),
        (with_terms(lambda p, d: -(p["mean"] ** 2)), Y, "no parameter 'mean' among \\['mu'\\]"),
        (with_terms(lambda p, d: -np.exp(p["mu"])), Y, "jax.numpy in place of numpy"),
        (with_terms(lambda p, d: 0.0 if p["mu"] > 0 else -1.0), Y, "jnp.where in place of"),
        (with_terms(NORMAL.likelihood), Y, "pass it as likelihood"),
        (Model(LOCATION, lambda p, d: -p["mu"]), Y, "pass it as log_likelihood"),
        (with_prior(FLAT), Y, "'mu' is improper.*proper prior"),
        (with_prior(FLAT.expand([3]).to_event(1)), Y, "'mu' is improper"),
        (with_prior(dist.Normal().mask(False).expand([3])), Y, "'mu' is masked"),
        (with_prior(ORDERED), Y, "'mu' is an ordered transform.*jaxbf.Ordered"),
        (with_prior(lambda p, d: dist.Normal(p["later"], 1)), Y, "no earlier parameter 'later'"),
        (with_prior(lambda p, d: 1.0), Y, "'mu' returned float"),
        (with_prior(dist.Multinomial(2, np.ones(3) / 3)), Y, "'mu' has support"),
    ],
)
def test_bad_input_is_refused_by_name(model, data, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jaxbf.evidence(model, data)


WIDE = Model({"x": dist.Uniform().expand([8])}, log_likelihood=lambda p, d: -p["x"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Model(LOCATION), "exactly one of likelihood"),
        (lambda: Model({"mu": 3.0}, NORMAL.likelihood), "model.fix"),
        (lambda: NORMAL.fix(nu=0), "no free parameter 'nu'"),
        (lambda: NORMAL.fix(mu=[0, 1]), "shape"),
        (lambda: COUNTS.fix(rate=-1), "outside its prior's support"),
        (lambda: jaxbf.MonteCarlo(0), "draws must be a whole number"),
        (lambda: jaxbf.MonteCarlo(1e15), "draws must be a whole number"),
        (lambda: jaxbf.MonteCarlo(sequence="halton"), "'sobol' or 'random'"),
        (lambda: jaxbf.Importance(dtype="float16"), "'float64' or 'float32'"),
        (lambda: jaxbf.Auto(tolerance=0), "tolerance"),
        (lambda: jaxbf.Grid(bounds={"mu": (1, 0)}), "low < high"),
        (lambda: jaxbf.evidence(NORMAL, Y, method=jaxbf.Grid), "method object"),
        (lambda: jaxbf.evidence(NORMAL, Y, method=jaxbf.Grid()), r"bounds=\{'mu'"),
        (lambda: jaxbf.evidence(NORMAL, Y, method=jaxbf.Grid(bounds={"m": (0, 1)})), "'m'"),
        (lambda: jaxbf.evidence(WIDE, {}, method=jaxbf.Grid()), r"10\^17 cells.*Auto"),
        (lambda: jaxbf.evidence(NORMAL, Y, method=jaxbf.Auto(starts={"m": 0})), "'m'"),
        (lambda: jaxbf.evidence(NORMAL, Y, key=0.5), "key must be"),
        (lambda: jaxbf.evidence(NORMAL, Y, batch="z"), "batch.*'z'"),
        (lambda: jaxbf.evidence(NORMAL, Y | {"z": [1]}, batch=["y", "z"]), "lengths"),
        (lambda: jaxbf.log_likelihood(NORMAL, Y, {}), r"lacks \['mu'\]"),
        (lambda: jaxbf.log_likelihood(WIDE, {}, {"x": np.ones((8, 3))}), "go first"),
        (lambda: jaxbf.convergence(NORMAL, NORMAL, Y, at=[100, 10]), "rising"),
        (lambda: jaxbf.compare([NORMAL, NORMAL], Y, prior_probabilities=[1, -1]), "non-negative"),
    ],
)
def test_bad_settings_are_refused_by_name(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.slow
def test_bad_data_sets_in_a_batch_leave_the_others_alone():
    data = {"x": [1, 1], "y": [[2, 1], [np.nan, 1], [2, -1], [2, 1]]}
    with pytest.warns(jaxbf.UnreliableWarning, match="2 of 4 data sets") as caught:
        result = jaxbf.evidence(COUNTS, data, batch="y", method=jaxbf.MonteCarlo(10_000))
    assert len(caught) == 1 and caught[0].filename == __file__
    assert list(result.status) == [0, Status.INVALID_INPUT, Status.INVALID_INPUT, 0]
    assert np.isnan(result.log_evidence[1:3]).all()
    np.testing.assert_allclose(result.log_evidence[::3], np.log(24 / 3**5 / 2), atol=0.01)


def test_a_model_is_immutable_and_can_be_copied():
    with pytest.raises(AttributeError):
        NORMAL.name = "other"
    with pytest.raises(TypeError):
        NORMAL.prior["nu"] = dist.Normal()
    nested = copy.deepcopy(NORMAL.fix(mu=0.0))
    assert (nested.name, dict(nested.prior)) == ("normal[mu=0]", {})
    result = jaxbf.evidence(nested, Y)
    assert result.log_evidence == pytest.approx(stats.norm.logpdf(Y["y"]).sum())
    assert result.reliable and result.standard_error == 0


def test_an_index_past_the_end_is_refused_unless_its_row_is_masked():
    def likelihood(p, d):
        return {"y": dist.Normal(p["mean"][d["group"]], 1).mask(d["keep"])}

    model = Model({"mean": dist.Normal().expand([2])}, likelihood)
    data = Y | {"group": [1, 1, 2], "keep": [True] * 3}
    with pytest.raises(ValueError, match=r"element 2 of an array of length 2.*start at 0"):
        jaxbf.evidence(model, data)
    at = {"mean": [5.0, 0.0]}
    masked = jaxbf.log_likelihood(model, data | {"keep": [True, True, False]}, at)
    assert masked == pytest.approx(stats.norm.logpdf([0.3, -0.2]).sum())
    batch = jaxbf.log_likelihood(
        model, data | {"group": [[1, 1, 1], [1, -1, 1]]}, at, batch="group"
    )
    np.testing.assert_allclose(batch, [stats.norm.logpdf(Y["y"]).sum(), np.nan])


def test_a_prior_with_a_point_mass_beside_a_density_is_refused():
    parts = [dist.Delta(0.0), dist.Normal()]
    prior = dist.MixtureGeneral(dist.Categorical(np.full(2, 0.5)), parts, support=parts[1].support)
    with pytest.raises(ValueError, match=r"point mass.*indicator"):
        jaxbf.evidence(Model({"mu": prior}, NORMAL.likelihood), Y)
