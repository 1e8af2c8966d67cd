"""Collects each benchmark's comparison with its baselines, and prints them at the end."""

import math
from collections import defaultdict

import pytest

from benchmarks.harness.timing import best_seconds

__all__ = ["best_seconds"]

_speedups = defaultdict(list)


@pytest.fixture
def report(benchmark):
    """report(group, label, ours, rivals): seconds for jaxbf, and a dict of them for the rivals."""

    def add(group, label, ours, rivals):
        benchmark.extra_info.update(jaxbf=ours, **rivals)
        print(f"\n{group}, {label}: jaxbf {ours:.3g}, {rivals}")
        _speedups[group].append((label, ours, rivals))

    return add


def pytest_terminal_summary(terminalreporter):
    for group, rows in _speedups.items():
        terminalreporter.section(group)
        ratios = [min(rivals.values()) / ours for _, ours, rivals in rows]
        for (label, ours, rivals), ratio in zip(rows, ratios, strict=True):
            others = "  ".join(f"{name} {seconds:.3g}" for name, seconds in rivals.items())
            terminalreporter.line(f"{label:40} {ratio:7.1f}x  jaxbf {ours:.3g}  {others}")
        mean = math.exp(sum(map(math.log, ratios)) / len(ratios))
        terminalreporter.line(f"geometric mean {mean:.1f}x, least {min(ratios):.1f}x")
