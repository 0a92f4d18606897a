"""A study's results as tables, in percent."""

from collections.abc import Callable, Sequence
from pathlib import Path

from mmdet_diou.evaluation import ERROR_TYPES
from mmdet_diou.evaluation.sentences import points
from mmdet_diou.report import latex
from mmdet_diou.report.tables import Row, Table
from mmdet_diou.study.results import SIZE_FIGURES, Record

NO_VALUE = "–"
_GAP_COLUMNS = ("difference", "interval_low", "interval_high", "verdict")


def figure_label(key: str) -> str:
    return key.replace("_giou", " (GIoU)")


def percent(fraction: float | None, sign: str = "") -> str:
    return NO_VALUE if fraction is None else f"{100 * fraction:{sign}.2f}".replace("-", "−")


def score_tables(results: Record) -> list[Table]:
    """The papers' table, cut by metric into parts that fit a terminal or a column of a page."""
    groups: dict[str, list[str]] = {}
    for key in results["figures"]:
        what = "with GIoU as the metric " if key.endswith("_giou") else ""
        groups.setdefault("by object size " if key in SIZE_FIGURES else what, []).append(key)
    fewest, *_, most = sorted(2 * [row["planned_seeds"] for row in results["summary"]])
    seeds = f"{fewest} to {most}" if fewest < most else most
    over = f"mean ± s.d. over {seeds} seeds" if most > 1 else "one seed"
    protocol = results["protocol"] + " with +1 pixel" * results["plus_one"]
    return [
        Table(
            f"Scores {what}in percent ({protocol}; {over}), the highest mean in bold",
            ["Loss", "Weight", *map(figure_label, keys)],
            [line for row in results["summary"] for line in _score_rows(results, row, keys)],
            _key(results, f"scores {what}"),
        )
        for what, keys in groups.items()
    ]


def comparison_table(results: Record) -> Table:
    what = f"Gaps in {figure_label(results['verdict_on'])}, in points"
    return _gap_table(results, what, "gaps", lambda comparison: comparison)


def localisation_table(results: Record) -> Table:
    what = "Localisation: gaps in the mean overlap of the objects that both rows find, in points"
    return _gap_table(results, what, "localisation", lambda comparison: comparison["localisation"])


def _gap_table(results: Record, title: str, key: str, gap_of: Callable[[Record], Record]) -> Table:
    rows = []
    for comparison in results["comparisons"]:
        gap = gap_of(comparison)
        interval = " to ".join(map(_points, gap["interval"] or [None]))
        cells = [_points(gap["mean"]), interval, gap["verdict"] or "no verdict"]
        sides = [_summary_of(results, each) for each in (comparison, comparison["against"])]
        tex = " $-$ ".join(tex_of(row) or latex.text(row["label"]) for row in sides)
        rows.append(Row([comparison_label(comparison), *cells], tex=tex))
    return Table(title, ["Comparison", "Gap", "95% interval", "Verdict"], rows, _key(results, key))


def _points(fraction: float | None) -> str:
    return NO_VALUE if fraction is None else points(fraction).replace("-", "−")


def _summary_of(results: Record, named: Record) -> Record:
    return next(row for row in results["summary"] if row["row"] == named["row"])


def _key(results: Record, table: str) -> str:
    return f"{results['study']} {Path(results['data'] or '').name} {table}"


def error_tables(results: Record) -> list[Table]:
    """TIDE, the stricter threshold first: it says more about a box loss."""
    analysed = [row for row in results["summary"] if row["errors"]]
    return [
        Table(
            f"AP at {threshold} that is gained by fixing one kind of error, in points",
            ["Loss", *map(str.capitalize, ERROR_TYPES)],
            [
                Row(
                    [row["label"], *(percent(row["errors"][threshold][e]) for e in ERROR_TYPES)],
                    tex=tex_of(row),
                )
                for row in analysed
            ],
            _key(results, f"errors {threshold}"),
        )
        for threshold in (sorted(analysed[0]["errors"], reverse=True) if analysed else ())
    ]


def comparison_label(comparison: Record) -> str:
    return f"{comparison['label']} − {comparison['against']['label']}"


def class_table(results: Record) -> Table:
    return Table(
        "AP by class in percent (mean over seeds)",
        ["Class", *(row["label"] for row in results["summary"])],
        [Row([name, *map(percent, scores)]) for name, scores in _by_class(results).items()],
        _key(results, "classes"),
    )


def tuning_table(results: Record) -> Table:
    keys = list({key: None for point in results["tuning"] for key in point["tuned"]})
    rows = [
        Row(
            [
                point["label"],
                *(_value(point["tuned"].get(key, "")) for key in keys),
                *(percent(point[key]) for key in ("AP", "AP50", "AP75")),
                "yes" if point["chosen"] else "",
            ]
        )
        for point in results["tuning"]
    ]
    header = ["Loss", *keys, "AP", "AP50", "AP75", "Used"]
    return Table("Tuning on validation data, in percent", header, rows, _key(results, "tuning"))


