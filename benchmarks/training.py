"""One mini run from the command to its scores, against stock heads, data set, metric and Runner.

As a group of `python -m benchmarks` it runs on generated images. For another VOC folder:

    python -m benchmarks.training --data DIR
"""

import argparse
import json
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.commands import wall_seconds
from benchmarks.harness import Row, Settings
from benchmarks.stock import write_stock_config
from mmdet_diou.config.resolve import resolve
from mmdet_diou.datasets.shapes import generate

DETECTORS = ("yolov3", "ssd", "faster_rcnn")

# What MMDetection's tools/train.py does, after the import without which it does not start here.
_STOCK_TRAINING = """
import sys, mmdet_diou
from mmengine import Config
from mmengine.runner import Runner
cfg = Config.fromfile(sys.argv[1])
cfg.work_dir = sys.argv[2]
Runner.from_cfg(cfg).train()
"""


def _scores(folder: Path) -> str:
    metrics = json.loads((folder / "metrics.json").read_bytes())
    return " / ".join(f"{100 * metrics[key]:.1f}" for key in ("AP", "AP50", "AP75"))


def measure(detector: str, data: Path | None) -> Row:
    name = f"{detector}_ciou_mini"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        data = data or generate(folder / "shapes")
        write_stock_config(resolve(name, data), stock := folder / "stock.py")
        ours = wall_seconds(
            "-m", "mmdet_diou", "train", name, "--data", data, "--work-dir", folder / "ours"
        )
        theirs = wall_seconds("-c", _STOCK_TRAINING, stock, folder / "stock")
        # Not timed: one evaluator scores both.
        wall_seconds(
            "-m", "mmdet_diou", "test", stock, folder / "stock", "--work-dir", folder / "scored"
        )
        note = f"AP / AP50 / AP75: {_scores(folder / 'ours')} against {_scores(folder / 'scored')}"
    return Row(f"{name} on {data.name}", ours, "stock parts", theirs, goal=1.5, note=note)


def run(settings: Settings) -> Iterator[Row]:
    for detector in DETECTORS:
        yield measure(detector, None)


def main(measure: Callable[[str, Path | None], Row], description: str) -> None:
    """The command line of a benchmark that has a row for each detector."""
    from benchmarks.__main__ import describe_machine, table_line

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, help="default: generated images")
    parser.add_argument("detectors", nargs="*", default=DETECTORS)
    arguments = parser.parse_args()
    print(describe_machine("cpu"))
    for detector in arguments.detectors:
        print(table_line(measure(detector, arguments.data)), flush=True)


if __name__ == "__main__":
    main(measure, __doc__)
