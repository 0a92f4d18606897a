"""Several studies, of other detectors or other data, in one table."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from mmdet_diou.evaluation.statistics import BETTER, EQUIVALENT, WITHIN_NOISE, WORSE
from mmdet_diou.report import study_tables
from mmdet_diou.report.study_tables import NO_VALUE, against_baseline
from mmdet_diou.report.tables import Row, Table
from mmdet_diou.study.results import RESULTS_VERSION, Record, Study

_MARKS = {BETTER: "↑ ", WORSE: "↓ ", EQUIVALENT: "≈ "}
_FIGURES = ("AP", "AP75")


def join(studies: Sequence[Study]) -> Record:
    """The content of a joined ``results.json``. Each study keeps its own verdicts."""
    named = [
        {"name": name, "folder": str(study.path), **study.results}
        for name, study in zip(_names(studies), studies, strict=True)
    ]
    rows: dict[str, Record] = {}
    for results in named:
        judged = against_baseline(results)
        for row in results["summary"]:
            entry = rows.setdefault(row["row"], {"row": row["row"], "label": row["label"]})
            verdicts = entry.setdefault("verdicts", {})
            if row["row"] in judged:
                verdicts[results["name"]] = judged[row["row"]]["verdict"]
    listed = list(rows.values())
    answer = _answer(listed, len(named))
    return {"format_version": RESULTS_VERSION, "answer": answer, "rows": listed, "studies": named}


def _names(studies: Sequence[Study]) -> list[str]:
    """By as little as tells them apart: the study, its data, both, or the folder."""
    own = [study.plan.name for study in studies]
    data = [Path(study.plan.data or "").name for study in studies]
    both = [f"{name}, {folder}" for name, folder in zip(own, data, strict=True)]
    choices = [own, data] if len(set(own)) == 1 or len(set(data)) == 1 else []
    choices += [both, [study.path.name for study in studies]]
    distinct = (names for names in choices if len(set(names)) == len(names) and all(names))
    return next(distinct, [str(study.path) for study in studies])


def _answer(rows: list[Record], count: int) -> str:
    tallies = {row["label"]: Counter(row["verdicts"].values()) for row in rows if row["verdicts"]}
    every = "both studies" if count == 2 else f"all {count} studies"
    if everywhere := [label for label, tally in tallies.items() if tally[BETTER] == count]:
        verb = "beats" if len(everywhere) == 1 else "each beat"
        lead = f"{', '.join(everywhere)} {verb} the baseline in {every}."
    elif any(tally[BETTER] for tally in tallies.values()):
        lead = f"No row is shown to beat the baseline in {every}, so see the one like yours."
    else:
        lead = f"No row is shown to beat the baseline in any of the {count} studies."
    details = [
        f"{label}: "
        + ", ".join(
            f"{verdict or 'unfinished'} in {tally[verdict]}"
            for verdict in (BETTER, WORSE, EQUIVALENT, WITHIN_NOISE, None)
            if tally[verdict]
        )
        + "."
        for label, tally in tallies.items()
    ]
    return " ".join([lead, *details])


def joined_table(joined: Record) -> Table:
    studies = joined["studies"]
    columns = [(results, key) for results in studies for key in _keys(results)]
    rows = []
    for entry in joined["rows"]:
        found = [(_row_of(results, entry), results, key) for results, key in columns]
        tex = next(filter(None, (study_tables.tex_of(row) for row, _, _ in found if row)), None)
        best = [
            place
            for place, (row, results, key) in enumerate(found, 1)
            if row and study_tables.is_best(results, row, key)
        ]
        rows.append(Row([entry["label"], *(_cell(*each) for each in found)], best=best, tex=tex))
    baselines = " or ".join(dict.fromkeys(each["summary"][0]["label"] for each in studies))
    protocols = ", ".join(dict.fromkeys(each["protocol"] for each in studies))
    return Table(
        f"Scores in percent ({protocols}; mean ± s.d. over seeds), with the highest mean in bold. "
        f"Against {baselines}, at 95% for each study: ↑ better, ↓ worse, ≈ equivalent, and with no "
        "mark within noise",
        ["Loss", *(study_tables.figure_label(key) for _, key in columns)],
        rows,
        key="studies",
        groups=[each["name"] for each in studies],
    )


def _keys(results: Record) -> list[str]:
    """By the overlap that the study's verdicts go by."""
    return [results["verdict_on"].replace("AP", figure) for figure in _FIGURES]


def _row_of(results: Record, entry: Record) -> Record | None:
    return next((row for row in results["summary"] if row["row"] == entry["row"]), None)


def _cell(row: Record | None, results: Record, key: str) -> str:
    if row is None or not row[key]:
        return NO_VALUE
    if key != results["verdict_on"]:
        return study_tables.percent(row[key]["mean"])
    verdict = against_baseline(results).get(row["row"], {}).get("verdict", "")
    done, planned = len(row["seeds"]), row["planned_seeds"]
    unfinished = f" [{done} of {planned} seeds]" if done < planned else ""
    return _MARKS.get(verdict, "") + study_tables.with_spread(row[key]) + unfinished


def joined_sheet(joined: Record) -> list[Sequence[str | float | None]]:
    """Each study's lines of ``results.csv``, under the columns that any of them has."""
    lines: list[dict] = []
    for results in joined["studies"]:
        header, *own = study_tables.summary_sheet(results)
        lines += [
            {"study": results["name"], **dict(zip(header, each, strict=True))} for each in own
        ]
    columns = list({column: None for line in lines for column in line})
    return [columns, *([line.get(column) for column in columns] for line in lines)]
