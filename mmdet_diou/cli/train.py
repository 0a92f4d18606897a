"""``mmdet-diou train``."""

from pathlib import Path
from typing import Annotated

import typer

from mmdet_diou.cli.options import CfgOptions, ConfigName, Data, Device
from mmdet_diou.cli.run_progress import parsed_options, print_metrics, progress_bar, say

_INTERRUPTED = 130  # a shell's status for Ctrl-C


def train(
    config: ConfigName,
    data: Data = None,
    work_dir: Annotated[
        Path | None, typer.Option(help="The run's folder. Default: work_dirs/CONFIG.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the last checkpoint.")
    ] = False,
    amp: Annotated[bool, typer.Option("--amp", help="Train in mixed precision.")] = False,
    cfg_options: CfgOptions = None,
    device: Device = "auto",
    as_json: Annotated[bool, typer.Option("--json", help="Print the scores as JSON.")] = False,
) -> None:
    """Train one config, and score its last checkpoint."""
    from mmdet_diou.engine import commands

    try:
        with progress_bar("Training") as on_progress:
            metrics = commands.train(
                config,
                data,
                work_dir,
                resume=resume,
                amp=amp,
                options=parsed_options(cfg_options),
                device=device,
                on_progress=on_progress,
                on_note=say,
            )
    except KeyboardInterrupt:
        say("Stopped. The same command with --resume goes on from the last checkpoint.")
        raise SystemExit(_INTERRUPTED) from None
    print_metrics(metrics, as_json)
    if metrics:
        splits = f"Trained on {metrics['train_split']}, scored on {metrics['test_split']}"
        say(f"{splits}: {metrics.folder}")
