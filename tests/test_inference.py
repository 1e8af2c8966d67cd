"""The pure steps of the estimators, on densities written in NumPy and with no model."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from jaxbf.inference import moves, policy
from jaxbf.inference.adaptation import fit_at_modes
from jaxbf.inference.missed_mass import missed_share, mode_shares, starved_share
from jaxbf.inference.mixture import Mixture
from jaxbf.inference.newton import confirmed, maximise, stencil_of_gradients, stencil_of_values
from jaxbf.inference.problem import Problem
from jaxbf.inference.proposal import Proposal
from jaxbf.inference.search import Search, search_round
from jaxbf.inference.transport import Coupling, Transport
from jaxbf.inference.transport_fits import fit_to_gradients, fit_to_values
from jaxbf.numerics.points import Sobol
from jaxbf.numerics.trees import select

SEED = np.uint32(1)


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


class Plain(Problem):
    """A log likelihood of columns, under independent normal priors."""

    xp, epsilon, is_centred, has_gradient, uniforms = np, 2e-16, False, True, 0

    def __init__(self, log_likelihood, dimension, width=3.0):
        self.log_likelihood, self.width = log_likelihood, width
        self.dimension = self.uniforms = dimension
        self.integers = [False] * dimension

    def log_densities(self, x):
        return -((x / self.width) ** 2 / 2 + np.log(self.width * np.sqrt(2 * np.pi))).sum(
            0
        ), self.log_likelihood(x)

    def gradients(self, x, prior_power, likelihood_power):
        def total(x):
            log_prior, log_likelihood = self.log_densities(x)
            return prior_power * log_prior + likelihood_power * log_likelihood

        steps = 1e-20j * np.eye(len(x))[..., None]
        return total(x), np.array([total(x + step).imag for step in steps]) * 1e20

    def from_unit_cube(self, u):
        return self.width * special.ndtri(u), np.zeros(u.shape[1])

    def centred(self, x):
        return x

    uncentred = centred


def peaks(centres, widths):
    """Of equal height in the likelihood's mass, in one dimension or more."""
    centres, widths = np.array(centres, float)[..., None], np.array(widths)[:, None, None]
    return Plain(
        lambda x: special.logsumexp(stats.norm.logpdf(x, centres, widths).sum(1), 0),
        centres.shape[1],
    )


def random_transport(generator, dimension, skewed):
    below = np.tri(dimension, 2, -1)
    scalings, bends = (
        0.2 * generator.normal(size=each.shape) * each for each in (np.tile(below, 2), below)
    )
    skews = generator.uniform(-0.8, 0.8, (dimension, 1)) if skewed else None
    scale = np.eye(dimension) + 0.2 * generator.normal(size=(dimension, dimension))
    tails, log_det = generator.uniform(0, 0.2, (2, dimension)), np.linalg.slogdet(scale)[1]
    return Transport(
        generator.normal(size=dimension), scale, log_det, tails, Coupling(scalings, bends, skews)
    )


@given(st.integers(0, 2**31), st.integers(3, 6), st.booleans())
def test_a_transport_map_has_the_inverse_and_jacobian_that_it_claims(seed, dimension, skewed):
    generator = np.random.default_rng(seed)
    transport, y = (
        random_transport(generator, dimension, skewed),
        generator.normal(size=(dimension, 20)),
    )
    x, log_jacobian = transport.forward(y)
    np.testing.assert_allclose(
        np.vstack(transport.inverse(x)), np.vstack([y, log_jacobian]), atol=1e-7
    )
    moved, moved_jacobian = transport.forward(y[:, :1] + 1e-7 * np.eye(dimension))
    slopes = (moved - x[:, :1]) / 1e-7
    assert np.linalg.slogdet(slopes)[1] == pytest.approx(log_jacobian[0], abs=1e-4)
    if not skewed:
        gradient = generator.normal(size=(dimension, 1))
        expected = slopes.T @ gradient[:, 0] + (moved_jacobian - log_jacobian[0]) / 1e-7
        np.testing.assert_allclose(
            transport.pull_back(y[:, :1], gradient)[:, 0], expected, 1e-3, 1e-4
        )


