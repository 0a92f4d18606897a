"""The simulation's outcome: the error by step, and the final error by start point."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, LogNorm, to_rgb
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

from mmdet_diou.report.figures import plane_grid, png_figure
from mmdet_diou.report.palette import colours_of
from mmdet_diou.simulation.experiment import CASES_PER_POINT, CENTRE, Simulation
from mmdet_diou.simulation.settings import GRADIENTS

# The points are in random order, so the first ones are a fair sample. More would only overlap.
_MAX_DRAWN_POINTS = 20_000
_LOWEST_DRAWN_ERROR = 1e-3
_MOST_LABELS_INSIDE = 5
_MAPS_IN_A_ROW = 4


def draw_error_by_step(simulation: Simulation, path: Path) -> None:
    many = len(simulation.error) > _MOST_LABELS_INSIDE
    with png_figure(path, 8.2 if many else 5.6, 4) as figure:
        axes, looks = figure.subplots(), _looks(simulation)
        for loss, error in simulation.error.items():
            label, colour = looks[loss]
            axes.plot(error, color=colour, label=f"{label}, ends at {error[-1]:,.0f}")
        axes.set(xlabel="Step", ylabel="L1 error, summed over all cases", title=_title(simulation))
        axes.set(xlim=(0, simulation.settings.steps), ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
        # Given by hand, since matplotlib would leave out a label that begins with "_".
        labels = [str(line.get_label()) for line in axes.lines]
        beside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if many else {}
        axes.legend(axes.lines, labels, **beside)


def draw_final_error(simulation: Simulation, path: Path) -> None:
    """One map for each loss, all on one logarithmic scale."""
    points = simulation.start_points[:_MAX_DRAWN_POINTS]
    errors = np.maximum(list(simulation.final_error.values()), _LOWEST_DRAWN_ERROR)
    lowest = np.floor(np.log10(errors.min()))
    scale = LogNorm(10**lowest, max(errors.max(), 10 ** (lowest + 1)))
    reach = 1.08 * (simulation.settings.radius or 1)
    dot_area = min(100, 150_000 / len(points))
    columns, rows = min(len(errors), _MAPS_IN_A_ROW), math.ceil(len(errors) / _MAPS_IN_A_ROW)
    width = max(9.5, 2.75 * columns)  # The title needs that much.
    height = 0.3 + rows * (width / max(2, columns) + 1.3)
    with png_figure(path, width, height) as figure:
        figure.suptitle(
            f"{_title(simulation)}: final L1 error of the {CASES_PER_POINT} cases that start at "
            "each point"
        )
        panels = plane_grid(figure, rows, columns, CENTRE[0] - reach, CENTRE[0] + reach).flatten()
        for unused in panels[len(errors) :]:
            unused.set_visible(False)
        looks = _looks(simulation).values()
        for axes, (label, ink), error in zip(panels, looks, errors, strict=False):
            colour = np.array(to_rgb(ink))
            shades = LinearSegmentedColormap.from_list(
                "error", [0.93 + 0.07 * colour, colour, colour / 3]
            )
            dots = axes.scatter(
                *points.T,
                dot_area,
                error[: len(points)],
                cmap=shades,
                norm=scale,
                lw=0,
                antialiased=False,
            )
            axes.set_title(f"{label}: {_short(error.min())} to {_short(error.max())}")
            bar = figure.colorbar(dots, location="bottom", format="{x:g}", shrink=0.85)
            bar.ax.xaxis.set_minor_formatter(NullFormatter())


def _looks(simulation: Simulation) -> dict[str, tuple[str, str]]:
    """The label and the colour of each loss."""
    formulas = [loss.formula for loss in simulation.losses.values()]
    colours = colours_of(formulas)
    return {each.name: (each.label, colours[each.name]) for each in formulas}


def _title(simulation: Simulation) -> str:
    return f"{simulation.cases:,} regressions with {GRADIENTS[simulation.settings.gradient]}"


def _short(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"
