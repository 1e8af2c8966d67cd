"""What the figures share."""

import math

from benchmarks.harness.rows import having

MARKERS = "osD^v<>PX*ph"


def panels(count, columns, size=(5.2, 3.9)):
    """A figure, and that many axes on it."""
    from matplotlib.figure import Figure

    columns = min(count, columns)
    lines = math.ceil(count / columns)
    figure = Figure((size[0] * columns, size[1] * lines), layout="constrained")
    return figure, [figure.add_subplot(lines, columns, index + 1) for index in range(count)]


def style(index, ours=True):
    """Told apart in greyscale: a marker each, solid and filled for jaxbf, dashed for the rest."""
    marks = {"marker": MARKERS[index % len(MARKERS)], "color": f"C{index % 10}", "markersize": 5}
    return marks if ours else marks | {"linestyle": "--", "markerfacecolor": "white"}


def curve(ax, rows, x, y, **looks):
    """One field against another, on logarithmic axes."""
    if points := sorted((row[x], row[y]) for row in having(rows, x, y)):
        ax.loglog(*zip(*points, strict=True), **looks)
        ax.grid(True, alpha=0.3)
