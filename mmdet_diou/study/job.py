"""One run's work, the same under every launcher: train, then detect for each of its rows."""

import errno
import platform
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import metadata
from typing import TYPE_CHECKING, Any, Protocol

import msgspec

from mmdet_diou.annotations.forms import Annotations, Detections
from mmdet_diou.annotations.memory import looking_once
from mmdet_diou.errors import Diverged, NoRunCanGoOn, UserError
from mmdet_diou.evaluation import evaluate
from mmdet_diou.evaluation.protocols import OVERLAPS
from mmdet_diou.study.folder import StudyFolder
from mmdet_diou.study.plan import Inference, Run, Scoring

if TYPE_CHECKING:
    from mmdet_diou.study.shared_config import Checked

_PACKAGES = ("mmdet-diou", "torch", "torchvision", "mmdet", "mmengine", "numba", "numpy")

OnProgress = Callable[[int, int], None]


@dataclass(frozen=True)
class Pass:
    """One pass of the network over the test images, and the NMS variants that share it."""

    cfg: Any
    variants: list[tuple[Inference, dict[str, Any] | None]]


@dataclass(frozen=True)
class Job:
    folder: StudyFolder
    run: Run
    label: str
    cfg: Any
    passes: list[Pass]
    planned_with: "Checked"
    code: dict[str, str]
    scoring: Scoring
    device: str = "auto"
    import_paths: list[str] = field(default_factory=lambda: list(sys.path))

    def missing(self) -> list[Inference]:
        wanted = [inference for each in self.passes for inference, _ in each.variants]
        return [each for each in wanted if not self.folder.has_result(self.run, each)]


@dataclass(frozen=True)
class Failure:
    cause: str
    details: str = ""
    disk_full: bool = False
    ends_study: bool = False  # since every other run would meet it too


class Observer:
    """Told what the runs are doing, from any thread. This one keeps quiet."""

    def noted(self, *lines: str) -> None: ...
    def queued(self, jobs: list[Job]) -> None: ...
    def progressed(self, job: Job, done_steps: int, total_steps: int) -> None: ...
    def ended(self, job: Job, failure: Failure | None) -> None: ...


class Launcher(Protocol):
    @property
    def processes(self) -> int:
        """Of one run."""

    def cores(self, device: str) -> int:
        """That the runs share; 1 where each run has a device or an allocation of its own."""

    def __call__(self, jobs: list[Job], observer: Observer) -> None:
        """Returns when each job has ended, and ``observer`` has heard how."""


def execute(job: Job, on_progress: OnProgress | None = None) -> Failure | None:
    """Does what is missing of ``job``."""
    try:
        with job.folder.run_lock(job.run):
            if job.missing():
                job.folder.clear_failure(job.run)
                _detect(job, train(job, on_progress))
    except Exception as error:
        return failure_of(error)
    return None


@looking_once()
def train(job: Job, on_progress: OnProgress | None = None) -> dict[str, Any]:
    from mmdet_diou.config.fingerprint import digest
    from mmdet_diou.config.load import import_custom_modules
    from mmdet_diou.engine import run

    sys.path += [path for path in job.import_paths if path not in sys.path]
    _check_code(job)
    # Reading a config's file imports these, but this config came by pickle.
    import_custom_modules(job.cfg)
    device = _device(job)
    scored_by = digest(_check_data(job).scoring)
    metrics = run.train(job.cfg, job.folder.run_dir(job.run), True, on_progress, device=device)
    if metrics and job.folder.read_scored_by(job.run) is None:  # only the first rank has metrics
        job.folder.write_scored_by(job.run, scored_by)
    return metrics


def _detect(job: Job, metrics: dict[str, Any]) -> None:
    from mmdet_diou.engine import run
    from mmdet_diou.engine.device import describe
    from mmdet_diou.engine.held_out import scored_truth

    device, missing = _device(job), job.missing()
    record = {
        "train_split": metrics["train_split"],
        "versions": {"python": platform.python_version(), **_versions()},
        "device": describe(device),
    }
    for each in job.passes:
        variants = {inference.key: nms for inference, nms in each.variants if inference in missing}
        if variants:
            found = run.detect(each.cfg, job.folder.run_dir(job.run), variants, device=device)
            truth = scored_truth(each.cfg) if job.run.tuning else None
            _check_data(job)
            for inference, _ in each.variants:
                if inference.key in found:
                    store(job, inference, found[inference.key], record, truth)


def store(
    job: Job,
    inference: Inference,
    found: Detections,
    record: dict[str, Any],
    validation: Annotations | None,
) -> None:
    """A reported run is scored by the report, so that all are scored on the same labels."""
    if validation is not None:
        rules = msgspec.structs.asdict(job.scoring)
        scores = {
            overlap: evaluate(validation, found, overlap=overlap, **rules).to_json()
            for overlap in OVERLAPS
        }
        record = {**record, "scores": scores}
    job.folder.write_result(job.run, inference, found, record)


def _device(job: Job) -> str:
    from mmdet_diou.engine.device import choose

    try:
        return choose(job.device)
    except UserError as error:
        raise NoRunCanGoOn(str(error)) from None


def _check_code(job: Job) -> None:
    from mmdet_diou.config.code import current_code

    now = current_code(job.code)
    _refuse_changes([f"{name} was edited" for name in job.code if now.get(name) != job.code[name]])


def _check_data(job: Job) -> Any:
    """Returns the fingerprint. The reported labels may change, since the study has a copy."""
    from mmdet_diou.config.fingerprint import changes
    from mmdet_diou.study.shared_config import checked

    then, now = job.planned_with.fingerprint, checked(job.planned_with.cfg).fingerprint
    parts = ["training", "detecting", *(["scoring"] if job.run.tuning else [])]
    _refuse_changes([c for part in parts for c in changes(getattr(then, part), getattr(now, part))])
    return now


def _refuse_changes(found: list[str]) -> None:
    if found:
        raise NoRunCanGoOn(
            f"While the study ran, {' and '.join(found)}. No finished run is lost: run the "
            "command again, after undoing that if it was a slip."
        )


def _versions() -> dict[str, str]:
    """Without a package that is installed under another name, as a fork is."""
    return {
        name: found.version for name in _PACKAGES for found in metadata.distributions(name=name)
    }


def failure_of(error: BaseException) -> Failure:
    details = "".join(traceback.format_exception(error))
    if is_disk_full(error):
        return Failure("The disk is full.", details, disk_full=True)
    cause = (
        str(error)
        if isinstance(error, UserError | Diverged)
        else f"{type(error).__name__}: {error}"
    )
    return Failure(cause.strip(), details, ends_study=isinstance(error, NoRunCanGoOn))


def is_disk_full(error: BaseException | None) -> bool:
    # torch.save reports it as a RuntimeError, raised while it handles the OSError.
    while error is not None:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return True
        error = error.__cause__ or error.__context__
    return False
