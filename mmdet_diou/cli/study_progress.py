"""Progress bars for a study: one for the whole, and one for each run under way."""

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from mmdet_diou.cli.score_table import plain
from mmdet_diou.study.job import Failure
from mmdet_diou.study.plan import Run


class StudyProgress(Progress):
    """On standard error. Where that is no terminal, there is only a line as each run ends."""

    def __init__(self) -> None:
        console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        super().__init__(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TimeRemainingColumn(),
            console=console,
            transient=True,
            refresh_per_second=2,
            speed_estimate_period=600,
            disable=not console.is_terminal,
        )
        self._whole = self.add_task("", visible=False)
        self._bars: dict[str, TaskID] = {}
        self._shares: dict[str, float] = {}
        self._ended = 0

    def queued(self, runs: list[Run]) -> None:
        self._shares, self._ended = {run.key: 0.0 for run in runs}, 0
        self.reset(self._whole, total=len(runs), description=f"{len(runs)} run(s)", visible=True)
        self.console.print(f"{len(runs)} run(s) to do")

    def progressed(self, run: Run, done_steps: int, total_steps: int) -> None:
        if run.key not in self._bars:
            self._bars[run.key] = self.add_task(f"  {plain(str(run))}", total=None)
        if total_steps:
            self.update(self._bars[run.key], completed=done_steps, total=total_steps)
            self._count(run, done_steps / total_steps)

    def ended(self, run: Run, failure: Failure | None) -> None:
        if run.key in self._bars:
            self.remove_task(self._bars.pop(run.key))
        self._count(run, 1.0)
        self._ended += 1
        outcome = f"FAILED. {' '.join(failure.cause.split())}" if failure else "done"
        self.console.print(
            plain(f"[{self._ended}/{len(self._shares)}] {run}: {outcome}"),
            style="red" if failure else None,
            soft_wrap=True,
        )

    def _count(self, run: Run, share: float) -> None:
        self.advance(self._whole, share - self._shares[run.key])
        self._shares[run.key] = share