@pytest.mark.parametrize("components", [0, 3])
@pytest.mark.parametrize("dimension", [2, 5])
def test_a_proposal_draws_from_its_own_normalised_density(dimension, components):
    generator = np.random.default_rng(dimension)
    scales = np.tile(np.eye(dimension) + 0.3 * np.tri(dimension, k=-1), (components, 1, 1))
    mixture = Mixture(np.array([0.7, 0.3, 0]), generator.normal(size=(3, dimension)), scales)
    transport = random_transport(generator, dimension, skewed=True)
    proposal = Proposal(transport, mixture if components else None)
    y, log_base, control = proposal.base_draws(Sobol(SEED, dimension + 1, 2**17).block(0, float))
    x, log_jacobian = transport.forward(y)
    near = abs(y).max(0) < 20
    np.testing.assert_allclose(
        proposal.log_density(x)[near], (log_base - log_jacobian)[near], atol=1e-5
    )
    other = stats.norm.logpdf(x, transport.centre[:, None], 0.7).sum(0)
    assert np.exp(other - log_base + log_jacobian).mean() == pytest.approx(1, abs=0.04)
    assert control.mean() == pytest.approx(1, abs=0.002)


def funnel(x):
    """A regression's posterior: the last coordinate is the log of a precision's root."""
    return 49 * x[-1] - np.exp(2 * x[-1]) * (1 + (x[:-1] ** 2).sum(0) / 2)


@pytest.mark.parametrize("by", ["values", "gradients"])
def test_both_fits_learn_how_a_scale_acts(by):
    generator = np.random.default_rng(0)
    log_root = np.log(generator.gamma(20, size=4000)) / 2
    x = np.vstack([generator.normal(size=(9, 4000)) * np.exp(-log_root), log_root])
    centre, scale = x.mean(1), np.linalg.cholesky(np.cov(x))
    if by == "values":
        transport = fit_to_values(centre, scale, x, funnel(x))
    else:
        start = Transport(centre, scale, np.linalg.slogdet(scale)[1])
        transport = fit_to_gradients(Plain(funnel, 10, 1e3), SEED, start, np.roll(range(10), 1), 8)
    y, log_jacobian = transport.inverse(x)
    # A Gaussian leaves 0.2. Only the fit to values has a skew.
    assert np.var(funnel(x) + log_jacobian + (y**2).sum(0) / 2) < (
        0.005 if by == "values" else 0.04
    )


def test_em_recovers_two_clusters():
    generator = np.random.default_rng(0)
    x = np.hstack([generator.normal(-3, 0.1, (2, 1000)), generator.normal(2, 1, (2, 3000))])
    mixture = Mixture.around(x).with_places(2).split(x[:, :2], 1).refitted(x, np.ones(4000), 12)
    np.testing.assert_allclose(mixture.weights, [0.75, 0.25], atol=0.01)
    np.testing.assert_allclose(np.exp(mixture.log_dets / 2), [1, 0.1], rtol=0.05)


@pytest.mark.parametrize("stencil", [stencil_of_values, stencil_of_gradients])
@pytest.mark.parametrize("dimension", [2, 30])
def test_newton_finds_a_badly_scaled_peak_and_its_curvature(stencil, dimension):
    root = np.eye(dimension)
    root[:2, :2] = [[1e-4, 0], [50.0, 0.5]]
    centre = np.resize([3.0, -200], (dimension, 1))
    problem = Plain(
        lambda x: -np.sqrt(1 + (np.linalg.inv(root) @ (x - centre)) ** 2).sum(0), dimension, 1e9
    )
    starts, ones = centre + root @ np.full((dimension, 2), [30, -8]), np.ones(2)
    ends, _ = maximise(problem, stencil(problem), starts, np.ones(dimension), ones, 100, 1e-10)
    assert ends.regular.all()
    np.testing.assert_allclose(ends.x[0], centre[:, 0], rtol=1e-5)
    np.testing.assert_allclose(ends.scale[0], root, rtol=1e-2, atol=2e-3)


