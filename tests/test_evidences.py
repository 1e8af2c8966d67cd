"""The default method against every known evidence, with its z-scores pooled over keys."""

import numpy as np
import pytest

import jaxbf
from tests.checks import assert_calibrated, assert_honest, slow, z_scores
from tests.generated import FAMILIES
from tests.problems import PROBLEMS

# One of each kind of posterior. The slow tier has the rest.
FAST = {"linear_10", "eight_schools", "conflict", "plateau", "vague_gamma"}
SLOW = pytest.mark.slow


def scores_over_keys(name, keys):
    model, data, truth = PROBLEMS[name]()
    return z_scores([jaxbf.evidence(model, data, key=key) for key in range(keys)], truth)


@pytest.mark.parametrize("name", sorted(FAST))
def test_a_problem_of_each_kind(name):
    assert_honest(scores_over_keys(name, 2))


@SLOW
@pytest.mark.parametrize("name", PROBLEMS)
def test_every_problem(name):
    assert_honest(scores_over_keys(name, 5))


@pytest.mark.parametrize(
    "name",
    ["heavy_tails", *slow("weak_hierarchy", "simplex", "product_ridge")],
)
def test_error_bars_cover_and_are_not_inflated(name):
    assert_calibrated(scores_over_keys(name, 100))


def generated(fast=(), failing=()):
    """The families. One that is known to fail must be taken off that list once it passes."""
    neck = pytest.mark.xfail(reason="Auto misses mass where the group scale nears 0", strict=True)
    return [
        pytest.param(name, marks=[SLOW] * (name not in fast) + [neck] * (name in failing))
        for name in FAMILIES
    ]


@pytest.mark.parametrize("name", generated())
def test_generated_problems_one_at_a_time(name):
    model, draw = FAMILIES[name]
    problems, truths = zip(*(draw(np.random.default_rng(i)) for i in range(60)), strict=True)
    results = [jaxbf.evidence(model, data, key=key) for key, data in enumerate(problems)]
    assert_calibrated(z_scores(results, truths))


@pytest.mark.parametrize("name", generated(fast=["logistic"], failing=["meta_analysis"]))
def test_generated_problems_in_a_large_batch(name):
    data, truths = FAMILIES[name].batch(150, seed=1)
    results = jaxbf.evidence(FAMILIES[name].model, data, batch=list(data))
    assert_calibrated(z_scores(results, truths))


def test_the_pooled_check_fails_errors_that_are_too_small_or_biased():
    scores = np.random.default_rng(0).normal(size=(200, 100))

    def share_passing(scores):
        passed = 0
        for each in scores:
            try:
                assert_honest(each)
                passed += 1
            except AssertionError:
                pass
        return passed / len(scores)

    assert share_passing(scores) == 1
    assert share_passing(1.39 * scores) < 0.12 and share_passing(scores + 0.6) < 0.05
