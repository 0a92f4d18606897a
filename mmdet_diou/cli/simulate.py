"""``mmdet-diou simulate``"""

import json
from pathlib import Path
from typing import Annotated, Any

import typer


def simulate(
    gradient: Annotated[
        str,
        typer.Option(
            metavar="true|paper",
            help="true: the gradients that training uses. paper: the authors' departures from "
            "them, which give the published figure.",
        ),
    ] = "true",
    losses: Annotated[
        str,
        typer.Option(metavar="A,B", help="Shipped formulas, or your own as my_losses:edge."),
    ] = "iou,giou,diou,ciou",
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="For the files. Default: work_dirs/simulation_<gradient>."
        ),
    ] = None,
    radius: Annotated[float, typer.Option(help="Of the disc of start points.")] = 3.0,
    points: Annotated[int, typer.Option(help="Start points, with 343 regressions each.")] = 5000,
    steps: Annotated[int, typer.Option(help="Of descent; the rate falls at 80% and 90%.")] = 200,
    seed: Annotated[int, typer.Option(help="Of the start points.")] = 0,
    pictures: Annotated[bool, typer.Option(help="Draw the pictures as well.")] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Print simulation.json alone.")] = False,
) -> None:
    """Run the DIoU paper's simulation of box regression, and draw how the losses differ."""
    from rich.console import Console

    from mmdet_diou.cli.run_progress import progress_bar
    from mmdet_diou.report import simulation_report, tables

    out = out or simulation_report.default_folder(gradient)
    sizes: dict[str, Any] = {"radius": radius, "points": points, "steps": steps, "seed": seed}
    with progress_bar("Simulating") as on_progress:
        outcome = simulation_report.simulate_and_save(
            gradient, out, losses=losses, pictures=pictures, on_progress=on_progress, **sizes
        )

    if as_json:
        print(json.dumps(simulation_report.as_json(outcome)))
        return
    table = simulation_report.error_table(outcome)
    print(table.title)
    Console().print(tables.to_rich(table))
    if outcome.settings.as_paper:
        print("\nThis is the authors' update. For the one that training uses: --gradient true")
    else:
        print("\nThe DIoU paper's figure comes from other gradients. For those: --gradient paper")
    print(f"Saved in {out}")
