"""``mmdet-diou train``."""

from pathlib import Path
from typing import Annotated

import typer

from mmdet_diou.cli.options import CfgOptions, ConfigName, Data
from mmdet_diou.cli.run_progress import default_work_dir, progress_bar, say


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
) -> None:
    """Train one config, and score its last checkpoint."""
    from mmdet_diou.config.catalog import find

    path = find(config)  # before the slow imports, so that a typo is answered at once

    from mmdet_diou.cli.score_table import print_scores
    from mmdet_diou.config.edit import describe_box_loss
    from mmdet_diou.config.load import parse_options
    from mmdet_diou.config.resolve import resolve
    from mmdet_diou.engine import run

    cfg = resolve(path, data, parse_options(cfg_options or []) | ({"amp": True} if amp else {}))
    folder = Path(work_dir or cfg.get("work_dir") or default_work_dir(path, data))
    say(*cfg.data_notes, f"Box loss: {describe_box_loss(cfg)}", f"Log: {folder / 'train.log'}")
    with progress_bar("Training") as on_progress:
        metrics = run.train(cfg, folder, resume, on_progress)
    if metrics:
        print_scores(metrics)
        say(f"Trained on {metrics['train_split']}, scored on {metrics['test_split']}: {folder}")
