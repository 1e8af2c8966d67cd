"""One answer in a fresh process: `python -m benchmarks.first_answer jaxbf|pipeline PROBLEM`."""

import sys

from benchmarks import accuracy_cases

if __name__ == "__main__":
    tool, name = sys.argv[1:]
    if tool == "jaxbf":
        import jaxbf

        prior, log_likelihood, data = accuracy_cases.REGULAR[name]()
        print(jaxbf.evidence(jaxbf.Model(prior, log_likelihood=log_likelihood), data).log_evidence)
    else:
        from benchmarks.accuracy_peers import nuts_and_bridge

        print(nuts_and_bridge(accuracy_cases.for_peers(name), 2000)(0))
