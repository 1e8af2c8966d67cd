"""Other estimators of the evidence.

Each builder takes a problem and its settings, compiles, and returns `key -> Estimate`.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.flatten_util import ravel_pytree

from benchmarks.harness.accuracy import Estimate


def unconstrained(prior, log_likelihood, data):
    """The log prior and log likelihood of a flat real vector, and a prior draw of one."""
    maps = {name: dist.biject_to(each.support) for name, each in prior.items()}
    zero, unravel = ravel_pytree({name: np.zeros(each.shape()) for name, each in prior.items()})

    def log_prior(x):
        total = 0.0
        for name, free in unravel(x).items():
            value = maps[name](free)
            total += prior[name].log_prob(value).sum()
            total += maps[name].log_abs_det_jacobian(free, value).sum()
        return total

    def likelihood(x):
        return jnp.sum(log_likelihood({k: maps[k](v) for k, v in unravel(x).items()}, data))

    def draw(key):
        keys = dict(zip(prior, jax.random.split(key, len(prior)), strict=True))
        return ravel_pytree({k: maps[k].inv(prior[k].sample(keys[k])) for k in prior})[0]

    return log_prior, likelihood, draw, zero


def compiled(function):
    """A function of a JAX key, as a compiled function of an integer."""
    return jax.jit(lambda seed: function(jax.random.key(seed))).lower(0).compile()


def nuts_chain(log_density, zero, draws, key):
    """NumPyro's NUTS: the draws after warm-up, and the gradients spent in all."""
    from numpyro.infer.hmc import hmc

    warmup = 200 if len(zero) < 20 else 500
    start, step = hmc(lambda x: -log_density(x), algo="NUTS")
    state = start(zero, warmup, dense_mass=True, rng_key=key)
    _, (chain, steps) = jax.lax.scan(
        lambda s, _: (step(s), (s.z, s.num_steps)), state, length=warmup + draws
    )
    return chain[warmup:], steps.sum()


def nuts_and_bridge(problem, draws):
    """NumPyro's NUTS and the optimal bridge to a fitted normal, jitted as one function."""
    log_prior, likelihood, _, zero = unconstrained(*problem)

    def log_density(x):
        return log_prior(x) + likelihood(x)

    @compiled
    def estimate(key):
        chain_key, proposal_key = jax.random.split(key)
        chain, gradients = nuts_chain(log_density, zero, draws, chain_key)
        fit, held = jnp.split(chain, 2)
        normal = dist.MultivariateNormal(fit.mean(0), jnp.atleast_2d(jnp.cov(fit.T)))
        both = jnp.concatenate([held, normal.sample(proposal_key, (len(held),))])
        at_posterior, at_proposal = jnp.split(
            jax.vmap(log_density)(both) - normal.log_prob(both), 2
        )

        def improve(_, log_z):
            top = jax.nn.sigmoid(at_proposal - log_z).mean()
            return log_z + jnp.log(top / jax.nn.sigmoid(log_z - at_posterior).mean())

        return jax.lax.fori_loop(0, 10, improve, at_posterior.mean()), gradients + draws

    return lambda key: Estimate(*estimate(key))


def _random_walk(blackjax, x):
    """Each kind of move gives its kernel, its `init`, its count, and the evaluations in one."""
    walk, dimension = blackjax.mcmc.random_walk, x.shape[1]
    root = jnp.linalg.cholesky(jnp.atleast_2d(jnp.cov(x.T)))

    def propose(key, position):
        size_key, direction_key = jax.random.split(key)
        size = jnp.exp(jax.random.uniform(size_key, minval=-3, maxval=1)) / dimension**0.5
        return size * root @ jax.random.normal(direction_key, position.shape)

    def move(key, state, log_density):
        return walk.build_additive_step()(key, state, log_density, propose)

    return move, walk.init, 5 + 3 * dimension, 1


def _independent(blackjax, x):
    """Proposals from a normal fitted to the particles: the best move for one round peak."""
    walk, mean = blackjax.mcmc.random_walk, x.mean(0)
    root = jnp.linalg.cholesky(jnp.atleast_2d(jnp.cov(x.T)))
    whiten = jnp.linalg.inv(root)

    def propose(key):
        return mean + root @ jax.random.normal(key, mean.shape)

    def log_proposal(_start, end):
        return -0.5 * jnp.sum((whiten @ (end.position - mean)) ** 2)

    def move(key, state, log_density):
        return walk.build_irmh()(key, state, log_density, propose, log_proposal)

    return move, walk.init, 3, 1


