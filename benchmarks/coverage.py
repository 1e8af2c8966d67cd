"""How often the error bars cover the truth: `python -m benchmarks.coverage [NAME ...]`."""

import argparse
import warnings

import jaxbf
from benchmarks.harness.accuracy import from_evidence, pooled_coverage, runs, summarise
from benchmarks.harness.rows import line
from tests.problems import PROBLEMS


def coverage(name, method, keys, most_seconds):
    model, data, truth = PROBLEMS[name]()

    def estimate(key):
        return from_evidence(jaxbf.evidence(model, data, method=method, key=key))

    estimate(0)
    return summarise(list(runs(estimate, truth, 1, keys, most_seconds)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PROBLEMS))
    parser.add_argument(
        "--method", default="Auto", choices=["Auto", "Importance", "MonteCarlo", "SMC"]
    )
    parser.add_argument("--keys", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=60, help="the most to spend on a problem")
    settings = parser.parse_args()
    warnings.simplefilter("ignore", jaxbf.UnreliableWarning)
    method, rows = getattr(jaxbf, settings.method)(), []
    for name in settings.names:
        rows.append(coverage(name, method, settings.keys, settings.seconds))
        print(f"{name:26}{line(rows[-1])}", flush=True)
    print(f"{'all':26}{line(pooled_coverage(rows))}")
