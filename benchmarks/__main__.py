"""Runs the benchmark suite on the device that JAX finds, and writes JSON and PNG files."""

import argparse
import os
import sys
import time
from importlib import import_module
from pathlib import Path

SECTIONS = ["calls", "throughput", "convergence", "scaling"]


def options():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--quick", action="store_true", help="fewer and smaller measurements")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS, help="sections")
    parser.add_argument(
        "--match", nargs="+", default=[""], metavar="TEXT", help="only tasks with this in the name"
    )
    parser.add_argument(
        "--patience",
        type=float,
        metavar="SECONDS",
        help="stop a task that gives no result for this long (default: 180, or 40 with --quick)",
    )
    settings = parser.parse_args()
    settings.patience = settings.patience or (40 if settings.quick else 180)
    return settings


def main():
    settings, start = options(), time.monotonic()
    # A cache on disk would hide the cost of a first call. Tasks inherit the variable.
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    from benchmarks.harness import machine
    from benchmarks.harness.running import print_omissions, run_section

    described, rows = machine.describe(), []
    print(machine.caption(**described))
    settings.out.mkdir(parents=True, exist_ok=True)
    for name in settings.only:
        rows += run_section(name, import_module(f"benchmarks.sections.{name}"), described, settings)
    if not rows:
        sys.exit(f"No task's name contains any of {settings.match}.")
    print_omissions(rows)
    print(f"Wrote {settings.out} in {time.monotonic() - start:.0f} s.")
    sys.exit(any("failed" in row for _, row in rows))


if __name__ == "__main__":
    main()
