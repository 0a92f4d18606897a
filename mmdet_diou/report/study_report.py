"""Every file of a study's report, made from what its folder holds."""

from collections.abc import Iterable
from pathlib import Path

from mmdet_diou.files import write_json, write_text
from mmdet_diou.output import OutputFolder
from mmdet_diou.report import study_tables, tables
from mmdet_diou.report.study_page import render_page
from mmdet_diou.report.study_verdict import cautions, verdict
from mmdet_diou.study.folder import StudyFolder
from mmdet_diou.study.results import Record, Study

PAGE = "report.html"
_FILES = ("results.json", "results.md", "results.tex", "results.csv", "per_class.csv", PAGE)


def claim_report_folder(path: Path) -> None:
    """Refuses, before any training, a folder in which the report would replace a user's file."""
    (guard := _guard(path)).check(_FILES)
    if guard.files():
        with guard:  # lists those of release 0.1.0, while its study.json still vouches for them
            pass


def _guard(path: Path) -> OutputFolder:
    def unlisted(folder: Path) -> Iterable[str]:
        # That release wrote all of these together, and results.json first.
        is_reported = StudyFolder(folder).began_in_release1() and (folder / _FILES[0]).exists()
        return _FILES if is_reported else ()

    return OutputFolder(path, "report", _FILES, option="--work-dir", unlisted=unlisted, wait=True)


def write_report(study: Study) -> Record:
    """Returns the content of ``results.json``."""
    results = study.results
    every_table = study_tables.main_tables(results)
    if results["runs"]:
        every_table.append(study_tables.class_table(results))
    words = [" ".join(verdict(results)), *cautions(results)]
    markdown = [*map(tables.markdown_text, words), *map(tables.to_markdown, every_table)]
    files = {
        "results.md": "\n\n".join(markdown) + "\n",
        "results.tex": "\n\n".join(map(tables.to_latex, every_table)) + "\n",
        "results.csv": tables.to_csv(study_tables.summary_sheet(results)),
        "per_class.csv": tables.to_csv(study_tables.class_sheet(results)),
        PAGE: render_page(study),
    }
    with _guard(study.path):
        write_json(study.path / "results.json", results)
        for name, text in files.items():
            write_text(study.path / name, text)
    return results
