"""How often the error bars cover the truth: `python -m benchmarks.coverage [NAME ...]`."""

import argparse
import time
import warnings

import numpy as np

import jaxbf
from tests.problems import PROBLEMS


def coverage(name, method, keys, most_seconds):
    """One line of the table, and the counts of covered and of reliable runs."""
    model, data, truth = PROBLEMS[name]()
    results, seconds = [], []
    while len(results) < keys and sum(seconds[1:]) < most_seconds:
        start = time.perf_counter()
        results.append(jaxbf.evidence(model, data, method=method, key=len(results)))
        seconds.append(time.perf_counter() - start)
    errors, reported = (
        np.array(
            [(each.log_evidence - truth, each.standard_error) for each in results if each.reliable]
        )
        .reshape(-1, 2)
        .T
    )
    covered, line = (
        int(np.sum(abs(errors) <= 2 * reported + 1e-6)),
        f"{name:26}{len(results):5}{len(errors):9}",
    )
    if len(errors):
        rmse = np.sqrt(np.mean(errors**2))
        line += f"{covered / len(errors):9.1%}{rmse:9.1e}{np.median(reported) / rmse:7.1f}"
        line += f"{np.max(abs(errors) / (reported + 1e-6)):8.1f}{np.median(seconds):9.3f}"
    return line, covered, len(errors)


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
    print(f"{'problem':26} runs reliable  covered     RMSE  ratio worst z  seconds")
    totals = np.zeros(2, int)
    for name in settings.names:
        line, *counts = coverage(
            name, getattr(jaxbf, settings.method)(), settings.keys, settings.seconds
        )
        totals += counts
        print(line, flush=True)
    print(f"{totals[0]} of {totals[1]} reliable runs lie within two reported errors")
