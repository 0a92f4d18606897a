"""A simulation's files and its table."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from mmdet_diou.files import write_json, write_text
from mmdet_diou.formulas import PAPERS, Bound, Kind
from mmdet_diou.output import OutputFolder
from mmdet_diou.report.tables import Row, Table, to_csv
from mmdet_diou.simulation.experiment import Simulation, chosen_losses, simulate
from mmdet_diou.simulation.settings import GRADIENTS, Settings

_TABLE_MOMENTS = np.array([0, 0.1, 0.25, 0.5, 0.8, 1])  # as shares of the run
_NUMBERS = ("simulation.json", "error_by_step.csv", "final_error.csv")
_PICTURES = (
    "error_by_step.png", "final_error.png", "trajectories.png", "trajectories.gif",
    "same_distance.png", "inside_target.png", "nms_beta.png", "giou_against_iou.png",
)  # fmt: skip


def default_folder(gradient: str) -> Path:
    return Path("work_dirs", f"simulation_{gradient}")


def simulate_and_save(
    gradient: str = Settings.gradient,
    out: str | Path | None = None,
    *,
    losses: Sequence[Kind | Bound] = PAPERS,
    radius: float = Settings.radius,
    points: int = Settings.points,
    steps: int = Settings.steps,
    seed: int = Settings.seed,
    pictures: bool = True,
    on_progress: Callable[[int, int], object] = lambda done, total: None,
) -> Simulation:
    """Run :func:`mmdet_diou.simulation.simulate`, and write its numbers and pictures to ``out``."""
    settings = Settings(gradient, radius, points, steps, seed)
    chosen = list(chosen_losses(losses, settings).values())
    names = _NUMBERS + (_PICTURES if pictures else ())
    path = out or default_folder(gradient)
    folder = OutputFolder(path, "simulation", names, unlisted=_files_of_release)
    folder.check(names)
    simulation = simulate(**asdict(settings), losses=chosen, on_progress=on_progress)
    with folder:
        folder.remove(name for name in _PICTURES if not pictures)  # They show an earlier run.
        _write_numbers(simulation, folder.path)
        if pictures:
            _write_pictures(simulation, folder.path)
    return simulation


def _files_of_release(folder: Path) -> Sequence[str]:
    """Release 0.1.0 kept no list of its files. It always wrote the three with numbers."""
    is_ours = all((folder / name).is_file() for name in _NUMBERS)
    return _NUMBERS + _PICTURES if is_ours else ()


def as_json(simulation: Simulation) -> dict[str, Any]:
    return {
        **asdict(simulation.settings),
        "cases": simulation.cases,
        "error": {loss: error.tolist() for loss, error in simulation.error.items()},
    }


def error_table(simulation: Simulation) -> Table:
    steps = np.unique(np.round(_TABLE_MOMENTS * simulation.settings.steps).astype(int))
    gradient = GRADIENTS[simulation.settings.gradient]
    return Table(
        title=f"L1 error, summed over {simulation.cases:,} regressions with {gradient}",
        header=["Loss", *(f"Step {step}" if step else "Start" for step in steps)],
        rows=[
            Row(
                [
                    simulation.losses[loss].formula.label,
                    *(f"{value:,.0f}" for value in error[steps]),
                ]
            )
            for loss, error in simulation.error.items()
        ],
    )


def _write_numbers(simulation: Simulation, folder: Path) -> None:
    write_json(folder / "simulation.json", as_json(simulation))
    x, y = simulation.start_points.T
    steps = np.arange(simulation.settings.steps + 1)
    sheets = {
        "error_by_step.csv": [("step", steps), *simulation.error.items()],
        "final_error.csv": [("x", x), ("y", y), *simulation.final_error.items()],
    }
    for name, columns in sheets.items():
        rows = zip(*(column.tolist() for _, column in columns), strict=True)
        write_text(folder / name, to_csv([[header for header, _ in columns], *rows]))


def _write_pictures(simulation: Simulation, folder: Path) -> None:
    # matplotlib is slow to import, and the numbers do not need it.
    from mmdet_diou.report import loss_pictures, simulation_pictures, trajectory_pictures

    simulation_pictures.draw_error_by_step(simulation, folder / "error_by_step.png")
    simulation_pictures.draw_final_error(simulation, folder / "final_error.png")
    trajectories = trajectory_pictures.Trajectories(simulation.settings, simulation.losses)
    trajectories.draw_strip(folder / "trajectories.png")
    trajectories.draw_animation(folder / "trajectories.gif")
    loss_pictures.draw_same_distance(folder / "same_distance.png")
    loss_pictures.draw_inside_target(folder / "inside_target.png")
    loss_pictures.draw_nms_beta(folder / "nms_beta.png")
    loss_pictures.draw_giou_against_iou(folder / "giou_against_iou.png", simulation.settings.seed)
