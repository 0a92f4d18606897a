"""What ``train`` and ``test`` show while they work. Under torchrun only rank 0 speaks."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from mmdet_diou.engine.run_folder import CONFIG
from mmdet_diou.files import work_dirs


def _is_rank_zero() -> bool:
    return os.environ.get("RANK", "0") == "0"


def default_work_dir(config: Path, data: Path | None) -> Path:
    name = config.resolve().parent.name if config.name == CONFIG else config.stem
    return work_dirs(data) / name


def say(*lines: str) -> None:
    if _is_rank_zero():
        print(*lines, sep="\n", file=sys.stderr)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """A function of the steps done and their total. Meanwhile standard output stays clean."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn())
    console = Console(stderr=True, quiet=not _is_rank_zero())
    bar = Progress(*columns, console=console, transient=True, refresh_per_second=2)
    with redirect_stdout(sys.stderr), bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
