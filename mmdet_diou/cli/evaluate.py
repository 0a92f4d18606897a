"""``mmdet-diou eval``"""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer


def evaluate(
    gt: Annotated[
        Path, typer.Option(metavar="PATH", help="A VOC folder, a COCO folder or a COCO JSON.")
    ],
    detections: Annotated[
        Path,
        typer.Option(
            metavar="PATH", help="A COCO results JSON, or a folder of the VOC devkit's text files."
        ),
    ],
    split: Annotated[
        str | None, typer.Option(metavar="S", help="Default: test if it has labels, else val.")
    ] = None,
    protocol: Annotated[
        str | None,
        typer.Option(
            metavar="voc07|voc12|coco",
            help="11-point, area, or COCO's twelve figures. Default: voc07 or coco, as --gt is.",
        ),
    ] = None,
    overlap: Annotated[
        str, typer.Option(metavar="iou|giou", help="What chooses an object and meets a threshold.")
    ] = "iou",
    plus_one: Annotated[
        bool | None,
        typer.Option(
            "--plus-one/--no-plus-one",
            help="Add a pixel to widths and heights. Default: under the VOC protocols.",
        ),
    ] = None,
    max_detections: Annotated[
        int, typer.Option(metavar="N", help="The coco protocol's cap for each image and class.")
    ] = 100,
    classes: Annotated[
        str | None, typer.Option(metavar="A,B", help="Score these classes alone.")
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.png|DIR", help="Draw precision-recall curves and AP against threshold."
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print unrounded JSON alone.")] = False,
) -> None:
    """Score any detector's saved detections."""
    from mmdet_diou.errors import UserError
    from mmdet_diou.evaluation import evaluate_files

    if plot is not None and plot.suffix.lower() != ".png":
        if plot.suffix and not plot.is_dir():
            raise UserError(f"--plot {plot}: give a name that ends in .png, or a folder.")
        plot /= "curves.png"
    scores = evaluate_files(
        gt,
        detections,
        split=split,
        classes=None if classes is None else list(filter(str.strip, classes.split(","))),
        protocol=protocol and protocol.lower(),
        overlap=overlap.lower(),
        plus_one=plus_one,
        max_detections=max_detections,
    )
    if as_json:
        print(json.dumps(scores.to_json()))
    else:
        from mmdet_diou.cli.score_table import print_scores

        print_scores(scores.to_json())
    if plot is not None:
        from mmdet_diou.report.curves import plot_curves

        plot_curves(scores, plot)
        print(f"Curves saved as {plot}", file=sys.stderr)
