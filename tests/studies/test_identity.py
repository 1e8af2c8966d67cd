"""A folder takes more rows exactly when all its stored rows are those of the call."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import jaxbf
from jaxbf.runtime import job
from jaxbf.studies.experiment import Experiment
from jaxbf.studies.method_records import is_recorded, record
from tests.studies.cases import (
    FIRST_RELEASE,
    normal_data,
    null,
    point,
    rare_effect,
    running_ratio,
    shift,
    t_test,
)

FORMAT_1 = Path(__file__).with_name("format_1")
ANOTHER = "holds another study"


@pytest.fixture
def computed(monkeypatch):
    """The replications that this process has computed."""
    found, run = [], Experiment.run

    def note(experiment, condition, start, stop):
        found.extend(range(start, stop))
        return run(experiment, condition, start, stop)

    monkeypatch.setattr(Experiment, "run", note)
    return found


def at_only(y, data_set):
    return jnp.isclose(y[0], data_set["y"][0], 1e-12, 0)


def test_a_change_in_one_row_of_many_is_refused(tmp_path):
    def run(generate=normal_data, likelihood=lambda p, d: {"y": dist.Normal(1.0)}):
        models = [jaxbf.Model({}, likelihood, name="one"), null]
        return jaxbf.study(models, generate, replications=500, out=tmp_path)

    rare = run().data(487)

    def generate(key):
        data = normal_data(key)
        return data | {"y": data["y"] + 1e-3 * at_only(data["y"], rare)}

    with pytest.raises(ValueError, match=ANOTHER):
        run(generate)
    with pytest.raises(ValueError, match=ANOTHER):
        run(likelihood=lambda p, d: {"y": dist.Normal(1.0 + 1e-3 * at_only(d["y"], rare))})


@pytest.mark.parametrize("callback", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_change_deep_in_an_array_is_refused(tmp_path, callback):
    table = np.zeros(2000)

    def analysis(data):
        place = (abs(data["mean"]) * 1000).astype(int)
        if callback:
            look_up = lambda at: table[at]  # noqa: E731
            extra = jax.pure_callback(look_up, data["mean"], place, vmap_method="expand_dims")
        else:
            extra = jnp.asarray(table)[place]
        return running_ratio({"y": data["y"] + extra})

    rows = jaxbf.study(analysis, normal_data, replications=300, out=tmp_path).to_pandas()
    jaxbf.study(analysis, normal_data, replications=301, out=tmp_path)
    table[int(rows["mean"].abs().max() * 1000)] = 1
    with pytest.raises(ValueError, match=ANOTHER):
        jaxbf.study(analysis, normal_data, replications=400, out=tmp_path)


def test_only_other_arithmetic_is_computed_again_and_only_once(tmp_path, computed):
    def rearranged(key):
        data = normal_data(key)
        return data | {"y": data["y"] * 3 / 3}

    def new_rows(generate, replications):
        computed.clear()
        jaxbf.study(running_ratio, generate, replications=replications, out=tmp_path)
        return sorted(computed)

    new_rows(normal_data, 40)
    assert new_rows(lambda key: normal_data(key), 42) == [40, 41]
    assert new_rows(rearranged, 44) == list(range(44))
    assert new_rows(rearranged, 45) == [44]
    assert new_rows(normal_data, 45) == [42, 43, 44]


def test_a_part_copied_from_another_study_is_refused(tmp_path):
    def run(name, effect, replications):
        generate = lambda key: normal_data(key, effect=effect)  # noqa: E731
        jaxbf.study(running_ratio, generate, replications=replications, out=tmp_path / name)

    run("ours", 0.0, 16)
    run("theirs", 1.0, 32)
    shutil.copy(max((tmp_path / "theirs").glob("*.parquet")), tmp_path / "ours")
    with pytest.raises(ValueError, match=ANOTHER):
        run("ours", 0.0, 40)


@pytest.mark.slow
def test_another_process_finds_the_same_digest(tmp_path, computed):
    program = f"""
import jaxbf
from tests.studies.cases import *
jaxbf.study([shift, null], normal_data, replications=2, out={str(tmp_path / "models")!r})
jaxbf.study(t_test, normal_data, replications=2, out={str(tmp_path / "function")!r})
"""
    subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[2], check=True)
    jaxbf.study([shift, null], normal_data, replications=2, out=tmp_path / "models")
    jaxbf.study(t_test, normal_data, replications=2, out=tmp_path / "function")
    assert not computed


@pytest.mark.parametrize(
    "name", ["default", "starts", pytest.param("function", marks=pytest.mark.slow)]
)
def test_format_1_resumes_under_other_random_numbers(tmp_path, monkeypatch, computed, name):
    seed = job.as_seed
    monkeypatch.setattr(job, "as_seed", lambda key: seed(key) + np.uint32(1))
    call = FIRST_RELEASE.get(name, {"analysis": [shift, null], "generate": normal_data})
    folder = shutil.copytree(FORMAT_1 / name, tmp_path / name)
    old = jaxbf.Study.open(folder).to_pandas()
    jaxbf.study(**call, replications=50, out=folder)
    computed.clear()
    resumed = jaxbf.study(**call, replications=51, out=folder).to_pandas()
    pd.testing.assert_frame_equal(resumed[: len(old)], old)
    assert computed == [50] and len(pd.read_parquet(folder)) == 51
    assert json.loads((folder / "_study.json").read_text())["format_version"] == 2


@pytest.mark.slow
def test_format_1_refuses_a_change_in_its_last_row_or_a_small_one_in_all(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "copy")
    last = jaxbf.study(**FIRST_RELEASE["function"], replications=48).data(47)

    def generate(key):
        y = rare_effect(0.01)(key)["y"]
        return {"y": y + at_only(y, last)}

    with pytest.raises(ValueError, match=ANOTHER):
        jaxbf.study(t_test, generate, replications=60, out=folder / "function")
    call = FIRST_RELEASE["starts"] | {"analysis": [shift, point("null", 0.001)]}
    with pytest.raises(ValueError, match=ANOTHER):
        jaxbf.study(**call, replications=60, out=folder / "starts")


def test_methods_are_compared_by_their_chosen_fields_in_full():
    @dataclass(frozen=True, eq=False)
    class Auto(jaxbf.Auto):
        max_evaluations: int = 10**9
        patience: float | None = None

    first = "Auto(tolerance=0.01, max_evaluations=100000000, starts=None)"
    for stored in (first, record(jaxbf.Auto())):
        assert is_recorded(stored, Auto())
        for other in (Auto(patience=3), Auto(tolerance=0.02), jaxbf.SMC(), None):
            assert not is_recorded(stored, other)
    grid = "Grid(cells=150, bounds={'a': (0, 1), 'b': (-1.5, 2)}, dtype='float32')"
    assert is_recorded(grid, jaxbf.Grid(bounds={"b": [-1.5, 2], "a": (0.0, 1)}, dtype="float32"))
    assert not is_recorded(grid, jaxbf.Grid(bounds={"a": (0, 1), "b": (-1, 2)}, dtype="float32"))
    assert is_recorded("Laplace()", jaxbf.Laplace())
    starts = np.zeros(5000)
    stored = json.loads(json.dumps(record(jaxbf.Auto(starts={"mu": starts}))))
    assert is_recorded(stored, jaxbf.Auto(starts={"mu": starts.tolist()}))
    starts[2500] = 1e-12
    assert not is_recorded(stored, jaxbf.Auto(starts={"mu": starts}))
