"""``mmdet-diou test``."""

from pathlib import Path
from typing import Annotated

import typer

from mmdet_diou.cli.options import CfgOptions, Data, Device
from mmdet_diou.cli.run_progress import parsed_options, print_metrics, progress_bar, say


def test(
    config: Annotated[str, typer.Argument(help="A config, or a run's folder.")],
    checkpoint: Annotated[
        str | None, typer.Argument(help="A checkpoint, or a run's folder. Default: that run's.")
    ] = None,
    data: Data = None,
    work_dir: Annotated[
        Path | None, typer.Option(help="Where results go. Default: work_dirs/CONFIG/test.")
    ] = None,
    cfg_options: CfgOptions = None,
    device: Device = "auto",
    as_json: Annotated[bool, typer.Option("--json", help="Print the scores as JSON.")] = False,
) -> None:
    """Score a checkpoint on the images that it has not seen, and save its detections."""
    from mmdet_diou.engine import commands

    with progress_bar("Testing") as on_progress:
        metrics = commands.test(
            config,
            checkpoint,
            data,
            work_dir,
            options=parsed_options(cfg_options),
            device=device,
            on_progress=on_progress,
            on_note=say,
        )
    print_metrics(metrics, as_json)
