"""Algorithm 1 of the DIoU paper: anchors all around a target are moved onto it by each loss."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numba
import numpy as np

from mmdet_diou import formulas
from mmdet_diou.errors import UserError
from mmdet_diou.formulas import PAPERS, Bound, Kind
from mmdet_diou.simulation.descent import Descent, Floats
from mmdet_diou.simulation.settings import Settings

CENTRE = (10.0, 10.0)
ASPECT_RATIOS = np.array([1 / 4, 1 / 3, 1 / 2, 1, 2, 3, 4])
ANCHOR_AREAS = np.array([0.5, 0.67, 0.75, 1, 1.33, 1.5, 2])

# Widths and heights: (7, 2) of the targets, whose area is 1, and (49, 2) of the anchors.
TARGET_SIZES = np.sqrt(np.column_stack([ASPECT_RATIOS, 1 / ASPECT_RATIOS]))
ANCHOR_SIZES = (np.sqrt(ANCHOR_AREAS)[:, None, None] * TARGET_SIZES).reshape(-1, 2)
CASES_PER_POINT = len(TARGET_SIZES) * len(ANCHOR_SIZES)

# What options that a run would measure on its data are here: the targets' size, and the plane's.
_MEASURES = {"object_size": 1.0, "input_size": (2 * CENTRE[0], 2 * CENTRE[1])}

# One task's boxes stay in the processor's cache through all their steps.
_POINTS_PER_TASK = 64


@dataclass(frozen=True)
class Simulation:
    """The outcome. An error is the L1 distance from the target in ``cx, cy, w, h``."""

    settings: Settings
    start_points: Floats  # (points, 2)
    error: dict[str, Floats]  # by loss: (steps + 1,) summed over all cases, from the start on
    final_error: dict[str, Floats]  # by loss: (points,) summed over each start point's cases
    losses: dict[str, Bound]  # by name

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


def chosen_losses(kinds: Sequence[Kind | Bound], settings: Settings) -> dict[str, Bound]:
    """By name. ``kinds`` may also be names with commas between them, as on the command line."""
    losses: dict[str, Bound] = {}
    if isinstance(kinds, str):
        kinds = [name.strip() for name in kinds.split(",") if name.strip()]
    for kind in kinds:
        if isinstance(kind, str) and kind.casefold() in formulas.DELTA_LOSSES:
            raise UserError(f"The simulation takes losses on boxes, and {kind} is one on deltas.")
        if not isinstance(kind, Bound):
            formula = formulas.lookup(kind)
            kind = formula.bind(**{key: _MEASURES[what] for key, what in formula.measures.items()})
        name = kind.formula.name
        if name in losses:
            raise UserError(f"The loss {name} is named twice.")
        if settings.as_paper and not (name in PAPERS and kind.formula.is_shipped):
            raise UserError(
                f"The authors' gradients exist for {', '.join(PAPERS)} alone. For {name}, use the "
                "true gradients."
            )
        losses[name] = kind
    if not losses:
        raise UserError("The simulation needs at least one loss, such as `--losses ciou,siou`.")
    return losses


def simulate(
    gradient: str = Settings.gradient,
    *,
    losses: Sequence[Kind | Bound] = PAPERS,
    radius: float = Settings.radius,
    points: int = Settings.points,
    steps: int = Settings.steps,
    seed: int = Settings.seed,
    threads: int | None = None,
    on_progress: Callable[[int, int], object] = lambda done, total: None,
) -> Simulation:
    """Run the experiment. The defaults are the paper's losses and sizes.

    Args:
        gradient: ``"true"`` descends the gradient that training uses. ``"paper"`` descends the
            authors' departure from it, which gives their published figure.
        losses: formulas, by name or as ``edge.bind(gamma=2)`` to set options.
        radius: of the disc of start points around the targets' centre.
        points: start points. Each has 49 anchors for each of 7 targets.
        steps: of gradient descent.
        seed: of the start points.
        threads: one for each core by default. The result does not depend on it.
        on_progress: called with the number of start points done, and their total.
    """
    settings = Settings(gradient, radius, points, steps, seed)
    chosen, starts = chosen_losses(losses, settings), start_points(settings)
    descents = [Descent(loss, settings.as_paper) for loss in chosen.values()]
    # A first step of size zero measures the error at the start.
    rates = np.concatenate([[0], learning_rates(steps)])

    def run(task: Floats) -> tuple[Floats, Floats]:
        return _descend_from(task, descents, rates)

    tasks = np.split(starts, range(_POINTS_PER_TASK, points, _POINTS_PER_TASK))
    error, final_error = np.zeros((len(chosen), steps + 1)), []
    with ThreadPoolExecutor(threads or numba.config.NUMBA_NUM_THREADS) as pool:  # type: ignore[attr-defined]
        for sums, finals in pool.map(run, tasks):
            error += sums
            final_error.append(finals)
            on_progress(min(len(final_error) * _POINTS_PER_TASK, points), points)
    for name, sums in zip(chosen, error, strict=True):
        if not np.isfinite(sums).all():
            raise UserError(
                f"The gradient of {name} is not finite for some boxes, at step "
                f"{max(1, np.isfinite(sums).argmin())}. Keep the arguments of its log, sqrt and ** "
                "in range, as in log(maximum(pair.iou, 1e-6))."
            )
    return Simulation(
        settings,
        starts,
        error=dict(zip(chosen, error, strict=True)),
        final_error=dict(zip(chosen, np.hstack(final_error), strict=True)),
        losses=chosen,
    )


def _descend_from(starts: Floats, descents: list[Descent], rates: Floats) -> tuple[Floats, Floats]:
    """For each loss, the error sum by step and the final error by start point."""
    anchors = np.vstack(
        [starts.T.repeat(len(ANCHOR_SIZES), axis=1), np.tile(ANCHOR_SIZES.T, len(starts))]
    )
    by_step, by_point = (np.zeros((len(descents), len(each))) for each in (rates, starts))
    for row, descent in enumerate(descents):
        for width, height in TARGET_SIZES.tolist():
            sums, finals = descent.run(anchors.copy("C"), (*CENTRE, width, height), rates)
            by_step[row] += sums
            by_point[row] += finals.reshape(len(starts), -1).sum(axis=1)
    return by_step, by_point


def trajectory(
    loss: Kind | Bound,
    start: Sequence[float],
    target: Sequence[float],
    gradient: str = Settings.gradient,
    steps: int = Settings.steps,
) -> Floats:
    """One case of the experiment: the box at the start and after each step, (steps + 1, 4).

    All boxes are ``cx, cy, w, h``.
    """
    settings = Settings(gradient, steps=steps)
    (chosen,) = chosen_losses([loss], settings).values()
    box, goal = _checked_box("start", start).reshape(4, 1), tuple(_checked_box("target", target))
    path = [box.copy()]
    Descent(chosen, settings.as_paper).run(box, goal, learning_rates(steps), path)
    return np.hstack(path).T


def _checked_box(name: str, given: Sequence[float]) -> Floats:
    box = np.array(given, np.float64)
    if box.shape != (4,) or not np.isfinite(box).all() or (box[2:] <= 0).any():
        raise UserError(f"{name} must be cx, cy, w, h with w and h above 0, not {given!r}.")
    return box
