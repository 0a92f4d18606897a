"""Running a study: first the weight sweep, if there is one, then whatever runs are missing."""

import errno
from dataclasses import dataclass, field

from msgspec.structs import replace

from mmdet_diou.study.design import Design
from mmdet_diou.study.folder import StudyFolder
from mmdet_diou.study.job import Failure, Job, Launcher, Observer
from mmdet_diou.study.plan import Plan, Run
from mmdet_diou.study.sweeps import with_best_weights


def conduct(design: Design, launcher: Launcher, observer: Observer) -> list[Run]:
    """Does what the study's folder lacks, and returns the runs that failed.

    A run that fails does not stop the others. A full disk does, with an ``OSError``.
    """
    folder, plan = design.folder, design.plan
    recorder = _Recorder(folder, observer)

    def launch(runs: list[Run]) -> None:
        jobs = [
            Job(folder, run, design.config_of(run), variants)
            for run in runs
            if (variants := folder.missing(run, plan.variants(run)))
        ]
        if jobs:
            recorder.queued([job.run for job in jobs])
            launcher(jobs, recorder)

    with folder.locked():
        # Another command may have come and gone since the design was checked.
        folder.check_same_setup(plan)
        folder.discard_false_starts()
        if folder.exists() and folder.has_work():
            plan = _with_earlier_sweep(plan, folder)
        folder.write_truth(design.truth)
        folder.write_plan(plan)
        if design.plan.weight_sweep:
            launch(plan.weight_sweep)
            plan = with_best_weights(folder, plan)
            folder.write_plan(plan)
        if not design.request.sweep_only:
            launch(plan.runs())
    return recorder.failed


def _with_earlier_sweep(plan: Plan, folder: StudyFolder) -> Plan:
    """Weights that have been swept stay in the report, though this command sweeps none."""
    earlier = folder.read_plan()
    now = {loss.name: loss for loss in plan.losses}
    finished = [
        run
        for run in earlier.weight_sweep
        if now.get(run.loss.name, run.loss).weighted(run.loss.weight) == run.loss
        and not folder.missing(run, [plan.plain_nms])
    ]
    return replace(
        plan,
        weight_sweep=plan.weight_sweep or finished,
        tuning_setup=plan.tuning_setup or earlier.tuning_setup,
    )


@dataclass(frozen=True)
class _Recorder:
    """Writes each failure down. It is done here because a process that crashed cannot."""

    folder: StudyFolder
    observer: Observer
    failed: list[Run] = field(default_factory=list)

    def queued(self, runs: list[Run]) -> None:
        self.observer.queued(runs)

    def progressed(self, run: Run, done_steps: int, total_steps: int) -> None:
        self.observer.progressed(run, done_steps, total_steps)

    def ended(self, run: Run, failure: Failure | None) -> None:
        if failure and failure.disk_full:
            raise OSError(errno.ENOSPC, failure.cause)
        if failure:
            self.folder.write_failure(run, failure.cause, failure.details)
            self.failed.append(run)
        self.observer.ended(run, failure)
