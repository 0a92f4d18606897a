"""``mmdet-diou eval``"""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from mmdet_diou.cli import scoring_options as scoring


def evaluate(
    gt: scoring.Truth,
    detections: Annotated[
        Path,
        typer.Option(
            metavar="PATH",
            help="A COCO results JSON, a run's folder, or a folder of VOC's or YOLO's text files.",
        ),
    ],
    split: scoring.Split = None,
    protocol: scoring.Protocol = None,
    overlap: scoring.Overlap = "iou",
    plus_one: scoring.PlusOne = None,
    max_detections: scoring.MaxDetections = 100,
    classes: scoring.Classes = None,
    plot: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.png|DIR", help="Draw precision-recall curves and AP against threshold."
        ),
    ] = None,
    as_json: scoring.AsJson = False,
) -> None:
    """Score any detector's saved detections."""
    from mmdet_diou.errors import UserError
    from mmdet_diou.evaluation import evaluate_files

    if plot is not None and plot.suffix.lower() != ".png":
        if plot.suffix and not plot.is_dir():
            raise UserError(f"--plot {plot}: give a name that ends in .png, or a folder.")
        plot /= "curves.png"
    arguments = scoring.scoring_arguments(
        split, protocol, overlap, plus_one, max_detections, classes
    )
    scores = evaluate_files(gt, detections, **arguments)
    if plot is not None:
        from mmdet_diou.output import output_file
        from mmdet_diou.report.curves import plot_curves

        with output_file(plot, "plot", option="--plot", data=[gt]) as path:
            plot_curves(scores, path)
        print(f"Curves saved as {plot}", file=sys.stderr)
    if as_json:
        print(json.dumps(scores.to_json()))
    else:
        from mmdet_diou.cli.score_table import print_scores

        print_scores(scores.to_json())
