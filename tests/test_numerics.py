import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special as exact
from scipy import stats

from jaxbf.numerics import special
from jaxbf.numerics.accumulator import accumulate, summarise
from jaxbf.numerics.pareto import pareto_k
from jaxbf.numerics.points import REPLICATES, Lattice, Random, Sobol, sobol_directions

EDGES = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 1e-300, 1e300, 1 - 1e-16]


@pytest.mark.parametrize("name", ["log", "log1p"])
def test_elementary_functions_match_numpy(name):
    generator = np.random.default_rng(0)
    sizes = np.exp(generator.uniform(-60, 6.5, 20_000))
    x = np.concatenate([EDGES, sizes, -sizes, 1 + generator.normal(size=2000) / 10])
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x)
    np.testing.assert_allclose(getattr(special, name)(x), expected, rtol=1e-15, atol=1e-305)


def test_normal_quantile_matches_scipy_into_the_tails():
    u = np.concatenate([2.0 ** -np.linspace(1, 35, 500), np.linspace(0.001, 0.999, 999)])
    np.testing.assert_allclose(jax.jit(special.normal_quantile)(u), exact.ndtri(u), atol=1e-9)


def test_direction_numbers_are_scipys():
    engine = stats.qmc.Sobol(len(sobol_directions()), scramble=False, bits=32)
    for bit in range(12):
        point = engine.reset().fast_forward(2 ** (bit + 1) - 1).random(1)[0]
        np.testing.assert_array_equal(point * 2**32, sobol_directions()[:, bit])


def test_each_sobol_replicate_is_stratified():
    points = Sobol(np.uint32(5), 2, 64).at(np.arange(256) * REPLICATES + 3, np.float64)
    counts, *_ = np.histogram2d(*np.asarray(points), bins=16, range=[(0, 1)] * 2)
    assert (counts == 1).all()


def test_random_points_are_uniform_and_uncorrelated():
    points = np.asarray(Random(np.uint32(1), 3, 64).at(np.arange(2**17), np.float64))
    lagged = np.vstack([points[:, :-32], points[:, 1:-31], points[:, 32:]])
    assert all(stats.kstest(row, "uniform").pvalue > 1e-3 for row in points)
    assert abs(np.corrcoef(lagged) - np.eye(9)).max() < 0.013


@pytest.mark.parametrize(
    "points",
    [
        Sobol(np.uint32(1), 3, 128),
        Random(np.uint32(1), 3, 128),
        Lattice(np.array([7, 150, 1000]), np.zeros(3), np.ones(3), 128),
    ],
    ids=type,
)
def test_blocks_hold_the_points_with_their_indices(points):
    expected = points.at(np.arange(128) + 128 * 999, np.float64)
    np.testing.assert_array_equal(points.block(999, np.float64), expected)


@jax.jit
def _accumulate(log_weights, start, stop):
    return accumulate(
        jax.numpy, lambda step: (log_weights[step], None), start, stop, 64, np.float64
    )


@given(
    st.integers(0, 2**31), st.integers(1, 600), st.integers(1, 40), st.sampled_from([1, 30, 900])
)
def test_merged_accumulators_equal_a_plain_log_mean(seed, cut, rest, spread):
    log_weights = 1e4 + spread * np.random.default_rng(seed).normal(size=(10, 64))
    log_weights[0, 1:9] = -np.inf
    first, second = jax.device_get(
        [_accumulate(log_weights, 0, cut), _accumulate(log_weights, cut, cut + rest)]
    )
    summary = summarise(first.merge(second), cut + rest)
    used = log_weights.ravel()[: cut + rest]
    assert summary.log_mean == pytest.approx(exact.logsumexp(used) - np.log(len(used)), abs=1e-9)
    assert summary.effective_sample_size == pytest.approx(1 / (exact.softmax(used) ** 2).sum())
    assert summary.peak_at[0] == used.argmax()


@pytest.mark.parametrize("k", [-0.3, 0.3, 0.9])
def test_pareto_k_recovers_the_shape(k):
    draws = stats.genpareto(k).rvs((400, 1000), random_state=0)
    assert pareto_k(-np.sort(-draws)[:, :48]).mean() == pytest.approx(k, abs=0.07)


def test_a_control_variate_removes_noise_and_leaves_the_error_honest():
    def summary(seed):
        control = np.random.default_rng(seed).uniform(-0.5, 0.5, (4, 256))
        terms = lambda step: (np.log(1 + control[step]), control[step])  # noqa: E731
        return summarise(accumulate(np, terms, 0, 1024, 256, np.float64), 1024)

    with np.errstate(all="ignore"):
        values, errors = np.transpose([summary(seed)[:2] for seed in range(200)])
    assert errors.mean() < 0.003  # It is 0.01 without.
    assert np.sqrt(np.mean((values / errors) ** 2)) == pytest.approx(0.87, abs=0.15)
