"""One answer in a fresh process: `python -m benchmarks.first_answer jaxbf|pipeline PROBLEM`."""

import sys

from benchmarks.cases import accuracy

if __name__ == "__main__":
    tool, name = sys.argv[1:]
    if tool == "jaxbf":
        import jaxbf

        prior, log_likelihood, data = accuracy.REGULAR[name]()
        print(jaxbf.evidence(jaxbf.Model(prior, log_likelihood=log_likelihood), data).log_evidence)
    else:
        from benchmarks.peers.samplers import nuts_and_bridge

        print(nuts_and_bridge(accuracy.for_peers(name), 2000)(0).value)
