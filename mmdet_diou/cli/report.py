"""``mmdet-diou report``"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from mmdet_diou.study.results import Study


def report(
    studies: Annotated[
        list[Path],
        typer.Argument(metavar="DIR...", help="The --work-dir of `ablate`; several are joined."),
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Default: the study's folder, or work_dirs/report."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print results.json alone.")] = False,
) -> None:
    """Make the tables, figures and page of studies from what is on disk, finished or not."""
    from mmdet_diou.report import study_report

    _print_report(*study_report.report(*studies, out=out), as_json)


def print_study(study: "Study", as_json: bool = False) -> None:
    _print_report(study.path, study.results, as_json)


def _print_report(folder: Path, results: dict[str, Any], as_json: bool) -> None:
    """The answer comes last, where a terminal leaves it in view."""
    if as_json:
        print(json.dumps(results, indent=2))
        return

    from rich.console import Console

    from mmdet_diou.cli.score_table import plain
    from mmdet_diou.report import joined, study_tables, tables
    from mmdet_diou.report.study_report import PAGE
    from mmdet_diou.report.study_verdict import cautions, verdict

    if "studies" in results:
        shown, answer = [joined.joined_table(results)], results["answer"]
        notes = [f"{each['name']}: {n}" for each in results["studies"] for n in cautions(each)]
    else:
        shown, answer = study_tables.main_tables(results), " ".join(verdict(results))
        notes = cautions(results)
    # A file or a pipe has no edge at which to fold a table.
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 200
    for table in shown:
        console.print(plain(table.title), style="bold")
        console.print(tables.to_rich(table), "")
    console.print(plain(answer), style="bold", soft_wrap=True)
    for note in notes:
        console.print(plain(" ".join(note.split())), style="yellow", soft_wrap=True)
    console.print(plain(f"Report: {folder / PAGE}"), soft_wrap=True)
