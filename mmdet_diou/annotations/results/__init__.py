"""Any detector's saved detections: a module for each kind of file, scored against any truth."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mmdet_diou.annotations import folders
from mmdet_diou.annotations.forms import Annotations, Detections
from mmdet_diou.annotations.results import coco, devkit, yolo
from mmdet_diou.annotations.results.coco import write_coco_results
from mmdet_diou.annotations.results.devkit import file_safe, write_voc_results
from mmdet_diou.annotations.results.written import Written, resolve
from mmdet_diou.errors import UserError

__all__ = [
    "file_safe",
    "read_detections",
    "start_reading",
    "write_coco_results",
    "write_voc_results",
]

# What `train`, `test` and `predict` call their results, and where Ultralytics puts its own.
_INSIDE_A_FOLDER = ("detections.json", "labels")


def read_detections(
    path: str | os.PathLike[str], truth: Annotations, only_known_classes: bool = False
) -> Detections:
    """A COCO results file, or a folder of the VOC devkit's or YOLO's text files, for ``truth``.

    Args:
        only_known_classes: Leave out a class whose name the truth lacks, in place of refusing it.
    """
    return resolve(start_reading(path)(truth), truth, only_known_classes)


def start_reading(path: str | os.PathLike[str]) -> Callable[[Annotations], Written]:
    """A function that gives the file's rows. A JSON file is parsed while the truth is read."""
    place = Path(os.path.expanduser(path))
    if not place.exists():
        raise UserError(
            f"{place} does not exist. Give a COCO results JSON, or a folder of VOC's or YOLO's."
        )
    place = next((place / name for name in _INSIDE_A_FOLDER if (place / name).exists()), place)
    if place.is_dir() or place.suffix.lower() == ".txt":
        return lambda truth: _read_text_files(place, truth)
    pool = ThreadPoolExecutor(1)
    parsed = pool.submit(coco.parse, place)
    pool.shutdown(wait=False)
    return lambda truth: coco.interpret(place, parsed.result(), truth)


def _read_text_files(place: Path, truth: Annotations) -> Written:
    listed = folders.walk(place, ".txt") if place.is_dir() else [(place.name, str(place))]
    files = {name: Path(path) for name, path in listed}
    if not files and (other := min(os.listdir(place), default=None)):
        raise UserError(
            f"{place} holds no detection file such as comp4_det_test_CLASS.txt or IMAGE.txt. "
            f"Give the folder that does, or a JSON file itself. It holds {other}."
        )
    if yolo.recognises(files, truth):
        return yolo.read(files, truth)
    nearest = min((name.count("/") for name in files), default=0)
    return devkit.read([path for name, path in files.items() if name.count("/") == nearest], truth)
