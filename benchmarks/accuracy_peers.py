"""The peers. Each builder takes a problem and a size, and returns `key -> log evidence`."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.flatten_util import ravel_pytree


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


def nuts_and_bridge(problem, draws):
    """NumPyro's NUTS and the optimal bridge to a fitted normal, jitted as one function."""
    from numpyro.infer.hmc import hmc

    log_prior, likelihood, _, zero = unconstrained(*problem)
    warmup = 200 if len(zero) < 20 else 500

    def log_density(x):
        return log_prior(x) + likelihood(x)

    @jax.jit
    def estimate(key):
        chain_key, proposal_key = jax.random.split(key)
        start, step = hmc(lambda x: -log_density(x), algo="NUTS")
        state = start(zero, warmup, dense_mass=True, rng_key=chain_key)
        _, chain = jax.lax.scan(lambda s, _: (step(s), s.z), state, length=warmup + draws)
        fit, held = jnp.split(chain[warmup:], 2)
        normal = dist.MultivariateNormal(fit.mean(0), jnp.atleast_2d(jnp.cov(fit.T)))
        both = jnp.concatenate([held, normal.sample(proposal_key, (len(held),))])
        at_posterior, at_proposal = jnp.split(
            jax.vmap(log_density)(both) - normal.log_prob(both), 2
        )

        def improve(_, log_z):
            top = jax.nn.sigmoid(at_proposal - log_z).mean()
            return log_z + jnp.log(top / jax.nn.sigmoid(log_z - at_posterior).mean())

        return jax.lax.fori_loop(0, 10, improve, at_posterior.mean())

    return lambda key: float(estimate(jax.random.key(key)))


def blackjax_smc(problem, particles):
    """Adaptive tempering with random-walk moves scaled to the particles, jitted as one function."""
    import blackjax

    log_prior, likelihood, draw, zero = unconstrained(*problem)
    walk = blackjax.mcmc.random_walk

    def move(key, state, log_density, root):
        def propose(key, position):
            size_key, direction_key = jax.random.split(key)
            size = jnp.exp(jax.random.uniform(size_key, minval=-3, maxval=1)) / len(zero) ** 0.5
            return size * root @ jax.random.normal(direction_key, zero.shape)

        return walk.build_additive_step()(key, state, log_density, propose)

    def sampler(x):
        root = jnp.linalg.cholesky(jnp.atleast_2d(jnp.cov(x.T)))
        resample, moves = blackjax.smc.resampling.systematic, 5 + 3 * len(zero)
        return blackjax.adaptive_tempered_smc(
            log_prior,
            likelihood,
            move,
            walk.init,
            {"root": root[None]},
            resample,
            0.7,
            num_mcmc_steps=moves,
        )

    @jax.jit
    def estimate(key):
        def advance(carry):
            key, state, log_z = carry
            key, step_key = jax.random.split(key)
            state, info = sampler(state.particles).step(step_key, state)
            return key, state, log_z + info.log_likelihood_increment

        keys = jax.random.split(key, particles + 1)
        x = jax.vmap(draw)(keys[1:])
        start = keys[0], sampler(x).init(x), 0.0
        return jax.lax.while_loop(lambda carry: carry[1].tempering_param < 1, advance, start)[2]

    return lambda key: float(estimate(jax.random.key(key)))


def nautilus_sampler(problem, effective_draws):
    """nautilus, with a vectorised, jitted likelihood on the unit cube."""
    import nautilus

    prior, log_likelihood, data = problem
    zero, unravel = ravel_pytree({name: np.zeros(each.shape()) for name, each in prior.items()})

    @jax.jit
    @jax.vmap
    def on_cube(u):
        inner = {name: getattr(each, "base_dist", each) for name, each in prior.items()}
        return jnp.sum(log_likelihood({k: inner[k].icdf(v) for k, v in unravel(u).items()}, data))

    def estimate(key):
        sampler = nautilus.Sampler(
            lambda u: u,
            lambda u: np.asarray(on_cube(u)),
            len(zero),
            n_live=1000,
            vectorized=True,
            seed=key,
        )
        sampler.run(n_eff=effective_draws, discard_exploration=True)
        return sampler.log_z

    return estimate
