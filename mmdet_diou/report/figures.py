"""The look of the project's matplotlib figures, and the pieces that several of them draw."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from mmdet_diou.files import atomic_writer

STYLE: dict[Any, Any] = {
    # A class's or a loss's name may hold dollar signs.
    "text.parse_math": False,
    "svg.hashsalt": "mmdet-diou",
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#E8E8E8",
    "lines.markersize": 4,
    "legend.frameon": False,
    "legend.fontsize": 9,
}


@contextmanager
def styled_figure(width: float, height: float, dpi: int = 100) -> Iterator[Figure]:
    """A figure, sized in inches, that needs no display and leaves pyplot's state alone."""
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(width, height), dpi=dpi, layout="compressed")
        FigureCanvasAgg(figure)
        yield figure


@contextmanager
def png_figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    """A :func:`styled_figure` that is saved when the block ends."""
    with styled_figure(width, height) as figure:
        yield figure
        with atomic_writer(path) as stream:
            figure.savefig(stream, format="png", metadata={"Software": None})


def add_box(axes: Axes, corners: Iterable[float], colour: str, **style: Any) -> Rectangle:
    """Draws ``x1, y1, x2, y2`` as an outline with a light fill."""
    x1, y1, x2, y2 = corners
    style = {"edgecolor": colour, "facecolor": to_rgba(colour, 0.15), "linewidth": 1.6, **style}
    box = Rectangle((x1, y1), x2 - x1, y2 - y1, **style)
    axes.add_artist(box)
    return box


def add_target(axes: Axes, corners: Iterable[float]) -> Rectangle:
    style = {"facecolor": "none", "linestyle": "--", "linewidth": 1.2, "zorder": 2}
    return add_box(axes, corners, "black", label="target", **style)


def plane_grid(figure: Figure, rows: int, columns: int, low: float, high: float) -> Any:
    """(rows, columns) of axes that all show the same square of the x, y plane."""
    grid = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False)
    grid[0, 0].set(xlim=(low, high), ylim=(low, high))
    for axes in grid.flat:
        axes.set(xlabel="x", ylabel="y", aspect="equal")
        axes.locator_params(nbins=4, steps=[1, 2, 5, 10])
        axes.label_outer()
    return grid
