"""``mmdet-diou test``."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from mmdet_diou.cli.options import CfgOptions, ConfigName, Data
from mmdet_diou.cli.run_progress import default_work_dir, progress_bar, say


def score_checkpoint(
    config: str,
    checkpoint: str,
    data: Path | None,
    work_dir: Path | None,
    cfg_options: list[str] | None,
    as_json: bool,
    adjust: Callable[[Any], None] | None = None,
) -> None:
    """The command, with ``adjust`` for tools/test.py to change the resolved config."""
    from mmdet_diou.config.catalog import find
    from mmdet_diou.engine.run_folder import find_checkpoint

    path, checkpoint = find(config), find_checkpoint(checkpoint)

    from mmdet_diou.cli.score_table import print_scores
    from mmdet_diou.config.load import parse_options
    from mmdet_diou.config.resolve import resolve
    from mmdet_diou.engine import inference, run, run_folder

    with progress_bar("Testing") as on_progress:
        weights = inference.read_checkpoint(checkpoint)
        cfg = resolve(path, data, parse_options(cfg_options or []), trained=weights.get("meta", {}))
        if adjust:
            adjust(cfg)
        folder = work_dir or default_work_dir(path, data)
        if work_dir is None or run_folder.is_taken(work_dir):
            folder = run_folder.free_folder(folder, "test")
        say(*cfg.data_notes, f"Scores, detections and log: {folder}")
        metrics = run.test(cfg, weights, folder, on_progress)
    if metrics and as_json:
        print(json.dumps(metrics, indent=2))
    elif "AP" in metrics:
        print_scores(metrics)


def test(
    config: ConfigName,
    checkpoint: Annotated[str, typer.Argument(help="A checkpoint, or a run's folder.")],
    data: Data = None,
    work_dir: Annotated[
        Path | None, typer.Option(help="Where results go. Default: work_dirs/CONFIG/test.")
    ] = None,
    cfg_options: CfgOptions = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the scores as JSON.")] = False,
) -> None:
    """Score a checkpoint, and save its detections."""
    score_checkpoint(config, checkpoint, data, work_dir, cfg_options, as_json)
