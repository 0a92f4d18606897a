import json
import subprocess
import sys
from pathlib import Path

import torch

from mmdet_diou.engine import commands, run_folder

REPOSITORY = Path(__file__).parents[2]


def command(*words, **options):
    return python("-m", "mmdet_diou", *words, **options)


def python(*words, **options):
    arguments = [sys.executable, *map(str, words)]
    return subprocess.run(arguments, capture_output=True, text=True, timeout=600, **options)


def last_weights(folder):
    return torch.load(run_folder.last_checkpoint(folder), weights_only=True)["state_dict"]


def assert_same_run(folder, other):
    torch.testing.assert_close(last_weights(folder), last_weights(other), rtol=0, atol=0)
    for name in ("metrics.json", "history.json", "detections.json"):
        assert (folder / name).read_text() == (other / name).read_text()


class Interrupted(Exception):
    pass


def interrupt_at(step):
    def on_progress(done, total):
        if done == step:
            raise Interrupted

    return on_progress


# YOLOv3 at its narrowest, which takes a step in milliseconds and keeps every box.
TINY = {
    "train_cfg.max_epochs": 1,
    "fit_to_data.input_pixels": 96 * 96,
    "model.backbone.stem_channels": 1,
    "model.backbone.base_channels": 1,
    "model.neck.in_channels": [8, 4, 2],
    "model.neck.out_channels": [2, 2, 2],
    "model.bbox_head.in_channels": [2, 2, 2],
    "model.bbox_head.out_channels": [2, 2, 2],
    "model.test_cfg.final_score_thr": 1e-9,
    "model.test_cfg.max_per_img": 20,
}


def train_tiny(data, folder, options=None, **more):
    return commands.train("yolov3_ciou_mini", data, folder, options=TINY | (options or {}), **more)


def score_tiny(checkpoint, data, folder, options=None, **more):
    options = TINY | (options or {})
    return commands.test("yolov3_ciou_mini", checkpoint, data, folder, options=options, **more)


def read(path):
    return json.loads(path.read_bytes())


def content(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
