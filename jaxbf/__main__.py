"""`python -m jaxbf` runs the two case studies and saves their figures."""

import argparse
from pathlib import Path

from jaxbf.examples import challenger, forgetting
from jaxbf.results.extras import require


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m jaxbf", description=__doc__)
    parser.add_argument("--out", type=Path, default="figures", help="the folder for the figures")
    folder = parser.parse_args(arguments).out
    if folder.is_file():
        parser.error(f"--out must be a folder, but {folder} is a file")
    cases = {"forgetting": forgetting, "challenger": challenger}
    for case in cases.values():
        case.report()
        print("\n")
    try:
        figures = require("matplotlib.figure", "plot")
    except ImportError as error:
        print(f"No figures were drawn. {error}")
        return
    folder.mkdir(parents=True, exist_ok=True)
    for name, case in cases.items():
        figure = figures.Figure(figsize=(11, 4.2), layout="constrained")
        case.draw(*figure.subplots(1, 2))
        figure.savefig(folder / f"{name}.png", dpi=110)
        print(f"Saved {folder / name}.png")


if __name__ == "__main__":
    main()
