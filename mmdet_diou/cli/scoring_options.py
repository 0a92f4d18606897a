"""The arguments that ``eval`` and ``compare`` share."""

from pathlib import Path
from typing import Annotated, Any

import typer

Truth = Annotated[
    Path, typer.Option(metavar="PATH", help="A VOC, COCO or YOLO data set, or a COCO JSON.")
]
Split = Annotated[
    str | None, typer.Option(metavar="S", help="Default: test if it has labels, else val.")
]
Protocol = Annotated[
    str | None,
    typer.Option(
        metavar="voc07|voc12|coco",
        help="11-point, area, or COCO's 101 points. Default: voc07 for VOC data, else coco.",
    ),
]
Overlap = Annotated[
    str, typer.Option(metavar="iou|giou", help="What chooses an object and meets a threshold.")
]
PlusOne = Annotated[
    bool | None,
    typer.Option(
        "--plus-one/--no-plus-one",
        help="Add a pixel to widths and heights. Default: under the VOC protocols.",
    ),
]
MaxDetections = Annotated[
    int, typer.Option(metavar="N", help="The coco protocol's cap for each image and class.")
]
Classes = Annotated[str | None, typer.Option(metavar="A,B", help="Score these classes alone.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print unrounded JSON alone.")]


def scoring_arguments(
    split: str | None,
    protocol: str | None,
    overlap: str,
    plus_one: bool | None,
    max_detections: int,
    classes: str | None,
) -> dict[str, Any]:
    """As ``evaluate_files`` and ``compare_files`` take them."""
    return {
        "split": split,
        "classes": None if classes is None else list(filter(str.strip, classes.split(","))),
        "protocol": protocol and protocol.lower(),
        "overlap": overlap.lower(),
        "plus_one": plus_one,
        "max_detections": max_detections,
        "cap_option": "--max-detections",
        "errors": True,
    }
