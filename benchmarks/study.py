"""A whole study, against a shell loop of train.py and test.py on stock heads, data set and metric.

As a group of `python -m benchmarks` it runs on generated images. For other data and sizes:

    python -m benchmarks.study --data DIR --study ssd_mini --losses mse,ciou --seeds 2 --epochs 12
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from benchmarks.commands import wall_seconds
from benchmarks.harness import Row, Settings
from benchmarks.stock import write_stock_config
from mmdet_diou.config import edit
from mmdet_diou.config.load import load_config, parse_options
from mmdet_diou.datasets.shapes import generate
from mmdet_diou.study.plan import by_run
from mmdet_diou.study.planner import Planner
from mmdet_diou.study.spec import read_spec

_TOOLS = Path(__file__).parents[1] / "tools"


def _shell_loop(planner: Planner, folder: Path) -> tuple[float, float, list[float]]:
    """Its seconds, how many of them retested plain NMS, and the AP50 of each run and variant."""
    total, retesting, scores = 0.0, 0.0, []
    for number, (run, rows) in enumerate(by_run(planner.plan().rows)):
        cfg, trained = planner.config_of(run), folder / f"run{number}"
        cfg.threads = None  # one run at a time, so each takes every core
        write_stock_config(cfg, path := folder / f"run{number}.py")
        total += wall_seconds(_TOOLS / "train.py", path, "--work-dir", trained)
        for row in rows:
            tested = folder / f"run{number}_{row.inference.nms}"
            if row.variant:
                # Stock MMDetection has no DIoU-NMS, so the loop is lent ours.
                stock = load_config(path)
                edit.nms_settings(stock).nms = row.inference.settings
                (path := tested.with_suffix(".py")).write_text(stock.pretty_text, "utf-8")
            seconds = wall_seconds(_TOOLS / "test.py", path, trained, "--work-dir", tested)
            total += seconds
            retesting += seconds * (not row.variant)
            scores.append(json.loads((tested / "metrics.json").read_bytes())["AP50"])
    return total, retesting, scores


def measure(
    data: Path | None = None,
    study: str = "yolov3_mini",
    losses: str = "mse,ciou",
    seeds: int = 2,
    epochs: int | None = None,
) -> Row:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        data = data or generate(folder / "shapes")
        options = [f"train_cfg.max_epochs={epochs}"] if epochs else []
        spec = read_spec(
            study,
            data,
            folder / "study",
            losses=losses.split(","),
            seeds=seeds,
            options=parse_options(options),
        )
        planner = Planner(spec)
        ours = wall_seconds(
            *("-m", "mmdet_diou", "ablate", study, "--data", data, "--work-dir", folder / "study"),
            *("--losses", losses, "--seeds", seeds, *(f"--cfg-options={pair}" for pair in options)),
        )
        runs = json.loads((folder / "study" / "results.json").read_bytes())["runs"]
        theirs, retesting, their_scores = _shell_loop(planner, folder)
    assert len(runs) == len(their_scores)
    work = f"{study} on {data.name}: {len(by_run(planner.plan().rows))} runs of"
    note = (
        f"mean AP50 {fmean(run['AP50'] for run in runs):.3f} against {fmean(their_scores):.3f}; "
        f"{(theirs - retesting) / ours:.1f}× if the loop takes plain NMS's scores from train.py"
    )
    epochs = planner.cfg.train_cfg.max_epochs
    return Row(f"{work} {epochs} epochs", ours, "shell loop", theirs, goal=2, note=note)


def run(settings: Settings) -> Iterator[Row]:
    yield measure()


if __name__ == "__main__":
    from benchmarks.__main__ import describe_machine, table_line

    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("--data", type=Path, help="a VOC folder; default: generated images")
    parser.add_argument("--study", help="default: yolov3_mini")
    parser.add_argument("--losses", help="default: mse,ciou")
    parser.add_argument("--seeds", type=int, help="default: 2")
    parser.add_argument("--epochs", type=int, help="default: the config's")
    arguments = parser.parse_args()
    print(describe_machine("cpu"))
    print(table_line(measure(**vars(arguments))))
