"""Every file of a report, made from what one study's folder holds, or several."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from mmdet_diou.errors import UserError
from mmdet_diou.files import atomic_writer, work_dirs, write_json
from mmdet_diou.output import OutputFolder
from mmdet_diou.report import joined, latex, pages, study_tables, tables
from mmdet_diou.report.study_charts import CHART_NAMES, Chart, Charts
from mmdet_diou.report.study_page import render_page, scored_epochs
from mmdet_diou.report.study_verdict import cautions, lead_and_rest, verdict
from mmdet_diou.study.folder import PLAN, StudyFolder
from mmdet_diou.study.results import Record, Study, load_study

PAGE = "report.html"
_FILES = ("results.json", "results.md", "results.tex", "results.csv", "per_class.csv", PAGE)
_FIGURES = "figures"
_OUR_FIGURE = re.compile(rf"/({'|'.join(CHART_NAMES)})(_\d+)?\.pdf$")


class Report(NamedTuple):
    folder: Path
    results: Record  # the content of results.json


def report(*studies: str | Path | Study, out: str | Path | None = None) -> Report:
    """Make the tables, figures and page of one study, or of several in one table.

    Args:
        studies: Each a ``--work-dir`` of ``ablate``, or what ``ablate`` returned.
        out: By default the one study's folder, or ``work_dirs/report`` for several.
    """
    loaded = [study if isinstance(study, Study) else load_study(study) for study in studies]
    paths = [study.path for study in loaded]
    if not paths:
        raise UserError("Name at least one study's folder.")
    if twice := [path for path in paths if paths.count(path) > 1]:
        raise UserError(f"The study {twice[0]} is named twice. Name each once.")
    data = [Path(study.plan.data) for study in loaded if study.plan.data]
    default = paths[0] if len(paths) == 1 else work_dirs(*data) / "report"
    folder = Path(out).expanduser() if out else default
    is_its_own = paths == [folder.resolve()]
    if not is_its_own and (folder / PLAN).exists():
        raise UserError(
            f"{folder} holds a study, whose own report would be lost. Name another --out."
        )
    guard = _guard(folder, "--out", [] if is_its_own else data)
    guard.check(_FILES)
    write = _write_joined if len(loaded) > 1 else _write_one
    return Report(folder, write(guard, *loaded))


def claim_report_folder(path: Path) -> None:
    """Refuses, before any training, a folder in which the report would replace a user's file."""
    figures = [f"{_FIGURES}/{file.name}" for file in path.glob(f"{_FIGURES}/*.pdf")]
    (guard := _guard(path, "--work-dir")).check([*_FILES, *filter(_OUR_FIGURE.search, figures)])
    if guard.files():
        with guard:  # lists those of release 0.1.0, while its study.json still vouches for them
            pass


def _guard(path: Path, option: str, data: Iterable[Path] = ()) -> OutputFolder:
    def unlisted(folder: Path) -> Iterable[str]:
        # That release wrote all of these together, and results.json first.
        is_reported = StudyFolder(folder).began_in_release1() and (folder / _FILES[0]).exists()
        return _FILES if is_reported else ()

    return OutputFolder(path, "report", option=option, data=data, unlisted=unlisted, wait=True)


def write_report(study: Study) -> Record:
    """Into the study's own folder. Returns the content of ``results.json``."""
    return _write_one(_guard(study.path, "--work-dir"), study)


def _write_one(guard: OutputFolder, study: Study) -> Record:
    results = study.results
    every_table = [*study_tables.main_tables(results), *study_tables.error_tables(results)]
    if results["runs"]:
        every_table.append(study_tables.class_table(results))
    charts = Charts(results).all(scored_epochs(study))
    files = {
        **_documents([" ".join(verdict(results)), *cautions(results)], every_table),
        "results.csv": tables.to_csv(study_tables.summary_sheet(results)),
        "per_class.csv": tables.to_csv(study_tables.class_sheet(results)),
        PAGE: render_page(study, charts),
    }
    return _save(guard, results, files, charts)


def _write_joined(guard: OutputFolder, *studies: Study) -> Record:
    results = joined.join(studies)
    table = joined.joined_table(results)
    sections = [
        {
            "name": each["name"],
            "verdict": " ".join(verdict(each)),
            "cautions": cautions(each),
            "chart": Charts(each).intervals() if each["comparisons"] else None,
            "table": study_tables.comparison_table(each),
        }
        for each in results["studies"]
    ]
    words = [results["answer"]]
    words += [f"{s['name']}: {' '.join([s['verdict'], *s['cautions']])}" for s in sections]
    lead = lead_and_rest(results["answer"])
    files = {
        **_documents(words, [table]),
        "results.csv": tables.to_csv(joined.joined_sheet(results)),
        PAGE: pages.render("joined.html", verdict=lead, joined=table, sections=sections),
    }
    charts = {f"intervals_{n}": s["chart"] for n, s in enumerate(sections, 1) if s["chart"]}
    return _save(guard, results, files, charts)


def _documents(paragraphs: list[str], every_table: list[tables.Table]) -> dict[str, str]:
    markdown = [*map(tables.markdown_text, paragraphs), *map(tables.to_markdown, every_table)]
    return {"results.md": "\n\n".join(markdown) + "\n", "results.tex": latex.document(every_table)}


def _save(
    guard: OutputFolder, results: Record, texts: dict[str, str], charts: dict[str, Chart]
) -> Record:
    files = {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
    files |= {f"{_FIGURES}/{name}.pdf": chart.pdf for name, chart in charts.items()}
    with guard:
        guard.claim([_FILES[0], *files])
        # A figure of rows that the study no longer has would pass for a current one.
        guard.remove(set(guard.files()) - {_FILES[0], *files})
        write_json(guard.path / _FILES[0], results)
        for name, content in files.items():
            with atomic_writer(guard.path / name) as stream:
                stream.write(content)
    return results
