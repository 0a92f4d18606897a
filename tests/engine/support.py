import subprocess
import sys
from pathlib import Path

import torch

from mmdet_diou.engine import run_folder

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
