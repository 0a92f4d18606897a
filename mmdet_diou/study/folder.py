"""A study's folder: the only code that knows its layout.

::

    study.json                  the plan, with the format version
    truth.npz                   the reported split, on which every run is scored
    runs/<run>/                 what `mmdet-diou train` writes, and:
        nms/<inference>.npz     detections
        nms/<inference>.json    what made them; written last, so it marks them as whole
        scored_by.json          a digest of the labels and rules behind the APs in history.json
        failure.json            why the last attempt failed
        cluster_job.json        the id of its Slurm job, until that is seen to end
    tuning/<run>/               the same, for --tune, with the validation scores in nms/*.json
    logs/                       what workers and cluster jobs print

Each file is replaced whole, so a reader needs no lock.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import xxhash
from filelock import FileLock

from mmdet_diou.annotations.content import digests
from mmdet_diou.annotations.forms import Annotations, Detections
from mmdet_diou.errors import UserError
from mmdet_diou.files import DamagedFile, atomic_writer, read_json, reading_stored, write_json
from mmdet_diou.output import FolderInUse, OutputFolder
from mmdet_diou.study import release1
from mmdet_diou.study.plan import FORMAT_VERSION, Inference, Plan, Run

PLAN, TRUTH = "study.json", "truth.npz"
_RUN_FOLDERS = ("runs/", "tuning/")
_FILES = (PLAN, TRUTH, *_RUN_FOLDERS, "logs/")
_TRUTH_ARRAYS = ("image_sizes", "boxes", "image_indices", "labels", "ignored", "areas")
_TRUTH_NAMES = ("classes", "category_ids", "image_ids", "image_names", "sources")
_DETECTION_ARRAYS = ("boxes", "scores", "image_indices", "labels")
_DELETE = "Delete it, and run `mmdet-diou ablate` again."


class StudyFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().resolve()
        self.logs = self.path / "logs"

    def run_dir(self, run: Run) -> Path:
        return self.path / run.key

    def check_free(self, data: Path | None) -> None:
        """Refuses a folder in which the study would replace a file that it did not make."""
        self._guard(data).check(_FILES)

    @contextmanager
    def locked(self, data: Path | None = None) -> Iterator[None]:
        """Held by the one command that runs the study. The system frees it when that dies."""
        try:
            with self._guard(data) as guard:
                if not self.has_work():  # so that a corrected config may start afresh
                    guard.remove(_RUN_FOLDERS)
                yield
        except FolderInUse:
            raise FolderInUse(
                f"Another command is running the study in {self.path}. Wait for it, or give "
                "another --work-dir. `mmdet-diou report` shows how far it is."
            ) from None

    def _guard(self, data: Path | None) -> OutputFolder:
        def unlisted(path: Path) -> Iterable[str]:
            with suppress(DamagedFile):
                read_json(path / PLAN, "", ("format_version", "setup"))
                return _FILES
            return ()

        return OutputFolder(
            self.path, "study", _FILES, option="--work-dir", data=[data], unlisted=unlisted
        )

    def run_lock(self, run: Run) -> FileLock:
        """Held while a run is trained and scored, by a process that may outlive the command."""
        run_dir = self.run_dir(run)
        run_dir.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(run_dir.with_name(f".{run_dir.name}.lock"))

    def has_work(self) -> bool:
        """Whether any run got as far as a checkpoint or detections, or may yet on a cluster."""
        signs = ("*.pth", "metrics.json", "nms/*", "cluster_job.json")
        return any(any(self.path.glob(f"{top}*/{sign}")) for top in _RUN_FOLDERS for sign in signs)

    def began_in_release1(self) -> bool:
        """That release kept no list of the files that it wrote."""
        with suppress(UserError):
            return bool(self.read_plan().released_code)
        return False

    def earlier_plan(self) -> Plan | None:
        """The plan that a new call must keep to. There is none while there is no work to lose."""
        return self.read_plan() if self.has_work() else None

    def read_plan(self) -> Plan:
        path = self.path / PLAN
        if not path.is_file():
            raise UserError(
                f"{self.path} holds no {PLAN}. Name the --work-dir of `mmdet-diou ablate`."
            )
        with reading_stored(path, "Restore it, or give a new --work-dir."):
            content = json.loads(path.read_bytes())
            if (version := content["format_version"]) == 1:
                return release1.migrated(content, self.read_record)
            if version != FORMAT_VERSION:
                raise UserError(
                    f"{path} has format version {version}, and this mmdet-diou reads up to "
                    f"{FORMAT_VERSION}. Upgrade it, or give a new --work-dir."
                )
            return msgspec.convert(content, Plan)

    def write_plan(self, plan: Plan) -> None:
        write_json(self.path / PLAN, msgspec.to_builtins(plan))

    def write_truth(self, truth: Annotations, digest: str) -> None:
        names = {
            "digest": digest,
            "files": _files_digest(truth),
            "format": truth.format,
            "split": truth.split,
            "root": truth.root,
            "levels": truth.levels,
            **{name: getattr(truth, name) for name in _TRUTH_NAMES},
            "image_paths": [path and str(path.absolute()) for path in truth.image_paths],
        }
        arrays = {name: getattr(truth, name) for name in _TRUTH_ARRAYS}
        with atomic_writer(self.path / TRUTH) as stream:
            np.savez_compressed(stream, names=json.dumps(names), **arrays)

    def read_truth(self, digest: str) -> tuple[Annotations, bool]:
        """The stored split, and whether the files that it was read from have been edited since."""
        path, cure = self.path / TRUTH, "Run `mmdet-diou ablate` again, which writes it anew."
        with reading_stored(path, cure), np.load(path) as saved:
            names = json.loads(str(saved["names"]))
            fields: dict[str, Any] = {name: tuple(names[name]) for name in _TRUTH_NAMES}
            fields |= {name: saved[name] for name in _TRUTH_ARRAYS}
            fields |= {name: tuple(names[name]) for name in ("root", "levels") if names.get(name)}
            paths = tuple(each and Path(each) for each in names["image_paths"])
            truth = Annotations(
                format=names["format"], split=names["split"], image_paths=paths, **fields
            )
        if names.get("digest", "") != digest:
            raise DamagedFile(f"{path} does not belong to {PLAN}. {cure}")
        then, now = names.get("files"), _files_digest(truth)
        return truth, bool(then and now and then != now)

    def write_result(
        self, run: Run, inference: Inference, found: Detections, record: dict[str, Any]
    ) -> None:
        with atomic_writer(self._result_file(run, inference, ".npz")) as stream:
            np.savez(stream, **{name: getattr(found, name) for name in _DETECTION_ARRAYS})
        write_json(self._result_file(run, inference, ".json"), record)

    def has_result(self, run: Run, inference: Inference) -> bool:
        return all(self._result_file(run, inference, end).is_file() for end in (".json", ".npz"))

    def read_record(self, run: Run, inference: Inference) -> dict[str, Any] | None:
        """``versions``, ``device`` and, of a tuning run, ``scores`` for each overlap."""
        if not self.has_result(run, inference):
            return None
        keys = ("versions", "device", *(["scores"] if run.tuning else []))
        return read_json(self._result_file(run, inference, ".json"), _DELETE, keys)

    def read_detections(self, run: Run, inference: Inference) -> Detections:
        path = self._result_file(run, inference, ".npz")
        with reading_stored(path, f"{_DELETE} Nothing is trained anew."), np.load(path) as saved:
            return Detections(**{name: saved[name] for name in _DETECTION_ARRAYS})

    def read_history(self, run: Run) -> list[dict[str, float]]:
        path = self.run_dir(run) / "history.json"
        if not path.exists():
            return []
        with reading_stored(path, "Delete it: only this run's curve by epoch is lost."):
            return [{"epoch": each["epoch"], **each} for each in json.loads(path.read_bytes())]

    def write_scored_by(self, run: Run, digest: str) -> None:
        self._write_note(run, "scored_by", digest)

    def read_scored_by(self, run: Run) -> str | None:
        return self._read_note(run, "scored_by")

    def write_failure(self, run: Run, cause: str, details: str) -> None:
        self._write_note(run, "failure", {"cause": cause, "details": details})

    def clear_failure(self, run: Run) -> None:
        (self.run_dir(run) / "failure.json").unlink(missing_ok=True)

    def read_failure(self, run: Run) -> str | None:
        failure = self._read_note(run, "failure", "cause")
        return failure and failure["cause"]

    def write_cluster_job(self, run: Run, job_id: str) -> None:
        self._write_note(run, "cluster_job", job_id)

    def clear_cluster_job(self, run: Run) -> None:
        (self.run_dir(run) / "cluster_job.json").unlink(missing_ok=True)

    def read_cluster_job(self, run: Run) -> str | None:
        return self._read_note(run, "cluster_job")

    def _write_note(self, run: Run, name: str, value: Any) -> None:
        write_json(self.run_dir(run) / f"{name}.json", value)

    def _read_note(self, run: Run, name: str, *keys: str) -> Any:
        path = self.run_dir(run) / f"{name}.json"
        return read_json(path, _DELETE, keys) if path.exists() else None

    def _result_file(self, run: Run, inference: Inference, suffix: str) -> Path:
        return self.run_dir(run) / "nms" / f"{inference.key}{suffix}"


def _files_digest(truth: Annotations) -> str | None:
    """Of the files that annotate ``truth``; ``None`` where none of them is at hand."""
    found = digests(sorted(set(truth.sources)))
    return xxhash.xxh3_64_hexdigest(repr(found).encode()) if any(found) else None
