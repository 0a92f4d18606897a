"""What ``train`` and ``test`` show while they work. Under torchrun only rank 0 speaks."""

import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import Any


def is_rank_zero() -> bool:
    return os.environ.get("RANK", "0") == "0"


def parsed_options(pairs: list[str] | None) -> dict[str, Any]:
    if not pairs:
        return {}
    from mmdet_diou.config.load import parse_options  # imports mmengine

    return parse_options(pairs)


def say(*lines: str) -> None:
    from mmdet_diou.cli.score_table import plain

    for line in lines if is_rank_zero() else ():
        print(plain(line), file=sys.stderr)


def print_metrics(metrics: Mapping[str, Any], as_json: bool = False) -> None:
    from mmdet_diou.cli.score_table import print_scores

    if metrics and as_json:
        print(json.dumps(metrics, indent=2))
    elif "AP" in metrics:
        print_scores(metrics)
    elif metrics:
        say("The detections are exported to the evaluator's outfile_prefix, with no score.")


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """A function of the steps done and their total. Meanwhile standard output stays clean."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn())
    console = Console(stderr=True, quiet=not (is_rank_zero() and sys.stderr.isatty()))
    bar = Progress(*columns, console=console, transient=True, refresh_per_second=2)
    with redirect_stdout(sys.stderr), bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
