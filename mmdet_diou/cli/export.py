"""``mmdet-diou export``."""

from pathlib import Path
from typing import Annotated

import typer


def export(
    run: Annotated[Path, typer.Argument(help="A run's folder, or a checkpoint in it.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For the two files. Default: RUN/export.")
    ] = None,
) -> None:
    """Write a run's config and weights for plain MMDetection."""
    from mmdet_diou.cli.score_table import plain
    from mmdet_diou.engine.run_folder import find_checkpoint

    find_checkpoint(run)  # before the slow imports, so that a typo is answered at once

    from mmdet_diou.engine.export import export as export_run

    made = export_run(run, out)
    notes = made.notes or ["Everything had a stock equal."]
    for line in (*notes, f"Config: {made.config}", f"Weights: {made.weights}"):
        print(plain(line))
