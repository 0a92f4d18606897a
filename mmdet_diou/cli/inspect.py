"""``mmdet-diou inspect``"""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

_PROBLEMS_SHOWN = 50


def inspect(
    data: Annotated[
        Path, typer.Argument(metavar="DIR", help="A VOC, COCO or YOLO folder, or its JSON or YAML.")
    ],
    draw: Annotated[
        int, typer.Option(metavar="N", min=0, help="Save N images with their boxes.")
    ] = 0,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For those. Default: work_dirs/inspect.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON alone.")] = False,
) -> None:
    """Show what a data set holds, and what is wrong with it."""
    from mmdet_diou.report import inspection

    summary = inspection.inspect(data, draw, out)
    if as_json:
        print(json.dumps(summary))
    else:
        _print_summary(summary)


def _print_summary(summary: dict[str, Any]) -> None:
    from mmdet_diou.annotations.formats import FORMATS
    from mmdet_diou.cli.score_table import figure_table, plain, print_notes, uncropped_console

    console = uncropped_console()
    heading = f"Format: {summary['format'].upper()}. Classes: {len(summary['classes'])}."
    for use, key in (("Trains on", "train_split"), ("Reports", "report_split")):
        heading += f" {use} {summary[key]}." if summary[key] else ""
    console.print(plain(heading), soft_wrap=True)

    splits = summary["splits"]
    ignored = FORMATS[summary["format"]].ignored
    keys = ("images", "images_without_boxes", "boxes", "ignored")
    counts = figure_table(
        "split", ("images", "empty", "boxes", ignored, "small", "medium", "large")
    )
    sides = figure_table("box sides, pixels", ("min", "5%", "median", "95%", "max"))
    for name, split in splits.items():
        sizes = split["box_sizes"]
        figures = [*(split[key] for key in keys), sizes["small"], sizes["medium"], sizes["large"]]
        counts.add_row(plain(name), *(f"{figure:,}" for figure in figures))
        for side in ("width", "height") if split["boxes"] else ():
            sides.add_row(plain(f"{name} {side}"), *(f"{v:,.0f}" for v in sizes[side].values()))
    # More columns than these would not fit a terminal; the JSON has them all.
    shown = [name for name, split in splits.items() if split["boxes"]][:5]
    classes = figure_table("class", shown)
    for name in summary["classes"]:
        classes.add_row(plain(name), *(f"{splits[split]['per_class'][name]:,}" for split in shown))
    for table in (counts, classes, sides):
        console.print("", table)

    problems = summary["problems"]
    fatal = sum(problem["fatal"] for problem in problems)
    console.print(f"\nErrors, which stop training: {fatal}. Warnings: {len(problems) - fatal}.")
    for problem in problems[:_PROBLEMS_SHOWN]:
        level = "error" if problem["fatal"] else "warning"
        console.print(plain(f"{level}: {problem['file']}: {problem['message']}"), soft_wrap=True)
    if len(problems) > _PROBLEMS_SHOWN:
        console.print(f"… and {len(problems) - _PROBLEMS_SHOWN} more; --json lists them all.")
    print_notes(console, summary["notes"])
