"""Run the code and the commands of Markdown pages, each page in a folder of its own, on tiny data.

    python -m tests.docs.run_examples FOLDER PAGE...

`train` really trains. A study's runs are made up, since tests/study trains those. Shell lines that
are not ``mmdet-diou`` commands (pip, make, several GPUs) are left out.
"""

import contextlib
import importlib.util
import io
import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np

from mmdet_diou import ablation, apis
from mmdet_diou.annotations import Detections, open_dataset, write_coco_results, write_voc_results
from mmdet_diou.cli.app import app
from mmdet_diou.cli.options import spread_cfg_options
from mmdet_diou.config.check import check_components
from mmdet_diou.config.resolve import resolve
from mmdet_diou.datasets.shapes import generate
from mmdet_diou.study.launchers.local import LocalLauncher
from tests.annotations.samples import coco_json, write
from tests.study.support import Pretend

_BLOCK = re.compile(r"^```(python|sh|bash)\n(.*?)^```", re.MULTILINE | re.DOTALL)
_FILE_NAME = re.compile(r"# (\w+\.py)\n")
_SHIPPED_RUN = "work_dirs/yolov3_ciou_mini"


def prepare(folder):
    """Every file that the pages speak of as the reader's own."""
    data = generate(folder / "my_data", train=8, test=6)
    for name in ("DIR", "VOCdevkit", "bccd", "txl_pbc", "aquarium"):
        shutil.copytree(data, folder / name)
    lists = folder / "bccd/ImageSets/Main"
    shutil.move(lists / "test.txt", lists / "val.txt")
    generate(folder / "other_data", train=2, test=2, seed=1)
    images = sorted(generate(folder / "more", train=2, test=1, seed=2).glob("JPEGImages/*"))
    shutil.copytree(images[0].parent, folder / "photos")
    for name in ("photo.jpg", "one_more.jpg"):
        shutil.copy(images[0], folder / name)
    truth = open_dataset(data).load("test")
    rng, scores = np.random.default_rng(0), np.ones(len(truth.boxes))
    for name in ("old", "new", *(f"{loss}{n}" for loss in ("mse", "ciou") for n in range(3))):
        boxes = truth.boxes + rng.normal(size=truth.boxes.shape)
        found = Detections(boxes, scores, truth.image_indices, truth.labels)
        write_coco_results(folder / f"{name}.json", found, truth)
    write_voc_results(folder / "results", found, truth)
    content = coco_json()
    write(folder / "annotations/instances_val2017.json", content)
    write(folder / "results.json", [each | dict(score=1) for each in content["annotations"]])
    apis.train("yolov3_ciou_mini", data, folder.parent / "run")


def run_command(line):
    words = shlex.split(line.replace("_small", "_mini").replace("_lite", "_mini"), comments=True)
    if words[:1] != ["mmdet-diou"] or "$" in line or words[1] == "demo":
        return
    if "Tensorboard" in line and not importlib.util.find_spec("tensorboard"):
        return
    target = words[-1] if ">" in words else None
    words = words[1:-2] if target else words[1:]
    if words[0] == "simulate":
        words += ["--points", "8", "--no-pictures"]
    if "slurm" in words:
        words += ["--dry-run", "--data", "my_data"]
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed):
        status = app(spread_cfg_options(words), standalone_mode=False)
    assert not status, f"exit status {status}"
    if "--json" in words:
        json.loads(printed.getvalue())
    if target:
        Path(target).write_text(printed.getvalue(), "utf-8")


def run_python(code):
    if named := _FILE_NAME.match(code):
        Path(named[1]).write_text(code, "utf-8")
    elif code.startswith("base = "):
        Path("study.py").write_text(code.replace("_small", "_mini"), "utf-8")
        loss = "from mmdet.models import L1Loss\nfrom mmdet.registry import MODELS\n"
        Path("my_losses.py").write_text(loss + "MODELS.register_module('MyLoss', module=L1Loss)")
        run_command("mmdet-diou ablate study.py --data my_data --dry-run")
    elif code.startswith(("_base_ = ", "custom_imports = ", "model = ")):
        bases = ["ssd", "yolov3", "faster_rcnn"] if not code.startswith("_base_") else [None]
        for base in bases:  # a snippet with no base is to suit each of our detectors
            line = f'_base_ = "mmdet_diou::{base}/{base}_mse_mini.py"\n' if base else ""
            Path("config.py").write_text(line + code, "utf-8")
            check_components(resolve("config.py", Path("my_data")))
    else:
        exec(compile(code, "example", "exec"), {"__name__": "__main__"})


def run_page(page, template, folder):
    shutil.copytree(template, folder)
    os.chdir(folder)
    sys.modules.pop("my_losses", None)
    sys.path[:] = [path for path in sys.path if not Path(path).is_relative_to(template.parent)]
    text = page.read_text("utf-8")
    if _SHIPPED_RUN in text and "mmdet-diou train yolov3_ciou_" not in text:
        shutil.copytree(template.parent / "run", _SHIPPED_RUN)
    blocks = _BLOCK.findall(text)
    for language, code in blocks:
        print(f"{page.name}: {code.splitlines()[0]}", flush=True)
        if language == "python":
            run_python(code)
        elif not code.startswith("for "):
            for line in code.replace("\\\n", " ").splitlines():
                run_command(line)
    return len(blocks)


def main(folder, *pages):
    folder, pages = Path(folder), [Path(page).resolve() for page in pages]
    prepare(folder / "template")
    with (
        patch.object(LocalLauncher, "__call__", lambda _, *asked: Pretend()(*asked)),
        patch.object(ablation, "write_report"),  # slow, and the `report` command runs it too
    ):
        count = sum(run_page(page, folder / "template", folder / page.stem) for page in pages)
    print(f"{count} examples ran")


if __name__ == "__main__":
    main(*sys.argv[1:])
