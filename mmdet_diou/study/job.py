"""One run's work, the same under every launcher: train, detect once, score each NMS variant."""

import errno
import importlib
import platform
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any, Protocol

from mmdet_diou.errors import Diverged, UserError
from mmdet_diou.study.folder import StudyFolder
from mmdet_diou.study.plan import Nms, Run

_SCORING_RULES = ("protocol", "plus_one", "max_detections")
_PACKAGES = ("mmdet-diou", "torch", "torchvision", "mmdet", "mmengine", "numba", "numpy")

OnProgress = Callable[[int, int], None]


@dataclass(frozen=True)
class Job:
    folder: StudyFolder
    run: Run
    cfg: Any
    variants: list[Nms]
    import_paths: list[str] = field(default_factory=lambda: list(sys.path))


@dataclass(frozen=True)
class Failure:
    cause: str
    details: str = ""
    disk_full: bool = False


class Observer(Protocol):
    """Told what the runs are doing, from any thread."""

    def queued(self, runs: list[Run]) -> None: ...
    def progressed(self, run: Run, done_steps: int, total_steps: int) -> None: ...
    def ended(self, run: Run, failure: Failure | None) -> None: ...


class Launcher(Protocol):
    @property
    def processes(self) -> int:
        """Of one run."""

    @property
    def cores(self) -> int:
        """That the runs share; 1 where each run has a device or an allocation of its own."""

    def __call__(self, jobs: list[Job], observer: Observer) -> None:
        """Returns when each job has ended, and ``observer`` has heard how."""


def execute(job: Job, on_progress: OnProgress | None = None) -> Failure | None:
    """Does what is missing of ``job``."""
    try:
        with job.folder.run_lock(job.run):
            if variants := job.folder.missing(job.run, job.variants):
                job.folder.clear_failure(job.run)
                score(job, variants, train(job, on_progress))
    except Exception as error:
        return failure_of(error)
    return None


def train(job: Job, on_progress: OnProgress | None = None) -> dict[str, Any]:
    from mmdet_diou.engine import run

    sys.path += [path for path in job.import_paths if path not in sys.path]
    # Reading a config's file imports these, but this config came by pickle.
    imports = job.cfg.get("custom_imports", {}).get("imports", [])
    for module in (*([imports] if isinstance(imports, str) else imports), *job.run.loss.modules):
        importlib.import_module(module)
    return run.train(job.cfg, job.folder.run_dir(job.run), resume=True, on_progress=on_progress)


def score(job: Job, variants: list[Nms], metrics: dict[str, Any]) -> None:
    """By the rules under which the run scored itself, which ``metrics`` names."""
    from mmdet_diou.config.binding import reported_truth
    from mmdet_diou.engine import run
    from mmdet_diou.evaluation import evaluate
    from mmdet_diou.evaluation.protocols import OVERLAPS

    found = run.detect(
        job.cfg, job.folder.run_dir(job.run), {nms.key: nms.config for nms in variants}
    )
    truth = reported_truth(job.cfg)
    rules = {key: metrics[key] for key in _SCORING_RULES if key in metrics}
    about = {"train_split": metrics["train_split"], **_environment()}
    for nms in variants:
        scores = {
            overlap: evaluate(truth, found[nms.key], overlap=overlap, **rules).to_json()
            for overlap in OVERLAPS
        }
        job.folder.write_result(job.run, nms, found[nms.key], {"scores": scores, **about})


def failure_of(error: BaseException) -> Failure:
    details = "".join(traceback.format_exception(error))
    if is_disk_full(error):
        return Failure("The disk is full.", details, disk_full=True)
    cause = (
        str(error)
        if isinstance(error, UserError | Diverged)
        else f"{type(error).__name__}: {error}"
    )
    return Failure(cause.strip(), details)


def is_disk_full(error: BaseException | None) -> bool:
    # torch.save reports it as a RuntimeError, raised while it handles the OSError.
    while error is not None:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return True
        error = error.__cause__ or error.__context__
    return False


def _environment() -> dict[str, Any]:
    import torch

    versions = {name: metadata.version(name) for name in _PACKAGES}
    on_gpu = torch.cuda.is_available()
    return {
        "versions": {"python": platform.python_version(), **versions},
        "device": torch.cuda.get_device_name() if on_gpu else f"CPU ({platform.machine()})",
    }
