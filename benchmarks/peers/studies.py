"""Other ways to get the yardstick's Bayes factors, each jitted once, vmapped and on every core.

The yardstick is logistic regression against an intercept alone, with Normal(0, 2.5) priors. Each
function here gives the log evidence for one design matrix.
"""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from jax.scipy.stats import multivariate_normal, norm

from jaxbf.runtime.devices import on_cpu, worker_count

SCALE = 2.5


def log_prior(beta):
    return norm.logpdf(beta, 0, SCALE).sum(-1)


def log_likelihood(beta, design, y):
    return -jax.nn.softplus((1 - 2 * y) * (beta @ design.T)).sum(-1)


def quadrature(_key, design, y):
    """The reference: a grid far finer than any posterior here."""
    axis, dimension = jnp.linspace(-8, 8, 201), design.shape[1]
    beta = jnp.stack(jnp.meshgrid(*[axis] * dimension), -1).reshape(-1, dimension)
    return logsumexp(log_prior(beta) + log_likelihood(beta, design, y)) + dimension * np.log(0.08)


def prior_monte_carlo(key, design, y):
    def block(key):
        beta = SCALE * jax.random.normal(key, (2048, design.shape[1]))
        return logsumexp(log_likelihood(beta, design, y))

    blocks = 200 if design.shape[1] > 1 else 100
    return logsumexp(jax.lax.map(block, jax.random.split(key, blocks))) - np.log(2048 * blocks)


def nuts_and_bridge(key, design, y):
    def log_density(beta):
        return log_prior(beta) + log_likelihood(beta, design, y)

    return bridged_nuts(key, log_density, jnp.zeros(design.shape[1]))


def bridged_nuts(key, log_density, start, draws=400):
    """BlackJAX's NUTS and a normal bridge. This many draws give the yardstick an RMSE of 0.01."""
    import blackjax

    warm_key, chain_key, proposal_key = jax.random.split(key, 3)
    warm_up = blackjax.window_adaptation(blackjax.nuts, log_density)
    (state, settings), _ = warm_up.run(warm_key, start, 100)

    def step(state, key):
        state, _ = blackjax.nuts(log_density, **settings).step(key, state)
        return state, state.position

    fitting, kept = jnp.split(
        jax.lax.scan(step, state, jax.random.split(chain_key, 2 * draws))[1], 2
    )
    gaussian = fitting.mean(0), jnp.atleast_2d(jnp.cov(fitting.T))
    proposed = jax.random.multivariate_normal(proposal_key, *gaussian, (draws,))
    at_kept, at_proposed = (
        jax.vmap(log_density)(x) - multivariate_normal.logpdf(x, *gaussian)
        for x in (kept, proposed)
    )

    def improve(_, log_z):
        above = logsumexp(at_proposed - jnp.logaddexp(at_proposed, log_z))
        return above - logsumexp(-jnp.logaddexp(at_kept, log_z))

    return jax.lax.fori_loop(0, 10, improve, jnp.median(at_kept))


def tempered_smc(key, design, y, particles=2048):
    import blackjax

    dimension = design.shape[1]
    moves = {"step_size": 0.2, "inverse_mass_matrix": jnp.ones(dimension)}
    smc = blackjax.adaptive_tempered_smc(
        log_prior,
        lambda beta: log_likelihood(beta, design, y),
        blackjax.hmc.build_kernel(),
        blackjax.hmc.init,
        blackjax.smc.extend_params(moves | {"num_integration_steps": 3}),
        blackjax.smc.resampling.systematic,
        target_ess=0.7,
        num_mcmc_steps=2,
    )

    def step(carry):
        key, state, log_z = carry
        key, step_key = jax.random.split(key)
        state, info = smc.step(step_key, state)
        return key, state, log_z + info.log_likelihood_increment

    key, start_key = jax.random.split(key)
    start = smc.init(SCALE * jax.random.normal(start_key, (particles, dimension)))
    return jax.lax.while_loop(lambda c: c[1].tempering_param < 1, step, (key, start, 0.0))[2]


BASELINES = {"prior MC": prior_monte_carlo, "NUTS+bridge": nuts_and_bridge, "SMC": tempered_smc}


def log_factors(log_evidence):
    """A function from a batch of data sets to their log Bayes factors."""

    def log_factor(key, data):
        design, y = jnp.stack([jnp.ones_like(data["x"]), data["x"]], 1), data["y"].astype(float)
        keys = jax.random.split(key)
        return log_evidence(keys[0], design, y) - log_evidence(keys[1], design[:, :1], y)

    return on_every_core(log_factor)


def on_every_core(function, together=8):
    """From `function(key, data)` for one data set, a function of a batch."""
    many = jax.jit(jax.vmap(function))

    def run(data):
        count = len(data["y"])
        keys = jax.random.split(jax.random.key(0), count)
        chunks = np.arange(count).reshape(-1, together if on_cpu() else count)

        def one(rows):
            return np.asarray(many(keys[rows], {name: each[rows] for name, each in data.items()}))

        with ThreadPoolExecutor(worker_count()) as pool:
            return np.concatenate(list(pool.map(one, chunks)))

    return run
