"""``mmdet-diou predict``"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mmdet_diou.cli.options import Device

if TYPE_CHECKING:
    from mmdet_diou.report.predictions import Predictions

_COMPARISONS_NAMED = 3


def predict(
    run: Annotated[Path, typer.Argument(help="A run's folder, or a checkpoint in it.")],
    images: Annotated[
        list[Path], typer.Argument(metavar="IMAGE...", help="Image files, or folders of them.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For the files. Default: a new work_dirs/predictions."),
    ] = None,
    score_threshold: Annotated[
        float, typer.Option(help="The lowest score that is drawn. Every box is saved.")
    ] = 0.3,
    compare_nms: Annotated[
        bool, typer.Option("--compare-nms", help="Also draw plain NMS beside DIoU-NMS.")
    ] = False,
    beta: Annotated[
        float | None,
        typer.Option(help="Of that DIoU-NMS. Default: the run's, else 0.6 for YOLOv3, else 1."),
    ] = None,
    device: Device = "auto",
) -> None:
    """Draw a trained run's boxes on images, and save them as COCO results."""
    from mmdet_diou.cli.run_progress import progress_bar
    from mmdet_diou.cli.score_table import plain
    from mmdet_diou.report import predictions

    with progress_bar("Predicting") as on_progress:
        made = predictions.predict(
            run, images, out, score_threshold, compare_nms, beta, on_progress, device
        )
    for line in _summary(made, score_threshold):
        print(plain(line))


def _summary(made: "Predictions", score_threshold: float) -> list[str]:
    from collections import Counter

    from mmdet_diou.report import fonts
    from mmdet_diou.report.prediction_folder import IMAGE_LIST
    from mmdet_diou.report.predictions import COMPARISONS, PICTURES, RESULTS

    found, out = made.detections, made.folder
    drawn = Counter(made.classes[label] for label in found.labels[found.scores >= score_threshold])
    lines = [
        f"Device: {made.device}",
        f"{len(made.images):,} image(s), {drawn.total():,} box(es) that score "
        f"{score_threshold:g} or more",
        *(f"  {name}: {count:,}" for name, count in drawn.most_common()),
    ]
    if made.skipped:
        lines.append(
            f"Skipped {len(made.skipped):,} photo(s) in a format that is not read, such as "
            f"{made.skipped[0]}. Save them as JPEG or PNG."
        )
    lines += fonts.missing_font_notes(drawn)
    if len(found.scores) and not drawn:
        lines.append(f"The best score is {found.scores.max():.3f}: try a lower --score-threshold.")
    lines += [
        f"Pictures: {out / PICTURES}",
        f"COCO results: {out / RESULTS}, whose ids are listed in {IMAGE_LIST}",
    ]
    if made.comparison:
        only_plain, only_diou = made.comparison.plain.alone.sum(), made.comparison.diou.alone.sum()
        lines.append(
            f"Only plain NMS keeps {only_plain:,} box(es), and only DIoU-NMS {only_diou:,}. "
            f"Side by side: {out / COMPARISONS}"
        )
        if only_plain or only_diou:
            telling = made.comparison.most_telling_images(_COMPARISONS_NAMED)
            lines.append(f"Start with {', '.join(made.pictures[index] for index in telling)}")
    return lines
