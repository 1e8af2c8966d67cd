"""Results: their arithmetic, indexing and printing."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxbf
from jaxbf import Evidence, Status, UnreliableWarning


def factor(log_bf, error=0.01):
    return jaxbf.bayes_factor(Evidence(log_bf, error, name="A"), Evidence(0, 0, name="B"))


def test_stored_status_codes_never_change():
    names = "OK APPROXIMATE IMPRECISE UNRELIABLE NAN_LIKELIHOOD NO_SUPPORT INVALID_INPUT"
    assert [(each.name, each.value) for each in Status] == [
        (n, i) for i, n in enumerate(names.split())
    ]


def test_jeffreys_grades():
    labels = factor(np.log([0.5, 1, 2.9, 3.1, 11, 31, 101])).label
    barely = "barely worth mentioning"
    assert list(labels) == [
        "negative",
        barely,
        barely,
        "substantial",
        "strong",
        "very strong",
        "decisive",
    ]


def test_printing_names_the_favoured_model_whichever_way_it_points():
    assert "favour A by 50 to 1: very strong" in str(factor(np.log(50)))
    assert "favour B by 50 to 1: very strong" in str(factor(-np.log(50)))


def test_a_factor_that_overflows_still_prints():
    huge = factor(33570.116466, 0)
    assert huge.bf == np.inf and "2.07175e+14579" in str(huge) and "33570.116466" in str(huge)


def test_trouble_carries_into_what_is_built_on_it():
    doubtful = Evidence(1, 0.5, name="<b>", status=Status.UNRELIABLE)
    with pytest.warns(UnreliableWarning, match="<b>: UNRELIABLE"):
        comparison = jaxbf.compare([doubtful, Evidence(0, 0), Evidence(0, 0)])
    assert list(comparison.reliable) == [False, True, True]
    assert not comparison.inclusion(["model 2"]).reliable
    assert "&lt;b&gt;: UNRELIABLE" in comparison._repr_html_()


def test_a_batch_is_indexed_pooled_and_tabulated():
    batch = Evidence([1.0, 2, 3], [0.3, 0.4, 0], status=[0, 2, 0])
    assert batch[1].status == Status.IMPRECISE and len(batch[::2]) == 2
    pooled = batch.sum()
    assert (pooled.log_evidence, pooled.standard_error, pooled.status) == (6, 0.5, Status.IMPRECISE)
    assert list(batch.to_pandas()["reliable"]) == [True, False, True]


def test_results_pass_through_jit():
    result = jax.jit(lambda x: jaxbf.compare([Evidence(x, 0.1), Evidence(0, 0.1)]))(np.log(3))
    np.testing.assert_allclose(result.probabilities, [0.75, 0.25])


@given(st.lists(st.floats(-1e4, 1e4), min_size=2, max_size=6), st.floats(0.01, 100))
def test_probabilities_odds_and_inclusion_agree(values, odds):
    results = [Evidence(value, 0.1) for value in values]
    assert jaxbf.compare(results).probabilities.sum() == pytest.approx(1)
    pair, ratio = (
        jaxbf.compare(results[:2], prior_probabilities=[odds, 1]),
        jaxbf.bayes_factor(*results[:2]),
    )
    assert pair.probabilities[1] == pytest.approx(1 / (1 + ratio.posterior_odds(odds)))
    inclusion = pair.inclusion(["model 1"])
    assert (inclusion.log_bf, inclusion.standard_error) == pytest.approx(
        (ratio.log_bf, ratio.standard_error), abs=1e-9
    )


def test_an_index_never_reaches_the_axis_of_models():
    batch = jaxbf.compare([Evidence([1.0, 2], 0.1), Evidence([0.0, 5], 0.1)])
    assert list(batch[..., 0].log_evidence) == list(batch[0].log_evidence) == [1, 0]
    with pytest.raises(IndexError):
        batch[0, 1]
    with pytest.raises(TypeError, match="to_pandas"):
        batch["model 1"]


def test_an_empty_batch_prints():
    empty = Evidence([], [])
    assert "log_evidence" in str(empty) and empty.message == ""
    with pytest.raises(ValueError, match="empty"):
        empty.sum()


def test_errors_must_match_the_values():
    with pytest.raises(ValueError, match="one for each log_evidence"):
        Evidence([1, 2, 3], [0.1, 0.2])


def test_a_long_comparison_prints_its_most_probable_models():
    comparison = jaxbf.compare([Evidence(value, 0.1) for value in range(30)])
    assert str(comparison).splitlines()[2].startswith("model 30")
    assert comparison.to_pandas()["model"][0] == "model 1"


def test_inclusion_needs_prior_mass_on_both_sides():
    comparison = jaxbf.compare([Evidence(0, 0.1)] * 3, prior_probabilities=[0, 1, 1])
    assert comparison.inclusion(["model 2"]).bf == 1
    with pytest.raises(ValueError, match="prior odds"):
        comparison.inclusion(["model 1"])


def test_printing_owns_up_to_an_error_that_swamps_the_factor():
    assert "in doubt" in str(factor(5, error=30)) and "in doubt" not in str(factor(5))


def test_a_mantissa_never_rounds_up_to_ten():
    assert ": 1e+8 " in str(factor(np.log(9.9999999e7), error=0))
