"""``mmdet-diou compare``"""

import json
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from mmdet_diou.cli import scoring_options as scoring
from mmdet_diou.errors import UserError


def compare(
    gt: scoring.Truth,
    rows: Annotated[
        list[str],
        typer.Argument(
            metavar="BASELINE OTHER...",
            help="Detections, a run's folder, or NAME=PATH,PATH,... for several seeds.",
        ),
    ],
    margin: Annotated[
        float, typer.Option(metavar="AP", help="Rows within this many points are equivalent.")
    ] = 0.5,
    split: scoring.Split = None,
    protocol: scoring.Protocol = None,
    overlap: scoring.Overlap = "iou",
    plus_one: scoring.PlusOne = None,
    max_detections: scoring.MaxDetections = 100,
    classes: scoring.Classes = None,
    as_json: scoring.AsJson = False,
) -> None:
    """Tell whether one detector is better than another, or the gap is noise."""
    from mmdet_diou.evaluation import compare_files

    arguments = scoring.scoring_arguments(
        split, protocol, overlap, plus_one, max_detections, classes
    )
    result = compare_files(gt, parse_rows(rows), margin=margin / 100, **arguments).to_json()
    if as_json:
        print(json.dumps(result))
    else:
        _print_comparison(result)


def parse_rows(words: list[str]) -> dict[str, list[str]]:
    """A row without a name is called after its file or folder, or by all of its path if need be."""
    parsed = [_parse_row(word) for word in words]
    short = [name or _short_name(paths[0]) for name, paths in parsed]
    uses = Counter(short)
    rows: dict[str, list[str]] = {}
    for number, (own, (given, paths)) in enumerate(zip(short, parsed, strict=True), 1):
        name = given or (own if uses[own] == 1 else paths[0])
        if given in rows:
            raise UserError(f"Two rows are named {name!r}. Join a row's seeds with commas.")
        rows[f"{name} ({number})" if name in rows else name] = paths
    return rows


def _parse_row(word: str) -> tuple[str, list[str]]:
    """A path that exists is taken whole, even with ``=`` or a comma in it."""
    name, rest = "", word
    if "=" in word and not _exists(word) and not _exists(word.partition(",")[0]):
        name, _, rest = word.partition("=")
    paths = [rest] if _exists(rest) else [part.strip() for part in rest.split(",") if part.strip()]
    if not paths:
        raise UserError(f"The row {word!r} has no path. Write NAME=PATH,PATH with no spaces.")
    return name.strip(), paths


def _exists(path: str) -> bool:
    return os.path.exists(os.path.expanduser(path))


def _short_name(word: str) -> str:
    path = Path(os.path.abspath(word))
    if path.name == "detections.json":
        return path.parent.name
    return path.name.removesuffix(".json")


def _print_comparison(result: Mapping[str, Any]) -> None:
    from mmdet_diou.cli import score_table
    from mmdet_diou.cli.score_table import figure_table, percent, plain
    from mmdet_diou.evaluation.sentences import points

    def spread(figure: Mapping[str, Any]) -> str:
        if figure["std"] is None:
            return percent(figure["mean"])
        return f"{percent(figure['mean'])} ± {percent(figure['std'])}"

    def gap_cells(gap: Mapping[str, Any]) -> list[str]:
        if gap["mean"] is None:
            return ["-"] * 3
        return [points(gap["mean"]), " to ".join(map(points, gap["interval"])), gap["verdict"]]

    console = score_table.uncropped_console()
    console.print(plain(result["answer"]), "", sep="\n", soft_wrap=True)
    scored = f"Split {result['split']}, {result['images']} images"
    console.print(plain(f"{scored}: {score_table.describe_protocol(result)}, in percent"))

    means = ("AP50", "AP75", *score_table.BY_SIZE)
    scores = figure_table("row", ("runs", "AP", *means))
    for row in result["rows"]:
        others = (percent(row[key] and row[key]["mean"]) for key in means)
        scores.add_row(plain(row["name"]), str(len(row["seeds"])), spread(row["AP"]), *others)
    against = f"against {result['baseline']}"
    interval = f"{result['confidence']:.0%} interval"
    by_ap = figure_table(against, ("AP", interval, "verdict"))
    by_fit = figure_table(against, ("mean overlap", interval, "verdict"))
    for pair in result["comparisons"]:
        by_ap.add_row(plain(pair["name"]), *gap_cells(pair))
        by_fit.add_row(plain(pair["name"]), *gap_cells(pair["localisation"]))
    errors = score_table.error_table({row["name"]: row["errors"] for row in result["rows"]})
    for table in (scores, by_ap, by_fit, errors):
        console.print("", table)
    if len(result["comparisons"]) > 1:
        console.print()
        for pair in result["comparisons"]:
            console.print(plain(pair["sentence"]), soft_wrap=True)
    score_table.print_notes(console, result["notes"])
