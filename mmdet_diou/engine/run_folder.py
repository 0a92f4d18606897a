"""What a run keeps on disk, and the rules that keep two runs out of one folder."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mmdet_diou.errors import UserError
from mmdet_diou.files import PARTIAL_SUFFIX, write_json

FORMAT_VERSION = 1

RECORD = "run.json"
CONFIG = "config.py"
HISTORY = "history.json"
METRICS = "metrics.json"
DETECTIONS = "detections.json"
LAST_CHECKPOINT = "last_checkpoint"


def last_checkpoint(folder: Path) -> Path | None:
    """The newest whole checkpoint, also after the folder was moved or its pointer was lost."""
    pointer = folder / LAST_CHECKPOINT
    named = Path(pointer.read_text("utf-8").strip() if pointer.exists() else "")
    for path in (folder / named.name, named):
        if path.is_file():
            return path
    numbered = [*folder.glob("epoch_*[0-9].pth"), *folder.glob("iter_*[0-9].pth")]
    return max(numbered, key=lambda path: int(path.stem.rpartition("_")[2]), default=None)


def find_checkpoint(path: str | Path) -> str:
    """A checkpoint's file or URL as it is, or the last checkpoint of a run's folder."""
    if "://" in str(path) or Path(path).is_file():
        return str(path)
    found = last_checkpoint(Path(path)) if Path(path).is_dir() else None
    if found is None:
        raise UserError(f"{path} is neither a checkpoint nor a run's folder that holds one.")
    return str(found)


def read_record(folder: Path) -> dict[str, Any] | None:
    """The settings and the data that the run in ``folder`` started with, if there is one."""
    path = folder / RECORD
    if not path.exists():
        return None
    record = json.loads(path.read_bytes())
    if record["format_version"] > FORMAT_VERSION:
        raise UserError(f"{folder} was written by a newer mmdet-diou. Upgrade to open it.")
    return record


def is_taken(folder: Path) -> Path | None:
    """A file in ``folder`` that a run or a test there would replace."""
    paths = (folder / name for name in (CONFIG, HISTORY, METRICS, DETECTIONS))
    return next(filter(Path.exists, paths), None)


def _holds_results(folder: Path) -> bool:
    return any(folder.glob("*.pth")) or (folder / METRICS).exists() or bool(last_checkpoint(folder))


def _check_same_run(folder: Path, stored: Mapping[str, Any], record: Mapping[str, Any]) -> None:
    cure = "Name another --work-dir; load_from starts a new run from this one's weights."
    before, now = stored["settings"], record["settings"]
    for key in sorted(before.keys() | now.keys()):
        if before.get(key) != now.get(key):
            raise UserError(
                f"{folder} holds a run with {key} = {before.get(key)}, so it cannot go on with "
                f"{now.get(key)}. {cure}"
            )
    if stored["data"] != record["data"]:
        raise UserError(f"The data has changed since the run in {folder} began. {cure}")


@contextmanager
def claimed(folder: Path, record: Mapping[str, Any], resume: bool) -> Iterator[None]:
    """Hold ``folder`` for the run that ``record`` describes, unless that would lose another."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise UserError(f"Another process is training in {folder}.") from None
    except (PermissionError, FileExistsError, NotADirectoryError) as error:
        raise UserError(f"{folder} cannot hold a run: {error}. Name another --work-dir.") from error
    with lock:
        stored = read_record(folder)
        if _holds_results(folder) and not resume:
            raise UserError(
                f"{folder} already holds a run. Add --resume to go on with it, or name another "
                "--work-dir."
            )
        if stored is None and (taken := is_taken(folder)):
            raise UserError(f"Training would overwrite {taken}. Name another --work-dir.")
        if stored is not None and _holds_results(folder):
            _check_same_run(folder, stored, record)
        for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
            leftover.unlink()
        write_json(folder / RECORD, {"format_version": FORMAT_VERSION, **record})
        yield


def free_folder(parent: Path, name: str) -> Path:
    """``parent/name``, or the first of ``name_2``, ``name_3``, … that does not exist."""
    names = (name if number == 1 else f"{name}_{number}" for number in count(1))
    return next(parent / name for name in names if not (parent / name).exists())