def _value(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def nms_sweep_table(results: Record) -> Table:
    rows = [
        Row(
            [
                point["label"],
                f"{point['iou_threshold']:g}",
                *(percent(point[key]) for key in ("AP", "AP50", "AP75")),
            ]
        )
        for point in results["nms_sweep"]
        if point["AP"] is not None
    ]
    header = ["Row", "Threshold", "AP", "AP50", "AP75"]
    return Table("NMS threshold sweep, in percent", header, rows, _key(results, "nms"))


def main_tables(results: Record) -> list[Table]:
    """Those that have something to show."""
    scores = score_tables(results) if results["runs"] else []
    tables = [*scores, comparison_table(results), localisation_table(results)]
    tables += [tuning_table(results), nms_sweep_table(results)]
    return [table for table in tables if table.rows]


def summary_sheet(results: Record) -> list[Sequence[str | float | None]]:
    """The papers' table as numbers for a spreadsheet, a line for each row."""
    baseline, from_baseline = results["summary"][0], against_baseline(results)
    header = ["loss", "nms", "weight", "seeds"]
    for key in results["figures"]:
        header += [key, f"{key}_std", f"{key}_relative_improvement"]
    sheet: list[Sequence[str | float | None]] = [
        [*header, *_GAP_COLUMNS, *(f"localisation_{name}" for name in _GAP_COLUMNS), "row"]
    ]
    for row in results["summary"]:
        fractions = []
        for key in results["figures"]:
            score = row[key] or {"mean": None, "std": None}
            fractions += [score["mean"], score["std"], _relative(row, baseline, key)]
        comparison = from_baseline.get(row["row"], {})
        gaps = [*_gap_cells(comparison), *_gap_cells(comparison.get("localisation", {}))]
        identity = [row["loss"], row["nms"], row["weight"], len(row["seeds"])]
        sheet.append([*identity, *map(_in_percent, fractions), *gaps, row["row"]])
    return sheet


def _gap_cells(gap: Record) -> list[str | float | None]:
    fractions = [gap.get("mean"), *(gap.get("interval") or (None, None))]
    return [*map(_in_percent, fractions), gap.get("verdict")]


def against_baseline(results: Record) -> dict[str, Record]:
    """Each row's comparison with the first row, by its name."""
    baseline = results["summary"][0]["row"]
    return {
        each["row"]: each for each in results["comparisons"] if each["against"]["row"] == baseline
    }


def tex_of(row: Record) -> str | None:
    """The user's own LaTeX for the row or, for a row that is derived from it, for its loss."""
    if row["tex"] or not row["loss_tex"]:
        return row["tex"]
    return row["loss_tex"] + latex.text(row["label"].removeprefix(row["loss_label"]))


def is_best(results: Record, row: Record, key: str) -> bool:
    """Of the rows that are finished, as far as the printed digits tell them apart."""
    means = {
        each["row"]: round(each[key]["mean"], 4)
        for each in results["summary"]
        if each[key] and len(each["seeds"]) == each["planned_seeds"]
    }
    return len(means) > 1 and means.get(row["row"]) == max(means.values())


def class_sheet(results: Record) -> list[Sequence[str | float | None]]:
    return [
        ["class", *(row["label"] for row in results["summary"])],
        *([name, *map(_in_percent, scores)] for name, scores in _by_class(results).items()),
    ]


def _in_percent(fraction: float | None) -> float | None:
    return None if fraction is None else round(100 * fraction, 4)


def _by_class(results: Record) -> dict[str, list[float | None]]:
    columns = [row["per_class_AP"] for row in results["summary"]]
    return {name: [column.get(name) for column in columns] for name in max(columns, key=len)}


def _relative(row: Record, baseline: Record, key: str) -> float | None:
    # Means over unlike seeds would credit the loss with the seeds' luck.
    if row is baseline or row["seeds"] != baseline["seeds"] or not row[key] or not baseline[key]:
        return None
    return row[key]["mean"] / baseline[key]["mean"] - 1 if baseline[key]["mean"] else None


def _score_rows(results: Record, row: Record, keys: Sequence[str]) -> list[Row]:
    label, done, planned = row["label"], len(row["seeds"]), row["planned_seeds"]
    failed = any(run["loss"] == row["loss"] and not run["tuning"] for run in results["failed"])
    progress = f" [{done} of {planned} seeds]" if 0 < done < planned else ""
    absent = NO_VALUE if done else "failed" if failed else "not run"
    cells = [with_spread(row[key]) if row[key] else absent for key in keys]
    best = [place for place, key in enumerate(keys, 2) if is_best(results, row, key)]
    tex = (own := tex_of(row)) and own + latex.text(progress)
    rows = [Row([label + progress, f"{row['weight']:g}", *cells], best=best, tex=tex)]
    gains = [_relative(row, results["summary"][0], key) for key in keys]
    if any(gain is not None for gain in gains):
        cells = [NO_VALUE if gain is None else f"{percent(gain, '+')}%" for gain in gains]
        rows.append(Row(["relative improvement", "", *cells], minor=True))
    for table in results["published"]:
        figures = dict(zip(table["columns"], table["rows"].get(row["row"], []), strict=False))
        if figures.keys() & set(keys):
            # 52.20 is printed with as many decimals as the rest of its table.
            every = [figure for line in table["rows"].values() for figure in line]
            digits = 1 if all(figure == round(figure, 1) for figure in every) else 2
            cells = [f"{figures[key]:.{digits}f}" if key in figures else NO_VALUE for key in keys]
            rows.append(Row([f"published: {table['source']}", "", *cells], minor=True))
    return rows


def with_spread(score: Record) -> str:
    spread = "" if score["std"] is None else f" ± {percent(score['std'])}"
    return percent(score["mean"]) + spread
