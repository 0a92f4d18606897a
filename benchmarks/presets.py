"""The `train` command of each `_lite` preset against its `_small` one, as on a laptop.

Both have one thread and no bfloat16. A tenth of each run's epochs is timed, with the whole of
the start and of the final scoring. As a group of
`python -m benchmarks` it runs on generated images. For other data:

    python -m benchmarks.presets --data DIR
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.commands import wall_seconds
from benchmarks.harness import Row, Settings
from benchmarks.training import DETECTORS, main
from mmdet_diou.config.load import load_config
from mmdet_diou.datasets.shapes import generate

_OPTIONS = ("--device=cpu", "--cfg-options", "amp=False", "threads=1")


def _seconds(name: str, data: Path, folder: Path) -> float:
    tenth = f"train_cfg.max_epochs={load_config(name).train_cfg.max_epochs // 10}"
    words = ("train", name, "--data", data, "--work-dir", folder, *_OPTIONS, tenth)
    return wall_seconds("-m", "mmdet_diou", *words)


def measure(detector: str, data: Path | None) -> Row:
    with tempfile.TemporaryDirectory() as scratch:
        data = data or generate(Path(scratch, "shapes"))
        lite, small = (
            _seconds(f"{detector}_ciou_{preset}", data, Path(scratch, preset))
            for preset in ("lite", "small")
        )
    return Row(f"{detector}_ciou_lite on {data.name}", lite, "`_small`", small, goal=3)


def run(settings: Settings) -> Iterator[Row]:
    for detector in DETECTORS:
        yield measure(detector, None)


if __name__ == "__main__":
    main(measure, __doc__)
