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
from mmdet_diou.study.job import Failure, Job
from mmdet_diou.study.progress import Lines


class StudyProgress(Lines):
    """On standard error. Where that is no terminal, there are only the lines."""

    def __init__(self) -> None:
        super().__init__()
        console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        self.bars = Progress(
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
        self._whole = self.bars.add_task("", visible=False)
        self._tasks: dict[str, TaskID] = {}

    def noted(self, *lines: str) -> None:
        for line in lines:
            self.bars.console.print(plain(line), soft_wrap=True)

    def queued(self, jobs: list[Job]) -> None:
        super().queued(jobs)
        self.bars.reset(
            self._whole, total=len(jobs), description=f"{len(jobs)} run(s)", visible=True
        )

    def progressed(self, job: Job, done_steps: int, total_steps: int) -> None:
        super().progressed(job, done_steps, total_steps)
        key = job.run.key
        if key not in self._tasks:
            self._tasks[key] = self.bars.add_task(f"  {plain(job.label)}", total=None)
        if total_steps:
            self.bars.update(self._tasks[key], completed=done_steps, total=total_steps)
            self.bars.update(self._whole, completed=self.runs_done)

    def ended(self, job: Job, failure: Failure | None) -> None:
        if job.run.key in self._tasks:
            self.bars.remove_task(self._tasks.pop(job.run.key))
        super().ended(job, failure)
        self.bars.update(self._whole, completed=self.runs_done)
