"""A study's folder: the only code that knows its layout.

::

    study.json                  the plan, with the format version
    truth.npz                   the reported split, so that a report needs only the images
    runs/<run>/                 what `mmdet-diou train` writes, and:
        nms/<variant>.npz       detections
        nms/<variant>.json      their scores; written last, so it marks the variant as done
        failure.json            why the last attempt failed
        cluster_job.json        the id of its Slurm job, until that is seen to end
    tuning/<run>/               the same, for a weight sweep
    logs/                       what workers and cluster jobs print

Each file is replaced whole, so a reader needs no lock.
"""

import difflib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from filelock import FileLock, Timeout

from mmdet_diou.annotations.forms import Annotations, Detections
from mmdet_diou.errors import UserError
from mmdet_diou.files import atomic_writer, write_json
from mmdet_diou.study.plan import FORMAT_VERSION, Nms, Plan, Run, Setup

_TRUTH_ARRAYS = ("image_sizes", "boxes", "image_indices", "labels", "ignored", "areas")
_TRUTH_NAMES = ("classes", "category_ids", "image_ids", "image_names", "sources")
_DETECTION_ARRAYS = ("boxes", "scores", "image_indices", "labels")
_DIFF_LINES = 12


class StudyFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.logs = self.path / "logs"
        self._plan_file = self.path / "study.json"

    def exists(self) -> bool:
        return self._plan_file.is_file()

    def run_dir(self, run: Run) -> Path:
        return self.path / run.key

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Held by the one command that runs the study. The system frees it when that dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise UserError(
                f"Another command is running the study in {self.path}. Wait for it, or give "
                "another --work-dir. `mmdet-diou report` shows how far it is."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def run_lock(self, run: Run) -> FileLock:
        """Held while a run is trained and scored, by a process that may outlive the command."""
        run_dir = self.run_dir(run)
        run_dir.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(run_dir.with_name(f".{run_dir.name}.lock"))

    def read_plan(self) -> Plan:
        if not self.exists():
            raise UserError(
                f"{self.path} holds no study.json. Name the --work-dir of `mmdet-diou ablate`."
            )
        try:
            content = msgspec.json.decode(self._plan_file.read_bytes(), type=dict)
            if (version := content.get("format_version")) != FORMAT_VERSION:
                raise UserError(
                    f"{self._plan_file} has format version {version}, and this mmdet-diou reads "
                    f"version {FORMAT_VERSION}. Use the release that wrote it, or a new --work-dir."
                )
            return msgspec.convert(content, Plan)
        except msgspec.DecodeError as error:
            raise UserError(
                f"{self._plan_file} is damaged ({error}). Restore it, or give a new --work-dir."
            ) from None

    def write_plan(self, plan: Plan) -> None:
        write_json(self._plan_file, msgspec.to_builtins(plan))

    def has_work(self) -> bool:
        """Whether any run got as far as a checkpoint or a score, or may yet on a cluster."""
        signs = ("*.pth", "nms/*.json", "cluster_job.json")
        return any(any(self.path.glob(f"*/*/{sign}")) for sign in signs)

    def discard_false_starts(self) -> None:
        """Where there is no work to lose, a corrected config may start afresh in the folder."""
        if self.exists() and not self.has_work():
            plan = self.read_plan()
            for run in (*plan.weight_sweep, *plan.runs()):
                shutil.rmtree(self.run_dir(run), ignore_errors=True)

    def check_same_setup(self, plan: Plan) -> None:
        """Refuses a plan whose runs could not be compared with those that are here."""
        if not self.exists():
            if self.path.is_file():
                raise UserError(f"{self.path} is a file. Give a folder as --work-dir.")
            for name in ("runs", "tuning", "config.py", "report.html", "results.json"):
                if (self.path / name).exists():
                    raise UserError(
                        f"{self.path} holds {name}, but no study. Give another --work-dir."
                    )
            return
        if not self.has_work():
            return
        old = self.read_plan()
        if old.threads != plan.threads:
            change = f"--threads {old.threads}, not {plan.threads}"
        elif old.processes != plan.processes:
            change = f"{old.processes} process(es) a run, not {plan.processes}"
        else:
            change = _change(old.setup, plan.setup) or _change(old.tuning_setup, plan.tuning_setup)
        if change:
            raise UserError(
                f"The runs in {self.path} were made with {change}\nThey cannot be compared with "
                "new ones. Undo the change to go on with them, or give another --work-dir."
            )

    def write_truth(self, truth: Annotations) -> None:
        names = {
            "format": truth.format,
            "split": truth.split,
            **{name: getattr(truth, name) for name in _TRUTH_NAMES},
            "image_paths": [path and str(path.absolute()) for path in truth.image_paths],
        }
        arrays = {name: getattr(truth, name) for name in _TRUTH_ARRAYS}
        with atomic_writer(self.path / "truth.npz") as stream:
            np.savez_compressed(stream, names=json.dumps(names), **arrays)

    def read_truth(self) -> Annotations:
        with np.load(self.path / "truth.npz") as saved:
            names = json.loads(str(saved["names"]))
            fields: dict[str, Any] = {name: tuple(names[name]) for name in _TRUTH_NAMES}
            fields |= {name: saved[name] for name in _TRUTH_ARRAYS}
            return Annotations(
                format=names["format"],
                split=names["split"],
                image_paths=tuple(path and Path(path) for path in names["image_paths"]),
                **fields,
            )

    def write_result(self, run: Run, nms: Nms, found: Detections, record: dict[str, Any]) -> None:
        with atomic_writer(self._result_file(run, nms, ".npz")) as stream:
            np.savez(stream, **{name: getattr(found, name) for name in _DETECTION_ARRAYS})
        write_json(self._result_file(run, nms, ".json"), record)

    def missing(self, run: Run, variants: list[Nms]) -> list[Nms]:
        distinct = {nms.key: nms for nms in variants}.values()
        return [nms for nms in distinct if not self._result_file(run, nms, ".json").is_file()]

    def read_result(self, run: Run, nms: Nms) -> dict[str, Any] | None:
        """``{"scores": {overlap: what the evaluator gave}, "versions", "device"}``."""
        return _read_json(self._result_file(run, nms, ".json"))

    def read_detections(self, run: Run, nms: Nms) -> Detections:
        with np.load(self._result_file(run, nms, ".npz")) as saved:
            return Detections(**saved)

    def read_history(self, run: Run) -> list[dict[str, float]]:
        return _read_json(self.run_dir(run) / "history.json") or []

    def write_failure(self, run: Run, cause: str, details: str) -> None:
        write_json(self.run_dir(run) / "failure.json", {"cause": cause, "details": details})

    def clear_failure(self, run: Run) -> None:
        (self.run_dir(run) / "failure.json").unlink(missing_ok=True)

    def read_failure(self, run: Run) -> str | None:
        failure = _read_json(self.run_dir(run) / "failure.json")
        return failure["cause"] if failure else None

    def write_cluster_job(self, run: Run, job_id: str) -> None:
        write_json(self.run_dir(run) / "cluster_job.json", job_id)

    def clear_cluster_job(self, run: Run) -> None:
        (self.run_dir(run) / "cluster_job.json").unlink(missing_ok=True)

    def read_cluster_job(self, run: Run) -> str | None:
        return _read_json(self.run_dir(run) / "cluster_job.json")

    def _result_file(self, run: Run, nms: Nms, suffix: str) -> Path:
        return self.run_dir(run) / "nms" / f"{nms.key}{suffix}"


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise UserError(
            f"{path} is damaged ({error}). Delete it, and run the study again."
        ) from None


def _change(old: Setup | None, new: Setup | None) -> str:
    if old is None or new is None or old == new:
        return ""
    if old.config == new.config:
        return "other data: its images or annotations have changed since."
    lines = difflib.unified_diff(old.config.splitlines(), new.config.splitlines(), lineterm="", n=0)
    changed = [f"  {line[0]} {line[1:].strip()}" for line in list(lines)[2:] if line[0] in "+-"]
    return "another config (- then, + now):\n" + "\n".join(changed[:_DIFF_LINES])