def test_a_kink_does_not_pass_for_a_smooth_mode():
    problem, starts = Plain(lambda x: -abs(x - 1).sum(0), 1), np.linspace(-3, 3, 16)[None]
    ends, _ = maximise(
        problem, stencil_of_values(problem), starts, np.ones(1), np.ones(16), 50, 1e-4
    )
    assert not confirmed(problem, ends)[0].regular.any() and np.allclose(ends.x, 1, atol=0.01)


def searched(problem, effort=policy.SHORT):
    search = Search.start(problem.dimension, effort)
    for number in range(50):
        search = search_round(problem, SEED + np.uint32(number), search, effort)
        if search.is_settled(effort):
            return search
    raise AssertionError("The search did not settle.")


def test_a_search_stops_at_once_only_if_all_its_starts_agree():
    assert searched(peaks([[1]], [0.1])).starts == policy.SHORT.starts
    # The second mode has a millionth of the mass.
    light = searched(peaks([[0], [16]], [1.0, 0.3]), policy.SHORT)
    assert light.starts >= policy.SHORT.min_starts and light.rival_share < 1e-4
    assert light.optima == 2 and light.modes.hits[0] >= policy.MIN_HITS


def test_the_hill_valley_test_finds_a_narrow_mode_beside_a_broad_one():
    problem, centres, widths = (
        peaks([[-1, -1], [3, 2]], [1, 0.03]),
        np.array([[-1, -1], [3, 2]]),
        np.array([[1], [0.03]]),
    )
    modes = searched(problem, policy.dense_effort(100, 2, rugged=True)).modes
    np.testing.assert_allclose(
        modes.log_mass[:2], stats.norm.logpdf(centres, 0, np.hypot(3, widths)).sum(1), atol=0.01
    )


def test_missed_mass_counts_only_points_beyond_reach():
    assert missed_share(np.log([0.5, 0.3, 0.2]), np.array([0.0, 9, 2]), 1.0) == pytest.approx(0.5)


def test_draws_from_one_mode_leave_the_other_starved():
    problem = peaks([[-4], [4]], [0.5, 0.5])
    modes = searched(problem).modes
    x, log_evidence = np.random.default_rng(0).normal(3.9, 0.5, (1, 2000)), modes.smooth_log_mass
    assert starved_share(*mode_shares(problem, SEED, modes, x, log_evidence)) == pytest.approx(
        0.5, abs=0.03
    )
    assert not starved_share(*mode_shares(problem, SEED, modes, np.hstack([x, -x]), log_evidence))


@pytest.mark.parametrize("dimension", [2, 8])
def test_the_moves_keep_their_target_and_forget_their_start(dimension):
    problem, spread = Plain(lambda x: -(x**2).sum(0), dimension, 1.0), 0.5**0.5
    chains = moves.Chains.at(start := np.random.default_rng(0).normal(0, spread, (dimension, 4096)))
    for number in range(6):
        chains = moves.sweep(problem, SEED + np.uint32(number), chains, 0.5)
    assert stats.kstest(chains.x.ravel(), "norm", (0, spread)).pvalue > 1e-3
    assert abs(np.corrcoef(start[0], chains.x[0])[0, 1]) < 0.1


def test_a_fitted_mixture_reaches_the_ends_of_a_curved_ridge():
    problem, level = Plain(lambda x: -50 * (x[1] - x[0] ** 2 / 4) ** 2, 2), policy.LEVELS[0]
    fit = fit_at_modes(
        problem, SEED, select(searched(problem).modes, np.s_[:1]), 10**7, level, None
    )
    a = np.linspace(-10, 10, 999)
    ridge = np.vstack([a, a**2 / 4])
    # The ridge is equally thick throughout, so its height is the marginal density of a.
    heights = problem.log_posterior(ridge)
    log_weights = heights - fit.proposal.log_density(ridge) - fit.log_evidence
    missed = np.average(log_weights > np.log(level.final_draws / 100), weights=np.exp(heights))
    assert fit.checks >= 1 and missed < 0.005
