"""From the command to the first training step, at COCO's size, against release 0.1.0.

The images are tiny, so this times the work for each file and each annotation, not decoding.
A hook notes the time after the first step, and stops the run. Takes about four minutes.
"""

import contextlib
import io
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
from PIL import Image

from benchmarks import released
from benchmarks.harness import Row, Settings

SPLITS = {"train2017": (118_000, 860_000), "val2017": (5000, 36_800)}
_SIZE = (160, 120)
_POLYGON_POINTS = 28  # which makes the file as large as COCO's
_HOOK = """
import os, time
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

@HOOKS.register_module()
class StopAtFirstStep(Hook):
    def after_train_iter(self, *args, **kwargs):
        with open(os.environ["FIRST_STEP_LOG"], "a") as log:
            print(time.time(), file=log)
        os._exit(3)
"""
_WITH_HOOK = """
custom_imports = dict(imports=["mmdet_diou", "first_step_hook"])
custom_hooks = [dict(type="StopAtFirstStep")]
"""


def write_data(root: Path) -> None:
    rng = np.random.default_rng(0)
    picture = io.BytesIO()
    Image.fromarray(rng.integers(0, 32, (*_SIZE[::-1], 3), np.uint8)).save(picture, "JPEG")
    (root / "annotations").mkdir(parents=True)
    for split, (image_count, count) in SPLITS.items():
        (root / split).mkdir()
        names = [f"{number:012}.jpg" for number in range(image_count)]
        for name in names:  # bytes after a JPEG's end make each file unlike the others
            (root / split / name).write_bytes(picture.getvalue() + f"{split}{name}".encode())
        boxes = np.hstack([rng.uniform(0, 60, (count, 2)), rng.uniform(8, 58, (count, 2))])
        polygon = [rng.uniform(100, 120, 2 * _POLYGON_POINTS).round(2).tolist()]
        columns = (rng.integers(0, image_count, count), rng.integers(1, 81, count), boxes.round(2))
        content = {
            "images": [
                dict(id=n, file_name=name, width=_SIZE[0], height=_SIZE[1])
                for n, name in enumerate(names)
            ],
            "annotations": [
                dict(segmentation=polygon, area=box[2] * box[3], iscrowd=0, image_id=image)
                | dict(bbox=box, category_id=label, id=n)
                for n, (image, label, box) in enumerate(
                    zip(*(column.tolist() for column in columns), strict=True)
                )
            ],
            "categories": [dict(id=n, name=f"class{n}") for n in range(1, 81)],
        }
        (root / f"annotations/instances_{split}.json").write_bytes(msgspec.json.encode(content))


def waits(package: Path, folder: Path, data: Path, *command: object) -> list[float]:
    """The seconds up to each run's first step, from the start or from the run before."""
    work = Path(tempfile.mkdtemp(dir=folder))
    (work / "first_step_hook.py").write_text(_HOOK)
    config = released.run(package, "-m", "mmdet_diou", "config", "ssd_ciou_mini")
    (work / "mine.py").write_text(config + _WITH_HOOK)
    environment = {"FIRST_STEP_LOG": str(work / "log"), "MMDET_DIOU_CACHE": str(folder / "cache")}
    arguments = (*command, work / "mine.py", "--data", data, "--work-dir", work / "out")
    start = time.time()
    with contextlib.suppress(subprocess.CalledProcessError):  # the hook ends each run
        released.run(package, "-m", "mmdet_diou", *arguments, **environment)
    return np.diff([start, *map(float, (work / "log").read_text().split())]).tolist()


def run(settings: Settings) -> Iterator[Row]:
    from mmdet_diou.datasets.shapes import generate

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        data, small = folder / "coco", generate(folder / "shapes", 16, 8)
        write_data(data)
        os.sync()
        for package in (released.folder(), released.CHECKOUT):
            waits(package, folder, small, "train")  # compiles the kernels
        (theirs,) = waits(released.folder(), folder, data, "train")
        for work, goal in (("the first time", 3), ("after that", 8)):
            (ours,) = waits(released.CHECKOUT, folder, data, "train")
            yield Row(f"train, {work}", ours, "0.1.0", theirs, goal)
        study = ("ablate", "--losses", "ciou", "--seeds", 2, "--jobs", 1)
        both = (waits(p, folder, data, *study) for p in (released.CHECKOUT, released.folder()))
        works = ("A study's first run, with its planning", "Its next run, in a new process")
        for work, ours, theirs in zip(works, *both, strict=True):
            yield Row(work, ours, "0.1.0", theirs, 8)
