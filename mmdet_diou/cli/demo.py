"""``mmdet-diou demo``."""

from pathlib import Path
from typing import Annotated

import typer

from mmdet_diou.cli.ablate import run_study


def demo(
    work_dir: Annotated[Path, typer.Option(help="Where the images, runs and report go.")] = Path(
        "work_dirs/demo"
    ),
) -> None:
    """Generate images, train YOLOv3 with each of the five losses, and compare them."""
    from mmdet_diou.datasets.shapes import generate

    data = work_dir / "shapes"
    if not (data / "ImageSets" / "Main" / "test.txt").exists():  # written last
        generate(data)
    options = {"train_cfg.max_epochs": 10}
    run_study("yolov3_mini", data, work_dir / "study", seeds=2, options=options)
