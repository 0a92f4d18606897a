"""What a run and a test keep on disk. Nothing here is slow to import."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path, PureWindowsPath
from typing import Any

from mmdet_diou.errors import UserError
from mmdet_diou.files import read_json, work_dirs
from mmdet_diou.output import FolderInUse, OutputFolder

FORMAT_VERSION = 2

RECORD = "run.json"
CONFIG = "config.py"
HISTORY = "history.json"
METRICS = "metrics.json"
DETECTIONS = "detections.json"
SCORED = "scored.json"
LAST_CHECKPOINT = "last_checkpoint"

NEW_RUN = "Name another --work-dir; load_from starts a new run from this one's weights."

_RESULTS = (CONFIG, DETECTIONS, SCORED, METRICS)
_RUN_FILES = (*_RESULTS, RECORD, HISTORY, LAST_CHECKPOINT, "train.log", "test.log")
_NUMBERED = re.compile(r"(?:epoch|iter)_(\d+)\.pth")
_NO_CHECKPOINTS = (".py", ".json", ".txt", ".log", ".jpg", ".jpeg", ".png")
_RECORD_KEYS = {1: ("threads", "data", "settings"), 2: ("threads", "amp", "fingerprint")}


def default_work_dir(config: Path, data: Path | None) -> Path:
    name = config.resolve().parent.name if config.name == CONFIG else config.stem
    return work_dirs(data) / name


def last_checkpoint(folder: Path) -> Path | None:
    """The newest checkpoint in ``folder`` itself, also where its pointer was lost."""
    pointer = folder / LAST_CHECKPOINT
    named = pointer.read_text("utf-8", "replace").strip() if pointer.is_file() else ""
    # mmengine writes the whole path, at which another run may lie by now.
    if (inside := folder / PureWindowsPath(named).name).is_file():
        return inside
    if named and Path(named).is_file() and _kept_checkpoints_elsewhere(folder):
        return Path(named)
    steps = {int(m[1]): p for p in folder.glob("*.pth") if (m := _NUMBERED.fullmatch(p.name))}
    return steps[max(steps)] if steps else None


def _kept_checkpoints_elsewhere(folder: Path) -> bool:
    """Format version 1 allowed the checkpoint hook an ``out_dir``."""
    config = folder / CONFIG
    return config.is_file() and b"out_dir='" in config.read_bytes()


def find_checkpoint(path: str | Path) -> str:
    """A checkpoint's file or URL as it is, or the last checkpoint of a run's folder."""
    if "://" in str(path):
        return str(path)
    place = Path(path).expanduser()
    if place.suffix.lower() in _NO_CHECKPOINTS and place.is_file():
        raise UserError(f"{path} stands where a checkpoint or a run's folder belongs: see --help.")
    found = last_checkpoint(place) if place.is_dir() else place
    if found is None or not found.is_file():
        raise UserError(f"{path} is neither a checkpoint nor a run's folder that holds one.")
    return str(found)


def read_record(folder: Path) -> dict[str, Any] | None:
    """What the run in ``folder`` started with, if there is one."""
    path, cure = folder / RECORD, f"Restore it. Or: {NEW_RUN}"
    if not path.is_file():
        return None
    version = read_json(path, cure, ["format_version"])["format_version"]
    if version not in _RECORD_KEYS:
        raise UserError(f"{folder} was written by a newer mmdet-diou. Upgrade to open it.")
    return read_json(path, cure, _RECORD_KEYS[version])


def record_beside(checkpoint: str) -> dict[str, Any]:
    """For those that can do without it, since the checkpoint holds what matters."""
    with suppress(UserError):
        return read_record(Path(checkpoint).parent) or {}
    return {}


def allow_imports_of(file_of_a_run: str) -> None:
    """The user's modules are also looked for where they lay when the run was trained."""
    if folders := record_beside(file_of_a_run).get("code_folders"):
        sys.path += [place for place in (str(Path.cwd()), *folders) if place not in sys.path]


def read_metrics(folder: Path) -> dict[str, Any]:
    cure = "Delete it, and --resume scores the run again."
    return read_json(folder / METRICS, cure, ["test_split"])


def read_history(folder: Path) -> list[dict[str, Any]]:
    cure = "Delete it: the run then goes on without its earlier curves."
    return read_json(folder / HISTORY, cure) if (folder / HISTORY).exists() else []


def run_output(
    folder: Path, checkpoints: Iterable[str], data: Iterable[str | Path], resume: bool
) -> OutputFolder:
    """The guard of a run whose checkpoints' names fit the wildcards ``checkpoints``."""
    checkpoints = list(checkpoints)

    def unlisted(place: Path) -> list[str]:
        weights = [path.name for pattern in checkpoints for path in place.glob(pattern)]
        if (place / RECORD).is_file() and (place / CONFIG).is_file() and read_record(place):
            return [*(name for name in _RUN_FILES if (place / name).exists()), *weights]
        # What MMDetection's own tools began may be taken over, where that is asked for.
        return [LAST_CHECKPOINT, *weights] if resume and (place / LAST_CHECKPOINT).exists() else []

    return OutputFolder(
        folder,
        "run",
        _RUN_FILES,
        patterns=checkpoints,
        option="--work-dir",
        data=data,
        unlisted=unlisted,
    )


@contextmanager
def test_output(folder: Path, data: Iterable[str | Path], inside: bool) -> Iterator[Path]:
    """A folder for one test: ``folder``, or a new one in it if that is taken or ``inside``."""
    data = list(data)

    def guard(place: Path) -> OutputFolder:
        return OutputFolder(place, "test", [*_RESULTS, "test.log"], option="--work-dir", data=data)

    def is_taken() -> bool:
        return any((folder / name).exists() for name in (*_RESULTS, RECORD))

    with ExitStack() as held:
        if not inside and not is_taken():
            with suppress(FolderInUse):
                held.enter_context(guard(folder))
                if not is_taken():  # by a test that ended meanwhile
                    yield folder
                    return
        yield held.enter_context(guard(new_folder(folder, "test"))).path


def new_folder(parent: Path, name: str) -> Path:
    """Make ``parent/name``, or the first free ``name_2``, ``name_3``, …: no two callers share."""
    if parent.is_file():
        raise UserError(f"{parent} is a file, not a folder. Name another.")
    parent.mkdir(parents=True, exist_ok=True)
    for number in count(1):
        with suppress(FileExistsError):
            (path := parent / (name if number == 1 else f"{name}_{number}")).mkdir()
            break
    return path
