"""Every file of a study's report, made from what its folder holds."""

from mmdet_diou.files import write_json, write_text
from mmdet_diou.report import study_tables, tables
from mmdet_diou.report.study_page import render_page
from mmdet_diou.report.study_verdict import cautions, verdict
from mmdet_diou.study.folder import StudyFolder
from mmdet_diou.study.results import Record, collect

PAGE = "report.html"


def write_report(folder: StudyFolder) -> Record:
    """Returns the content of ``results.json``."""
    plan = folder.read_plan()
    results = collect(folder, plan)
    write_json(folder.path / "results.json", results)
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
        PAGE: render_page(folder, plan, results),
    }
    for name, text in files.items():
        write_text(folder.path / name, text)
    return results
