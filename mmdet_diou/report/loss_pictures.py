"""Pictures of what each overlap tells apart. Every figure in them is computed by the formulas."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mmdet_diou import formulas, geometry
from mmdet_diou.formulas import emit, programs
from mmdet_diou.jit import generated
from mmdet_diou.report.figures import add_box, add_target, plane_grid, png_figure
from mmdet_diou.report.palette import LOSS_COLOURS, LOSS_NAMES

Corners = tuple[float, float, float, float]

# Each edge of each box is 2 from the target's, so they are level in every norm.
SAME_DISTANCE_TARGET = (2, 2, 8, 8)
SAME_DISTANCE_BOXES = {
    "Larger": (0, 0, 10, 10),
    "Shifted": (4, 4, 10, 10),
    "Narrow and tall": (4, 0, 6, 10),
    "Smaller": (4, 4, 6, 6),
}

INSIDE_TARGET = (1, 1, 9, 9)
INSIDE_BOXES = {
    "In a corner": (1, 1, 5, 5),
    "Off centre": (2, 2, 6, 6),
    "Centred, wrong shape": (1, 4, 9, 6),
    "Centred": (3, 3, 7, 7),
}

NMS_THRESHOLD = 0.45
_SHIFTS = np.linspace(0, 0.6, 601)

_BOX_COLOUR = "#56B4E9"
_RANDOM_PAIRS = 5000
_IN_NUMPY = {
    "constant": "{0!r}",
    "option": "options[{0}]",
    **{name: f"np.{name}({{0}}, {{1}})" for name in ("minimum", "maximum")},
    "pow": "np.power({0}, {1})",
    "atan2": "np.arctan2({0}, {1})",
    "where": "np.where({0}, {1}, {2})",
    "divisor": "np.where({0} == 0, np.inf, {0})",
}


def _overlap(kind: str, a: geometry.Box, b: geometry.Box, beta: float = 1.0) -> Any:
    """By one of the paper's four formulas, on numpy's arrays, which need no torch."""
    formula = formulas.lookup(kind)
    source = emit.function(programs.overlap(formula, beta=True), _IN_NUMPY)
    pair = generated.load(f"import numpy as np\n{source}").pair
    return pair(a, b, None, (*formula.defaults.values, beta))[0]


def draw_same_distance(path: Path) -> None:
    offsets = np.subtract(SAME_DISTANCE_BOXES["Shifted"], SAME_DISTANCE_TARGET)
    l1, l2 = (np.linalg.norm(offsets, order) for order in (1, 2))
    title = f"All at L1 distance {l1:g} and L2 distance {l2:g} from the target (dashed)"
    _draw_cases(path, title, SAME_DISTANCE_TARGET, SAME_DISTANCE_BOXES, ["iou", "giou"])


def draw_inside_target(path: Path) -> None:
    title = "Inside the target (dashed), GIoU equals IoU. DIoU sees position, and CIoU shape too"
    _draw_cases(path, title, INSIDE_TARGET, INSIDE_BOXES, formulas.PAPERS)


def draw_giou_against_iou(path: Path, seed: int = 0) -> None:
    corners = np.random.default_rng(seed).random((2, 4, _RANDOM_PAIRS))
    a, b = (geometry.ordered(np, tuple(boxes)) for boxes in corners)
    iou, giou = _overlap("iou", a, b), _overlap("giou", a, b)
    with png_figure(path, 5.6, 4) as figure:
        axes = figure.subplots()
        axes.plot([0, 1], [0, 1], "--", color=LOSS_COLOURS["iou"], label="GIoU = IoU")
        axes.scatter(iou, giou, 4, LOSS_COLOURS["giou"], alpha=0.4, linewidths=0)
        axes.annotate(
            "Boxes that do not meet: IoU is 0 for all,\nand GIoU falls as they part",
            xy=(0.005, -0.75),
            xytext=(0.2, -0.75),
            va="center",
            arrowprops={"arrowstyle": "->"},
        )
        axes.set(xlabel="IoU", ylabel="GIoU", xlim=(-0.03, 1), ylim=(-1, 1))
        axes.set_title(f"{_RANDOM_PAIRS:,} pairs of random boxes in a square")
        axes.legend(loc="upper left")


def draw_nms_beta(path: Path) -> None:
    """How far apart two equal squares must be before each NMS keeps both."""
    with png_figure(path, 5.6, 4) as figure:
        axes = figure.subplots()
        axes.axhline(NMS_THRESHOLD, color="black", linewidth=1)
        axes.text(0.005, NMS_THRESHOLD + 0.01, f"threshold {NMS_THRESHOLD}")
        for beta, dashes in ((None, "-"), (1, "-"), (0.6, "--")):
            overlap, first_kept = shifted_square_overlap(beta)
            name = "Plain NMS" if beta is None else f"DIoU-NMS, β = {beta}"
            colour = LOSS_COLOURS["iou" if beta is None else "diou"]
            label = f"{name}: both kept from {first_kept:.2f}"
            axes.plot(_SHIFTS, overlap, dashes, color=colour, label=label)
            axes.plot(first_kept, NMS_THRESHOLD, "o", color=colour)
        axes.set(xlim=_SHIFTS[[0, -1]], ylim=(0, 1), ylabel="Overlap: IoU, or IoU − R^β")
        axes.set(xlabel="Sideways shift, in widths", title="Two equal squares, drawn apart")
        axes.legend(loc="lower left")


def shifted_square_overlap(beta: float | None) -> tuple[np.ndarray, float]:
    """What NMS sees at each shift, and the least at which it keeps both. None is plain NMS."""
    square, shifted = (0, 0, 1, 1), (_SHIFTS, 0, _SHIFTS + 1, 1)
    overlap = _overlap("iou" if beta is None else "diou", square, shifted, beta or 1.0)
    return overlap, _SHIFTS[overlap <= NMS_THRESHOLD][0]


def _draw_cases(
    path: Path, title: str, target: Corners, boxes: Mapping[str, Corners], kinds: Sequence[str]
) -> None:
    """A panel for each box, with its overlaps below."""
    with png_figure(path, 9.6, 3.3 + 0.2 * len(kinds)) as figure:
        figure.suptitle(title)
        (panels,) = plane_grid(figure, 1, len(boxes), -0.5, 10.5)
        for axes, (name, box) in zip(panels, boxes.items(), strict=True):
            axes.set_title(name)
            add_box(axes, box, _BOX_COLOUR)
            add_target(axes, target)
            for line, kind in enumerate(kinds):
                value = _overlap(kind, box, target)
                axes.annotate(
                    f"{LOSS_NAMES[kind]} {value:.3f}",
                    xy=(0.75, 0),
                    xycoords="axes fraction",
                    xytext=(0, -46 - 14 * line),
                    textcoords="offset points",
                    ha="right",
                    color=LOSS_COLOURS[kind],
                    fontweight="bold",
                )
