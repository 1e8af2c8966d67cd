"""Every public call. Each entry takes a size, makes the inputs, and returns the call to time."""

from functools import cached_property, partial

import jax
import numpy as np

import jaxbf
from benchmarks.cases.regressions import BOUNDS, in_numpyro, in_pymc, robust, robust_data
from jaxbf import default, exact, plot

SIZES = {
    "small": {"rows": 30, "draws": 4000, "sets": 16, "tests": 1},
    "large": {"rows": 1000, "draws": 100_000, "sets": 128, "tests": 30_000},
}


class Inputs:
    """Arguments of one size. Those that take work are made when first asked for."""

    def __init__(self, rows, draws, sets, tests):
        self.rows, self.draws, self.sets = rows, draws, sets
        self.model, self.data = robust(), robust_data(rows)
        self.pair = [self.model, self.model.fix(b=0.0)]
        generator, shape = np.random.default_rng(0), (tests,) if tests > 1 else ()
        self.x, self.y = generator.normal(size=(2, *shape, 30))
        self.t, self.r = generator.normal(0, 2, shape), generator.uniform(-0.9, 0.9, shape)
        self.table = generator.poisson(20, (*shape, 2, 2))
        self.counts = self.table[..., 0]
        self.successes = generator.binomial(100, 0.6, shape or None)
        self.design = robust_data(rows, 12 if shape else 3)

    @cached_property
    def samples(self):
        """Drawn from another model object and then forgotten, so that the call stays cold."""
        found = jaxbf.posterior(robust(), self.data, draws=self.draws, key=1)
        jax.clear_caches()
        return dict(found)

    @property
    def generate(self):
        return lambda key: jaxbf.simulate(self.model, self.data, key=key)

    @cached_property
    def study(self):
        looks = np.arange(10, 30)

        def t_tests(x):
            return default.ttest_from_stats(x.cumsum()[looks - 1] / looks**0.5, looks)

        def generate(key, effect):
            return effect + jax.random.normal(key, (30,))

        conditions = {"effect": [0.0, 0.5]}
        return jaxbf.study(t_tests, generate, conditions=conditions, replications=self.draws // 4)

    @cached_property
    def batch(self):
        return robust_data(self.rows, sets=self.sets)


def _evidence(method):
    return lambda s: partial(jaxbf.evidence, s.model, s.data, method=method)


def _one_model(call, *arguments):
    return lambda s: partial(call, s.model, s.data, *arguments)


def _two_models(call):
    return lambda s: partial(call, *s.pair, s.data)


def _model_list(call, *arguments):
    return lambda s: partial(call, s.pair, s.data, *arguments)


METHODS = [
    jaxbf.Auto(),
    jaxbf.Grid(60, BOUNDS),
    jaxbf.MonteCarlo(),
    jaxbf.Laplace(),
    jaxbf.Importance(),
    jaxbf.SMC(),
    jaxbf.Bridge(),
]

ON_MODELS = {f"evidence({type(each).__name__})": _evidence(each) for each in METHODS} | {
    "evidence(samples=)": lambda s: partial(jaxbf.evidence, s.model, s.data, samples=s.samples),
    "evidence(batch=)": lambda s: partial(jaxbf.evidence, s.model, s.batch, batch=["x", "y"]),
    "bayes_factor": _two_models(jaxbf.bayes_factor),
    "compare": _model_list(jaxbf.compare),
    "convergence": _two_models(jaxbf.convergence),
    "savage_dickey": _one_model(jaxbf.savage_dickey, {"b": 0.0}),
    "restriction": _one_model(jaxbf.restriction, lambda p, d: p["a"] > p["b"]),
    "product_space": _model_list(jaxbf.product_space),
    "posterior": lambda s: partial(jaxbf.posterior, s.model, s.data, draws=s.draws),
    "posterior_likelihood_ratio": _two_models(jaxbf.posterior_likelihood_ratio),
    "maximum_likelihood": _one_model(jaxbf.maximum_likelihood),
    "maximum_posterior": _one_model(jaxbf.maximum_posterior),
    "dic": _one_model(jaxbf.dic),
    "criteria": _model_list(jaxbf.criteria),
    "log_likelihood": lambda s: partial(
        jaxbf.log_likelihood, s.model, s.data, dict.fromkeys("abs", np.linspace(0.5, 1, s.draws))
    ),
    "simulate": lambda s: partial(jaxbf.simulate, s.model, s.data, size=s.sets),
    "study": lambda s: partial(jaxbf.study, s.pair, s.generate, replications=s.sets),
    "calibration": lambda s: partial(jaxbf.calibration, s.pair, s.data, replications=100),
    "Study.design_analysis": lambda s: s.study.design_analysis,
    "Study.to_pandas": lambda s: s.study.to_pandas,
    "from_numpyro": lambda s: partial(jaxbf.from_numpyro, in_numpyro, **s.data),
    "from_pymc": lambda s: partial(jaxbf.from_pymc, in_pymc(**s.data)),
}

CLOSED_FORMS = {
    "exact.binomial": lambda s: partial(exact.binomial, s.successes, 100),
    "exact.poisson": lambda s: partial(exact.poisson, s.counts, shape=2, rate=0.1),
    "exact.multinomial": lambda s: partial(exact.multinomial, s.counts, concentration=1),
    "exact.linear_regression": lambda s: partial(
        exact.linear_regression, **s.design, mean=0, precision=1, shape=2, rate=2
    ),
    "default.ttest": lambda s: partial(default.ttest, s.x, s.y),
    "default.ttest_from_stats": lambda s: partial(default.ttest_from_stats, s.t, 30),
    "default.correlation": lambda s: partial(default.correlation, s.x, s.y),
    "default.correlation_from_stats": lambda s: partial(default.correlation_from_stats, s.r, 30),
    "default.regression": lambda s: partial(default.regression, **s.design),
    "default.regression_from_stats": lambda s: partial(
        default.regression_from_stats, s.r**2, 30, 3
    ),
    "default.regression_subsets": lambda s: partial(default.regression_subsets, **s.design),
    "default.anova": lambda s: partial(default.anova, s.x, s.y, s.x + s.y),
    "default.anova_from_stats": lambda s: partial(default.anova_from_stats, s.t**2, 30, 3),
    "default.proportion": lambda s: partial(default.proportion, s.successes, 100),
    "default.contingency": lambda s: partial(default.contingency, s.table, fixed="total"),
}


def _picture(draw, arguments):
    def prepare(inputs):
        from matplotlib.figure import Figure

        given = arguments(inputs)
        return lambda: draw(*given, ax=Figure().add_subplot())

    return prepare


def _t_tests(s):
    values = np.arange(2.0, 50)
    return default.ttest_from_stats(2.0, values), values


_PICTURE_ARGUMENTS = {
    plot.fit: lambda s: (s.model, s.data),
    plot.predictive: lambda s: (s.model, s.data),
    plot.savage_dickey: lambda s: (s.model, s.data, {"b": 0.0}),
    plot.convergence: lambda s: (ON_MODELS["convergence"](s)(),),
    plot.probabilities: lambda s: (default.regression_subsets(**s.design),),
    plot.sensitivity: _t_tests,
    plot.sequential: _t_tests,
    plot.design: lambda s: (s.study,),
    plot.calibration: lambda s: (ON_MODELS["calibration"](s)(),),
    plot.recovery: lambda s: (s.study,),
}
PICTURES = {f"plot.{f.__name__}": _picture(f, given) for f, given in _PICTURE_ARGUMENTS.items()}

CALLS = ON_MODELS | CLOSED_FORMS | PICTURES
NEEDS = dict.fromkeys(PICTURES, "matplotlib") | {"from_pymc": "pymc"}
