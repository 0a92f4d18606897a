"""``mmdet-diou report``"""

from pathlib import Path
from typing import Annotated, Any

import typer


def report(
    study_dir: Annotated[Path, typer.Argument(metavar="DIR", help="The --work-dir of `ablate`.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print results.json alone.")] = False,
) -> None:
    """Make a study's tables and page again from what is on disk, finished or not."""
    print_report(study_dir, as_json)


def print_report(study_dir: Path, as_json: bool = False) -> dict[str, Any]:
    """Writes the report's files, prints the tables and the verdict, and returns the results."""
    import json

    from rich.console import Console

    from mmdet_diou.cli.score_table import plain
    from mmdet_diou.report import study_tables, study_verdict, tables
    from mmdet_diou.report.study_report import PAGE, write_report
    from mmdet_diou.study.folder import StudyFolder

    folder = StudyFolder(study_dir)
    results = write_report(folder)
    if as_json:
        print(json.dumps(results, indent=2))
        return results
    # A file or a pipe has no edge at which to fold a table.
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 200
    for table in study_tables.main_tables(results):
        console.print(plain(table.title), style="bold")
        console.print(tables.to_rich(table), "")
    console.print(plain(" ".join(study_verdict.verdict(results))), style="bold")
    for caution in study_verdict.cautions(results):
        console.print(plain(" ".join(caution.split())), style="yellow", soft_wrap=True)
    console.print(plain(f"Report: {folder.path / PAGE}"), soft_wrap=True)
    return results
