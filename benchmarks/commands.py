"""The commands that should answer at once."""

import subprocess
import sys
import time
from collections.abc import Iterator

from benchmarks.harness import Row, Settings


def wall_seconds(*arguments: object) -> float:
    """A new Python process's wall time: using every core is part of what is measured."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{arguments} failed:\n{done.stderr}")
    return time.perf_counter() - start


def run(settings: Settings) -> Iterator[Row]:
    for command in ("--help", "train --help", "config", "config faster_rcnn_ciou_coco"):
        seconds = min(wall_seconds("-m", "mmdet_diou", *command.split()) for _ in range(5))
        yield Row(f"`mmdet-diou {command}`", seconds, goal=0.5)
