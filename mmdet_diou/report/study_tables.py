"""A study's results as tables, in percent."""

from collections.abc import Sequence

from mmdet_diou.report.tables import Row, Table
from mmdet_diou.study.results import SIZE_FIGURES, Record

NO_VALUE = "–"


def row_label(row: Record) -> str:
    return row["label"]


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
    seeds = len(results["seeds"])
    over = f"mean ± s.d. over {seeds} seeds" if seeds > 1 else "one seed"
    protocol = results["protocol"] + " with +1 pixel" * results["plus_one"]
    return [
        Table(
            f"Scores {what}in percent ({protocol}; {over})",
            ["Loss", "Weight", *map(figure_label, keys)],
            [line for row in results["summary"] for line in _score_rows(results, row, keys)],
        )
        for what, keys in groups.items()
    ]


def comparison_table(results: Record) -> Table:
    rows = [
        Row(
            [
                comparison_label(comparison),
                percent(comparison["mean"], "+"),
                " to ".join(percent(end, "+") for end in comparison["interval"] or [None]),
                comparison["verdict"] or "no verdict",
            ]
        )
        for comparison in results["comparisons"]
    ]
    return Table(
        f"Paired differences in {figure_label(results['verdict_on'])}, in points",
        ["Comparison", "Difference", "95% interval", "Verdict"],
        rows,
    )


def comparison_label(comparison: Record) -> str:
    return f"{row_label(comparison)} − {row_label(comparison['against'])}"


def class_table(results: Record) -> Table:
    return Table(
        "AP by class in percent (mean over seeds)",
        ["Class", *map(row_label, results["summary"])],
        [Row([name, *map(percent, scores)]) for name, scores in _by_class(results).items()],
    )


def weight_sweep_table(results: Record) -> Table:
    rows = [
        Row(
            [
                row_label(point),
                f"{point['weight']:g}",
                *(percent(point[key]) for key in ("AP", "AP50", "AP75")),
                "yes" if point["chosen"] else "",
            ]
        )
        for point in results["weight_sweep"]
    ]
    header = ["Loss", "Weight", "AP", "AP50", "AP75", "Used"]
    return Table("Weight sweep on validation data, in percent", header, rows)


def nms_sweep_table(results: Record) -> Table:
    rows = [
        Row(
            [
                row_label(point),
                f"{point['iou_threshold']:g}",
                *(percent(point[key]) for key in ("AP", "AP50", "AP75")),
            ]
        )
        for point in results["nms_sweep"]
        if point["AP"] is not None
    ]
    return Table(
        "NMS threshold sweep, in percent", ["Row", "Threshold", "AP", "AP50", "AP75"], rows
    )


def main_tables(results: Record) -> list[Table]:
    """Those that have something to show."""
    scores = score_tables(results) if results["runs"] else []
    tables = [*scores, comparison_table(results)]
    tables += [weight_sweep_table(results), nms_sweep_table(results)]
    return [table for table in tables if table.rows]


def summary_sheet(results: Record) -> list[Sequence[str | float | None]]:
    """The papers' table as numbers for a spreadsheet, a line for each row."""
    baseline = results["summary"][0]
    from_baseline = {
        comparison["row"]: comparison
        for comparison in results["comparisons"]
        if comparison["against"]["row"] == baseline["row"]
    }
    header = ["loss", "nms", "weight", "seeds"]
    for key in results["figures"]:
        header += [key, f"{key}_std", f"{key}_relative_improvement"]
    sheet: list[Sequence[str | float | None]] = [
        [*header, "difference", "interval_low", "interval_high", "verdict"]
    ]
    for row in results["summary"]:
        fractions = []
        for key in results["figures"]:
            score = row[key] or {"mean": None, "std": None}
            fractions += [score["mean"], score["std"], _relative(row, baseline, key)]
        comparison = from_baseline.get(row["row"], {})
        fractions += [comparison.get("mean"), *(comparison.get("interval") or (None, None))]
        identity = [row["loss"], row["nms"], row["weight"], len(row["seeds"])]
        sheet.append([*identity, *map(_in_percent, fractions), comparison.get("verdict")])
    return sheet


def class_sheet(results: Record) -> list[Sequence[str | float | None]]:
    return [
        ["class", *map(row_label, results["summary"])],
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
    label, done, planned = row_label(row), len(row["seeds"]), row["planned_seeds"]
    failed = any(run["loss"] == row["loss"] and not run["tuning"] for run in results["failed"])
    if done < planned:
        label += f" [{done} of {planned} seeds]" if done else ""
    absent = NO_VALUE if done else "failed" if failed else "not run"
    cells = [_with_spread(row[key]) if row[key] else absent for key in keys]
    rows = [Row([label, f"{row['weight']:g}", *cells])]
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


def _with_spread(score: Record) -> str:
    spread = "" if score["std"] is None else f" ± {percent(score['std'])}"
    return percent(score["mean"]) + spread
