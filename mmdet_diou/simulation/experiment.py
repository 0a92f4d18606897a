"""Algorithm 1 of the DIoU paper: anchors all around a target are moved onto it by each loss."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numba
import numpy as np

from mmdet_diou.errors import UserError, suggest
from mmdet_diou.geometry import KINDS
from mmdet_diou.simulation.descent import Floats, descend
from mmdet_diou.simulation.settings import Settings

CENTRE = (10.0, 10.0)
ASPECT_RATIOS = np.array([1 / 4, 1 / 3, 1 / 2, 1, 2, 3, 4])
ANCHOR_AREAS = np.array([0.5, 0.67, 0.75, 1, 1.33, 1.5, 2])

# Widths and heights: (7, 2) of the targets, whose area is 1, and (49, 2) of the anchors.
TARGET_SIZES = np.sqrt(np.column_stack([ASPECT_RATIOS, 1 / ASPECT_RATIOS]))
ANCHOR_SIZES = (np.sqrt(ANCHOR_AREAS)[:, None, None] * TARGET_SIZES).reshape(-1, 2)
CASES_PER_POINT = len(TARGET_SIZES) * len(ANCHOR_SIZES)

# One task's boxes stay in the processor's cache through all their steps.
_POINTS_PER_TASK = 64


@dataclass(frozen=True)
class Simulation:
    """The outcome. An error is the L1 distance from the target in ``cx, cy, w, h``."""

    settings: Settings
    start_points: Floats  # (points, 2)
    error: dict[str, Floats]  # by loss: (steps + 1,) summed over all cases, from the start on
    final_error: dict[str, Floats]  # by loss: (points,) summed over each start point's cases

    @property
    def cases(self) -> int:
        return len(self.start_points) * CASES_PER_POINT


def start_points(settings: Settings) -> Floats:
    """(points, 2), uniform in the disc. More points with the same seed only add to the fewer."""
    share_of_area, turn = np.random.default_rng(settings.seed).random((settings.points, 2)).T
    distance, angle = settings.radius * np.sqrt(share_of_area), 2 * np.pi * turn
    return CENTRE + distance[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])


def learning_rates(steps: int) -> Floats:
    """η of each step: 0.1 for 80% of the run, 0.01 up to 90%, then 0.001."""
    tenths_done = 10 * np.arange(steps) // steps
    return np.select([tenths_done < 8, tenths_done < 9], [0.1, 0.01], 0.001)


def simulate(
    gradient: str = Settings.gradient,
    *,
    radius: float = Settings.radius,
    points: int = Settings.points,
    steps: int = Settings.steps,
    seed: int = Settings.seed,
    threads: int | None = None,
    on_progress: Callable[[int, int], object] = lambda done, total: None,
) -> Simulation:
    """Run the experiment for IoU, GIoU, DIoU and CIoU. The defaults are the paper's sizes.

    Args:
        gradient: ``"true"`` descends the gradient that training uses. ``"paper"`` descends the
            authors' departure from it, which gives their published figure.
        radius: of the disc of start points around the targets' centre.
        points: start points. Each has 49 anchors for each of 7 targets.
        steps: of gradient descent.
        seed: of the start points.
        threads: one for each core by default. The result does not depend on it.
        on_progress: called with the number of start points done, and their total.
    """
    settings = Settings(gradient, radius, points, steps, seed)
    starts = start_points(settings)
    # A first step of size zero measures the error at the start.
    rates = np.concatenate([[0], learning_rates(steps)])

    def run(task: Floats) -> tuple[Floats, Floats]:
        return _descend_from(task, settings.as_paper, rates)

    tasks = np.split(starts, range(_POINTS_PER_TASK, points, _POINTS_PER_TASK))
    error, final_error = np.zeros((len(KINDS), steps + 1)), []
    with ThreadPoolExecutor(threads or numba.config.NUMBA_NUM_THREADS) as pool:  # type: ignore[attr-defined]
        for sums, finals in pool.map(run, tasks):
            error += sums
            final_error.append(finals)
            on_progress(min(len(final_error) * _POINTS_PER_TASK, points), points)
    return Simulation(
        settings,
        starts,
        error=dict(zip(KINDS, error, strict=True)),
        final_error=dict(zip(KINDS, np.hstack(final_error), strict=True)),
    )


def _descend_from(starts: Floats, as_paper: bool, rates: Floats) -> tuple[Floats, Floats]:
    """For each loss, the error sum by step and the final error by start point."""
    anchors = np.vstack(
        [starts.T.repeat(len(ANCHOR_SIZES), axis=1), np.tile(ANCHOR_SIZES.T, len(starts))]
    )
    by_step, by_point = np.zeros((len(KINDS), len(rates))), np.zeros((len(KINDS), len(starts)))
    for row, kind in enumerate(KINDS.values()):
        for size in TARGET_SIZES.tolist():
            sums, finals = descend(kind, as_paper, anchors.copy("C"), (*CENTRE, *size), rates)
            by_step[row] += sums
            by_point[row] += finals.reshape(len(starts), -1).sum(axis=1)
    return by_step, by_point


def trajectory(
    loss: str,
    start: Sequence[float],
    target: Sequence[float],
    gradient: str = Settings.gradient,
    steps: int = Settings.steps,
) -> Floats:
    """One case of the experiment: the box at the start and after each step, (steps + 1, 4).

    All boxes are ``cx, cy, w, h``.
    """
    if loss not in KINDS:
        raise UserError(f"Unknown loss {loss!r}. {suggest(loss, KINDS)}")
    as_paper = Settings(gradient, steps=steps).as_paper
    box, goal = _checked_box("start", start).reshape(4, 1), tuple(_checked_box("target", target))
    path = [box.copy()]
    for rate in learning_rates(steps)[:, None]:
        descend(KINDS[loss], as_paper, box, goal, rate)
        path.append(box.copy())
    return np.hstack(path).T


def _checked_box(name: str, given: Sequence[float]) -> Floats:
    box = np.array(given, np.float64)
    if box.shape != (4,) or not np.isfinite(box).all() or (box[2:] <= 0).any():
        raise UserError(f"{name} must be cx, cy, w, h with w and h above 0, not {given!r}.")
    return box