def _hamiltonian(blackjax, x):
    """A quarter turn of the orbit, with the particles' covariance as the metric."""
    dimension = x.shape[1]
    metric = blackjax.mcmc.metrics.default_metric(jnp.atleast_2d(jnp.cov(x.T)))
    leaps = 1 + round(dimension**0.25)

    def move(key, state, log_density):
        return blackjax.hmc.build_kernel()(key, state, log_density, 1.5 / leaps, metric, leaps)

    return move, blackjax.hmc.init, 2, leaps


MOVES = {"walk": _random_walk, "independent": _independent, "HMC": _hamiltonian}


def blackjax_smc(problem, particles, moves):
    """Adaptive tempering with moves scaled to the particles, jitted as one function."""
    import blackjax

    log_prior, likelihood, draw, _ = unconstrained(*problem)

    def sampler(x):
        move, init, count, evaluations = MOVES[moves](blackjax, x)
        resample = blackjax.smc.resampling.systematic
        smc = blackjax.adaptive_tempered_smc(
            log_prior, likelihood, move, init, {}, resample, 0.7, num_mcmc_steps=count
        )
        return smc, particles * (count * evaluations + 1)

    @compiled
    def estimate(key):
        def advance(carry):
            key, state, log_z, spent = carry
            key, step_key = jax.random.split(key)
            smc, evaluations = sampler(state.particles)
            state, info = smc.step(step_key, state)
            return key, state, log_z + info.log_likelihood_increment, spent + evaluations

        keys = jax.random.split(key, particles + 1)
        x = jax.vmap(draw)(keys[1:])
        start = keys[0], sampler(x)[0].init(x), 0.0, 0
        return jax.lax.while_loop(lambda carry: carry[1].tempering_param < 1, advance, start)[2:]

    return lambda key: Estimate(*estimate(key))


def blackjax_nss(problem, particles):
    """The nested slice sampler, with the steps that its authors advise, jitted as one function."""
    import blackjax

    log_prior, likelihood, draw, zero = unconstrained(*problem)
    steps, deleted = max(5, 2 * len(zero)), particles // 2
    sampler = blackjax.nss(log_prior, likelihood, num_inner_steps=steps, num_delete=deleted)

    @compiled
    def estimate(key):
        def advance(carry):
            key, state, moves = carry
            key, step_key = jax.random.split(key)
            return key, sampler.step(step_key, state)[0], moves + steps * deleted

        def going(carry):
            return carry[1].integrator.logZ_live > carry[1].integrator.logZ - 3

        keys = jax.random.split(key, particles + 1)
        start = keys[0], sampler.init(jax.vmap(draw)(keys[1:])), 0
        _, end, moves = jax.lax.while_loop(going, advance, start)
        return jnp.logaddexp(end.integrator.logZ, end.integrator.logZ_live), moves

    return lambda key: Estimate(*estimate(key))


def nautilus_sampler(problem, effective_draws, networks=0):
    """nautilus, with a vectorised, jitted likelihood on the unit cube.

    By default it trains four neural networks for every ellipsoid of every bound, to save
    likelihood evaluations. These likelihoods cost far less than that training.
    """
    import nautilus

    prior, log_likelihood, data = problem
    zero, unravel = ravel_pytree({name: np.zeros(each.shape()) for name, each in prior.items()})
    live, batch = max(500, 20 * len(zero)), 500

    @jax.jit
    @jax.vmap
    def on_cube(u):
        inner = {name: getattr(each, "base_dist", each) for name, each in prior.items()}
        return jnp.sum(log_likelihood({k: inner[k].icdf(v) for k, v in unravel(u).items()}, data))

    on_cube(np.full((batch, len(zero)), 0.5))

    def estimate(key):
        sampler = nautilus.Sampler(
            lambda u: u,
            lambda u: np.asarray(on_cube(u)),
            len(zero),
            n_live=live,
            n_batch=batch,
            n_networks=networks,
            vectorized=True,
            seed=key,
        )
        sampler.run(n_eff=effective_draws, discard_exploration=True)
        return Estimate(sampler.log_z, sampler.n_like, sampler.n_eff**-0.5)

    return estimate
