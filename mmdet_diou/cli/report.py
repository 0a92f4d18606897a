"""``mmdet-diou report``"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from mmdet_diou.study.results import Study


def report(
    study_dir: Annotated[Path, typer.Argument(metavar="DIR", help="The --work-dir of `ablate`.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print results.json alone.")] = False,
) -> None:
    """Make a study's tables and page again from what is on disk, finished or not."""
    from mmdet_diou.report.study_report import write_report
    from mmdet_diou.study.results import load_study

    write_report(study := load_study(study_dir))
    print_study(study, as_json)


def print_study(study: "Study", as_json: bool = False) -> None:
    """Prints the tables and the verdict."""
    import json

    from rich.console import Console

    from mmdet_diou.cli.score_table import plain
    from mmdet_diou.report import study_tables, study_verdict, tables
    from mmdet_diou.report.study_report import PAGE

    results = study.results
    if as_json:
        print(json.dumps(results, indent=2))
        return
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
    console.print(plain(f"Report: {study.path / PAGE}"), soft_wrap=True)
