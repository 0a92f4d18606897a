"""Running a study: first the tuning, if there is any, then whatever runs are missing."""

import errno
from collections.abc import Sequence
from typing import Any

from mmdet_diou.errors import UserError
from mmdet_diou.study.job import Failure, Job, Launcher, Observer
from mmdet_diou.study.plan import Plan, Row, by_run
from mmdet_diou.study.planner import Planner
from mmdet_diou.study.results import Study


def conduct(planner: Planner, launcher: Launcher, observer: Observer) -> Study:
    """Does what the study's folder lacks.

    A run that fails does not stop the others. A full disk does, with an ``OSError``, and so does a
    change to the inputs, with a ``UserError``.
    """
    folder, recorder = planner.folder, _Recorder(observer)

    def launch(rows: Sequence[Row]) -> None:
        if jobs := planner.jobs(rows):
            recorder.queued(jobs)
            launcher(jobs, recorder)

    def planned(seeds: dict[str, int]) -> Plan:
        folder.write_plan(plan := planner.plan(seeds))
        return plan

    with folder.locked(planner.spec.data):
        if folder.earlier_plan() != planner.earlier:
            raise UserError(f"Another command has just changed {folder.path}. Run this one again.")
        seeds: dict[str, int] = {}
        folder.write_truth(planner.truth, planner.plan().truth)
        launch(planned(seeds).trials)
        plan = planned(seeds)
        while not planner.spec.tune_only:
            recorder.has_failure = False
            launch(plan.reported)
            # Finished runs are reused, so a study that was stopped takes the same steps again.
            more = [] if recorder.has_failure else Study(folder, plan).needs_seed()
            if not more:
                break
            seeds |= {row.name: row.seeds + 1 for row in more}
            observer.noted(f"One more seed for {', '.join(row.label for row in more)}.")
            plan = planned(seeds)
    return Study(folder, plan)


def listing(planner: Planner) -> list[dict[str, Any]]:
    """Each run, and whether it is done. A weight that tuning has yet to choose is ``None``."""
    folder, plan = planner.folder, planner.plan()
    tuning = {job.run.training.loss for job in planner.jobs(plan.trials)}
    reported = [] if planner.spec.tune_only else by_run(plan.reported)
    return [
        {
            "loss": run.training.loss,
            "weight": run.training.weight
            if (known := run.tuning or run.training.loss not in tuning)
            else None,
            "varied": rows[0].varied,
            "tuned": rows[0].tuned if known else {},
            "seed": run.seed,
            "tuning": run.tuning,
            "nms": list(dict.fromkeys(row.inference.nms for row in rows)),
            "done": known and all(folder.has_result(run, row.inference) for row in rows),
        }
        for run, rows in (*by_run(plan.trials), *reported)
    ]


class _Recorder(Observer):
    """Writes each failure down. It is done here because a process that crashed cannot."""

    def __init__(self, observer: Observer) -> None:
        self._observer, self.has_failure = observer, False

    def noted(self, *lines: str) -> None:
        self._observer.noted(*lines)

    def queued(self, jobs: list[Job]) -> None:
        self._observer.queued(jobs)

    def progressed(self, job: Job, done_steps: int, total_steps: int) -> None:
        self._observer.progressed(job, done_steps, total_steps)

    def ended(self, job: Job, failure: Failure | None) -> None:
        if failure and failure.disk_full:
            raise OSError(errno.ENOSPC, failure.cause)
        if failure and failure.ends_study:
            raise UserError(failure.cause)
        if failure:
            job.folder.write_failure(job.run, failure.cause, failure.details)
            self.has_failure = True
        self._observer.ended(job, failure)
