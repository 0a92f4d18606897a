"""What a study says while it runs, in lines that suit a log as well as a terminal."""

import sys
import time
from collections.abc import Callable

from mmdet_diou.study.job import Failure, Job, Observer

_SECONDS_TO_TAKE_THE_PACE = 60
_UNITS = (("days", 86_400), ("hours", 3600), ("minutes", 60))


class Lines(Observer):
    """On standard error: what is to do, soon how long that will take, and each run's end."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._begin(0)

    def _begin(self, total: int) -> None:
        self._waiting = self._total = total
        self._shares: dict[str, float] = {}
        self._gained = 0.0
        self._since: float | None = None
        self._has_told_pace = False

    @property
    def runs_done(self) -> float:
        """With the parts of those under way."""
        return sum(list(self._shares.values()))  # a copy, since other threads add to it

    def noted(self, *lines: str) -> None:
        print(*lines, sep="\n", file=sys.stderr)

    def queued(self, jobs: list[Job]) -> None:
        self._begin(len(jobs))
        lengths = dict.fromkeys(_length(job) for job in jobs)
        self.noted(f"{len(jobs)} run(s) to do, of {' or '.join(lengths)}")

    def progressed(self, job: Job, done_steps: int, total_steps: int) -> None:
        if not total_steps:
            return
        share = done_steps / total_steps
        # A resumed run begins with steps that took no time now.
        self._gained += max(0, share - self._shares.get(job.run.key, share))
        self._shares[job.run.key] = share
        self._since = self._clock() if self._since is None else self._since
        seconds = self._clock() - self._since
        if self._gained and seconds >= _SECONDS_TO_TAKE_THE_PACE and not self._has_told_pace:
            self._has_told_pace = True
            self._tell_pace((self._total - self.runs_done) * seconds / self._gained)

    def _tell_pace(self, seconds_left: float) -> None:
        for unit, size in _UNITS:
            if seconds_left >= 2 * size:
                self.noted(f"At this pace, about {seconds_left / size:.0f} {unit} are left.")
                return

    def ended(self, job: Job, failure: Failure | None) -> None:
        self._waiting -= 1
        self._shares[job.run.key] = 1.0
        outcome = f"FAILED. {' '.join(failure.cause.split())}" if failure else "done"
        self.noted(f"[{self._total - self._waiting}/{self._total}] {job.label}: {outcome}")


def _length(job: Job) -> str:
    loop = job.cfg.train_cfg
    return f"{loop.max_epochs} epoch(s)" if loop.get("max_epochs") else f"{loop.max_iters} step(s)"
