"""The simulation's outcome: the error by step, and the final error by start point."""

from pathlib import Path

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, LogNorm, to_rgb
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

from mmdet_diou.report.figures import plane_grid, png_figure
from mmdet_diou.report.palette import LOSS_COLOURS, LOSS_NAMES
from mmdet_diou.simulation.experiment import CASES_PER_POINT, CENTRE, Simulation
from mmdet_diou.simulation.settings import GRADIENTS

# The points are in random order, so the first ones are a fair sample. More would only overlap.
_MAX_DRAWN_POINTS = 20_000
_LOWEST_DRAWN_ERROR = 1e-3


def draw_error_by_step(simulation: Simulation, path: Path) -> None:
    with png_figure(path, 5.6, 4) as figure:
        axes = figure.subplots()
        for loss, error in simulation.error.items():
            label = f"{LOSS_NAMES[loss]}, ends at {error[-1]:,.0f}"
            axes.plot(error, color=LOSS_COLOURS[loss], label=label)
        axes.set(xlabel="Step", ylabel="L1 error, summed over all cases", title=_title(simulation))
        axes.set(xlim=(0, simulation.settings.steps), ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
        axes.legend()


def draw_final_error(simulation: Simulation, path: Path) -> None:
    """One map for each loss, all on one logarithmic scale."""
    points = simulation.start_points[:_MAX_DRAWN_POINTS]
    errors = np.maximum(list(simulation.final_error.values()), _LOWEST_DRAWN_ERROR)
    lowest = np.floor(np.log10(errors.min()))
    scale = LogNorm(10**lowest, max(errors.max(), 10 ** (lowest + 1)))
    reach = 1.08 * (simulation.settings.radius or 1)
    dot_area = min(100, 150_000 / len(points))
    with png_figure(path, 11, 4.2) as figure:
        figure.suptitle(
            f"{_title(simulation)}: final L1 error of the {CASES_PER_POINT} cases that start at "
            "each point"
        )
        (panels,) = plane_grid(figure, 1, len(errors), CENTRE[0] - reach, CENTRE[0] + reach)
        for axes, loss, error in zip(panels, simulation.final_error, errors, strict=True):
            colour = np.array(to_rgb(LOSS_COLOURS[loss]))
            shades = LinearSegmentedColormap.from_list(
                loss, [0.93 + 0.07 * colour, colour, colour / 3]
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
            axes.set_title(f"{LOSS_NAMES[loss]}: {_short(error.min())} to {_short(error.max())}")
            bar = figure.colorbar(dots, location="bottom", format="{x:g}", shrink=0.85)
            bar.ax.xaxis.set_minor_formatter(NullFormatter())


def _title(simulation: Simulation) -> str:
    return f"{simulation.cases:,} regressions with {GRADIENTS[simulation.settings.gradient]}"


def _short(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"
