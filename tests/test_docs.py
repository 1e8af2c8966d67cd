"""Every Python example in the README and the manual runs, page by page."""

import re
from pathlib import Path

import pytest
from matplotlib import pyplot

import jaxbf

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
STATED_FACTOR = re.compile(r"`(default\..*)` \| ([\d.]+) \|$", re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))],
    ids=lambda p: p.name,
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for example in EXAMPLE.findall(page.read_text("utf-8")):
        exec(compile(example, page.name, "exec"), namespace)
    pyplot.close("all")
    for call, value in STATED_FACTOR.findall(page.read_text("utf-8")):
        assert eval(call, namespace).bf == pytest.approx(float(value), rel=5e-5), call


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_overview_has_every_public_name():
    code = " ".join(re.findall("`[^`]+`", (ROOT / "docs/api.md").read_text("utf-8")))
    assert {*jaxbf.__all__, *jaxbf.plot.__all__} - set(re.findall(r"\w+", code)) == set()
