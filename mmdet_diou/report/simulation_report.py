"""A simulation's files and its table."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from mmdet_diou.files import write_json, write_text
from mmdet_diou.report.palette import LOSS_NAMES
from mmdet_diou.report.tables import Row, Table, to_csv
from mmdet_diou.simulation.experiment import Simulation
from mmdet_diou.simulation.settings import GRADIENTS

_TABLE_MOMENTS = np.array([0, 0.1, 0.25, 0.5, 0.8, 1])  # as shares of the run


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
            Row([LOSS_NAMES[loss], *(f"{value:,.0f}" for value in error[steps])])
            for loss, error in simulation.error.items()
        ],
    )


def write_numbers(simulation: Simulation, folder: Path) -> None:
    write_json(folder / "simulation.json", as_json(simulation))
    x, y = simulation.start_points.T
    sheets = {
        "error_by_step.csv": {"step": np.arange(simulation.settings.steps + 1), **simulation.error},
        "final_error.csv": {"x": x, "y": y, **simulation.final_error},
    }
    for name, columns in sheets.items():
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        write_text(folder / name, to_csv([list(columns), *rows]))


def write_pictures(simulation: Simulation, folder: Path) -> None:
    # matplotlib is slow to import, and the numbers do not need it.
    from mmdet_diou.report import loss_pictures, simulation_pictures, trajectory_pictures

    simulation_pictures.draw_error_by_step(simulation, folder / "error_by_step.png")
    simulation_pictures.draw_final_error(simulation, folder / "final_error.png")
    trajectories = trajectory_pictures.Trajectories(simulation.settings)
    trajectories.draw_strip(folder / "trajectories.png")
    trajectories.draw_animation(folder / "trajectories.gif")
    loss_pictures.draw_same_distance(folder / "same_distance.png")
    loss_pictures.draw_inside_target(folder / "inside_target.png")
    loss_pictures.draw_nms_beta(folder / "nms_beta.png")
    loss_pictures.draw_giou_against_iou(folder / "giou_against_iou.png", simulation.settings.seed)
