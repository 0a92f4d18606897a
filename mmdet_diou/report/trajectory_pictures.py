"""One box on its way to the target, under each of a few losses, as a strip and as an animation."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from PIL import Image, ImageColor

from mmdet_diou.files import atomic_writer
from mmdet_diou.formulas import PAPERS, Bound
from mmdet_diou.report.figures import add_box, add_target, plane_grid, png_figure, styled_figure
from mmdet_diou.report.palette import colours_of
from mmdet_diou.simulation.descent import Floats, corners
from mmdet_diou.simulation.experiment import CENTRE, chosen_losses, trajectory
from mmdet_diou.simulation.settings import GRADIENTS, Settings

# Of the paper's four, those that it draws. Of any other choice, the last few.
_IN_THE_PAPER = ("giou", "diou")
_MOST_LOSSES = 4
_DIRECTIONS = {"Diagonal": (0.5**0.5, 0.5**0.5), "Horizontal": (1, 0), "Vertical": (0, 1)}
_TARGET = (*CENTRE, 1.0, 1.0)

_STRIP_MOMENTS = np.array([0, 0.1, 0.2, 0.3, 0.5, 1])  # as shares of the run
_FRAMES = 67
_FRAME_MS, _PAUSE_MS = 80, 1200


class Trajectories:
    """A unit square that starts on the rim of the experiment's disc, towards a unit square."""

    def __init__(self, settings: Settings, losses: Mapping[str, Bound] | None = None) -> None:
        losses = losses or chosen_losses(PAPERS, settings)
        drawn = _IN_THE_PAPER if tuple(losses) == PAPERS else list(losses)[-_MOST_LOSSES:]
        self._labels = {name: losses[name].formula.label for name in drawn}
        self._colours = colours_of(loss.formula for loss in losses.values())
        self._steps = settings.steps
        self._title = f"Descent with {GRADIENTS[settings.gradient]}"
        # (steps + 1, 4) of x1, y1, x2, y2
        self._paths: dict[tuple[str, str], Floats] = {}
        for name, direction in _DIRECTIONS.items():
            start = (*(np.array(CENTRE) - settings.radius * np.array(direction)), 1.0, 1.0)
            for loss in drawn:
                path = trajectory(losses[loss], start, _TARGET, settings.gradient, settings.steps)
                self._paths[loss, name] = np.column_stack(corners(tuple(path.T)))
        everything = np.vstack([*self._paths.values(), corners(_TARGET)])
        margin = 0.05 * np.ptp(everything)
        self._limits = everything.min() - margin, everything.max() + margin

    def draw_strip(self, path: Path) -> None:
        steps = np.unique(np.round(_STRIP_MOMENTS * self._steps).astype(int))
        with png_figure(path, max(1 + 1.6 * len(steps), 7), 5.7) as figure:
            grid = plane_grid(figure, len(_DIRECTIONS), len(steps), *self._limits)
            for row, name in zip(grid, _DIRECTIONS, strict=True):
                row[0].set_ylabel(f"{name} start\ny")
                for axes, step in zip(row, steps, strict=True):
                    add_target(axes, corners(_TARGET))
                    for loss in self._labels:
                        self._add_moving_box(axes, loss, name, step)
            for axes, step in zip(grid[0], steps, strict=True):
                axes.set_title(f"Step {step}")
            figure.suptitle(self._title, x=0.01, ha="left")
            figure.legend(handles=grid[0, 0].patches[:], loc="upper right", ncols=1 + _MOST_LOSSES)

    def draw_animation(self, path: Path) -> None:
        steps = np.unique(np.linspace(0, self._steps, _FRAMES).round().astype(int))
        with styled_figure(7.2, 0.8 + 2.2 * len(self._labels)) as figure:
            grid = plane_grid(figure, len(self._labels), len(_DIRECTIONS), *self._limits)
            boxes = {}
            for row, loss in zip(grid, self._labels, strict=True):
                row[0].set_ylabel(f"{self._labels[loss]} loss\ny")
                for axes, name in zip(row, _DIRECTIONS, strict=True):
                    add_target(axes, corners(_TARGET))
                    boxes[loss, name] = self._add_moving_box(axes, loss, name, 0, animated=True)
            for axes, name in zip(grid[0], _DIRECTIONS, strict=True):
                axes.set_title(f"{name} start")
            title = figure.suptitle(self._title, x=0.01, ha="left", animated=True)

            # The axes are drawn once. A frame is a copy of them, with the boxes and the title.
            canvas: Any = figure.canvas
            canvas.draw()
            background, frames = canvas.copy_from_bbox(figure.bbox), []
            for step in steps:
                canvas.restore_region(background)
                title.set_text(f"{self._title}, step {step}")
                figure.draw_artist(title)
                for key, box in boxes.items():
                    x1, y1, x2, y2 = self._paths[key][step]
                    box.set_bounds(x1, y1, x2 - x1, y2 - y1)
                    figure.draw_artist(box)
                frames.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
        _save_gif(frames, (self._colours[loss] for loss in self._labels), path)

    def _add_moving_box(self, axes: Axes, loss: str, name: str, step: int, **style: Any) -> Any:
        box = self._paths[loss, name][step]
        return add_box(axes, box, self._colours[loss], label=self._labels[loss], **style)


def _save_gif(frames: list[Image.Image], colours: Iterable[str], path: Path) -> None:
    # Tints of the inks in use. A palette found by clustering would merge the pale fills.
    inks = np.array([ImageColor.getrgb(ink) for ink in ("black", *colours)])
    tints = np.linspace((255, 255, 255), inks, 21).round().astype(np.uint8)
    palette = Image.new("P", (1, 1))
    palette.putpalette(tints.tobytes())
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    durations = [_PAUSE_MS // 2, *[_FRAME_MS] * (len(rest) - 1), _PAUSE_MS]
    with atomic_writer(path) as stream:
        first.save(stream, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)
