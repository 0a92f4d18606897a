"""``mmdet-diou demo``."""

from pathlib import Path
from typing import Annotated

import typer

from mmdet_diou.cli.ablate import run_study
from mmdet_diou.cli.options import Device

# Enough test images and seeds for intervals of about ±2 AP, in under three minutes on two cores.
_TRAIN_IMAGES, _TEST_IMAGES, _SEEDS = 640, 512, 5
_OPTIONS = {"train_cfg.max_epochs": 5, "train_cfg.val_interval": 5}


def demo(
    work_dir: Annotated[Path, typer.Option(help="Where the images, runs and report go.")] = Path(
        "work_dirs/demo"
    ),
    device: Device = "auto",
) -> None:
    """Generate images, train SSD with each of the five losses and five seeds, and compare them."""
    from mmdet_diou.datasets.shapes import generate
    from mmdet_diou.output import OutputFolder

    with OutputFolder(work_dir, "demo", ["coloured_shapes/"], option="--work-dir") as folder:
        data = folder.path / "coloured_shapes"
        if not (data / "ImageSets" / "Main" / "test.txt").exists():  # written last
            generate(data, _TRAIN_IMAGES, _TEST_IMAGES)
    # By COCO's protocol, since VOC's eleven points would add steps of their own to every score.
    run_study(
        "ssd_mini",
        data,
        work_dir / "ssd",
        seeds=_SEEDS,
        protocol="coco",
        options=_OPTIONS,
        device=device,
    )
