"""What ``mmdet-diou inspect`` does."""

import os
from pathlib import Path
from typing import Any

from mmdet_diou.annotations import open_dataset
from mmdet_diou.annotations.survey import survey
from mmdet_diou.files import work_dirs
from mmdet_diou.output import OutputFolder


def inspect(
    data: str | os.PathLike[str], draw: int = 0, out: str | os.PathLike[str] | None = None
) -> dict[str, Any]:
    """What a data set holds, and what is wrong with it.

    Args:
        draw: Save this many images with their boxes in ``out``, by default ``work_dirs/inspect``.
            They take the place of those that were drawn there before.
    """
    dataset = open_dataset(data)
    if not draw:
        return survey(dataset).to_json()
    from mmdet_diou.report.samples import draw_samples

    home = dataset.path if dataset.path.is_dir() else dataset.path.parent
    path = work_dirs(home) / "inspect" if out is None else Path(out).expanduser()
    folder = OutputFolder(path, "inspection", data=[dataset.path], wait=True)
    folder.check()
    found = survey(dataset)
    summary = found.to_json()
    with folder:
        summary["pictures"] = [str(picture) for picture in draw_samples(found, draw, folder)]
    summary["notes"].append(f"Pictures saved in {path}: {len(summary['pictures'])}.")
    return summary
