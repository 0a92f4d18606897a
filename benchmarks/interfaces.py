"""Every command that takes data, and its function in ``apis``, on a small and a large data set.

A command is timed as a new process, and a function in this one, which has done its imports. A
training is one epoch of the mini SSD, and a study two of those. Takes about two minutes.
"""

import contextlib
import io
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.commands import wall_seconds
from benchmarks.harness import Row, Settings
from mmdet_diou import apis
from mmdet_diou.datasets.shapes import generate

SIZES = {"small": (16, 8), "large": (2000, 1000)}  # images to train and to test on
_ONE_EPOCH = {"train_cfg.max_epochs": 1}


def _commands(data: Path, out: Path, points: int) -> dict[str, tuple]:
    run, one_epoch = out / "run", ("--cfg-options", "train_cfg.max_epochs=1")
    study = ("--losses", "mse,ciou", "--seeds", 1, "--work-dir", out / "study", *one_epoch)
    return {
        "inspect": (data,),
        "train": ("ssd_ciou_mini", "--data", data, "--work-dir", run, *one_epoch),
        "test": (run, "--work-dir", out / "test"),
        "predict": (run, data.parent / "photos", "--out", out / "drawn"),
        "export": (run, "--out", out / "exported"),
        "eval": ("--gt", data, "--detections", run),
        "compare": ("--gt", data, f"a={run}", f"b={out / 'test' / 'detections.json'}"),
        "ablate": ("ssd_mini", "--data", data, *study),
        "report": (out / "study",),
        "simulate": ("--points", points, "--out", out / "simulation"),
    }


def _functions(data: Path, out: Path, points: int) -> dict:
    run, study, scored = out / "run", out / "study", out / "test"
    return {
        "inspect": lambda: apis.inspect(data),
        "train": lambda: apis.train("ssd_ciou_mini", data, run, options=_ONE_EPOCH),
        "test": lambda: apis.test("ssd_ciou_mini", run, data, scored),
        "predict": lambda: apis.predict(run, [data.parent / "photos"], out / "drawn"),
        "export": lambda: apis.export(run, out / "exported"),
        "evaluate_files": lambda: apis.evaluate_files(data, run).to_json(),
        "compare_files": lambda: apis.compare_files(data, {"a": run, "b": scored}).to_json(),
        "ablate": lambda: apis.ablate(
            "ssd_mini", data, study, losses=["mse", "ciou"], seeds=1, options=_ONE_EPOCH
        ),
        "load_study": lambda: apis.load_study(study).results,
        "report": lambda: apis.report(study),
        "simulate_and_save": lambda: apis.simulate_and_save("true", out / "sim", points=points),
    }


def run(settings: Settings) -> Iterator[Row]:
    for size, (train, test) in SIZES.items():
        with tempfile.TemporaryDirectory() as name:
            folder, points = Path(name), 5 * test
            data = generate(folder / "data", train, test)
            (folder / "photos").mkdir()
            for image in data.glob("JPEGImages/test_*"):
                (folder / "photos" / image.name).hardlink_to(image)
            for command, words in _commands(data, folder / "commands", points).items():
                yield Row(f"`{command}`, {size}", wall_seconds("-m", "mmdet_diou", command, *words))
            for function, call in _functions(data, folder / "functions", points).items():
                start = time.perf_counter()
                with contextlib.redirect_stderr(io.StringIO()):
                    call()
                yield Row(f"`apis.{function}`, {size}", time.perf_counter() - start)
