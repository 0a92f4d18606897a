"""Makes study.tar.xz: a study that release 0.1.0 began, and that was killed in its third run.

    python -m tests.released.make_study

The data is a flat folder, so the release chose the splits. The weights were swept, and one of the
two losses is the user's own.
"""

import os
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from PIL import Image

from benchmarks import released
from mmdet_diou.datasets.shapes import generate

ARCHIVE = Path(__file__).with_name("study.tar.xz")

OPTIONS = [
    "train_cfg.max_epochs=12",
    "train_cfg.val_interval=6",
    "optim_wrapper.optimizer.lr=0.03",
    "model.backbone.stem_channels=1",
    "model.backbone.base_channels=1",
    "model.neck.in_channels=[8,4,2]",
    "model.neck.out_channels=[2,2,2]",
    "model.bbox_head.in_channels=[2,2,2]",
    "model.bbox_head.out_channels=[2,2,2]",
    "model.test_cfg.final_score_thr=1e-9",
    "model.test_cfg.max_per_img=40",
]
ARGUMENTS = ["ablate", "mine.py", "--data", "data", "--work-dir", "study", "--jobs", "1"]
STUDY = """\
base = "yolov3_mse_mini"
custom_imports = dict(imports=["released_losses"])
losses = ["ReleasedLoss", "ciou"]
seeds = 2
"""
LOSSES = """\
from mmdet.registry import MODELS

from mmdet_diou.models.losses import GIoULoss


@MODELS.register_module()
class ReleasedLoss(GIoULoss):
    pass
"""


def write_data(folder):
    """Small PNGs of few colours, whose pixels no decoder can disagree on."""
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        shapes = generate(Path(scratch), train=20, test=0)
        for path in shapes.glob("JPEGImages/*"):
            grey = Image.open(path).convert("L").point(lambda level: 220 * (level > 90))
            grey.save(folder / f"{path.stem}.png")
            xml = (shapes / "Annotations" / f"{path.stem}.xml").read_text()
            (folder / f"{path.stem}.xml").write_text(xml.replace(".jpg", ".png"))


def main():
    with tempfile.TemporaryDirectory() as scratch:
        place = Path(scratch)
        write_data(place / "data")
        (place / "mine.py").write_text(STUDY)
        (place / "released_losses.py").write_text(LOSSES)
        command = [*ARGUMENTS, "--sweep-weights", "1,3", "--cfg-options", *OPTIONS]
        study = subprocess.Popen(
            [sys.executable, "-m", "mmdet_diou", *command],
            cwd=place,
            env=os.environ | {"PYTHONPATH": str(released.folder()), "OMP_NUM_THREADS": "1"},
            start_new_session=True,
        )
        while not any(place.glob("study/runs/*seed1*/epoch_9.pth")):
            assert study.poll() is None, "the study ended before it could be killed"
            time.sleep(0.002)
        os.killpg(study.pid, signal.SIGKILL)
        study.wait()

        def without_bulk(member):
            is_sweeps_checkpoint = "/tuning/" in member.name and member.name.endswith(".pth")
            return None if is_sweeps_checkpoint or member.name.endswith(".log") else member

        with tarfile.open(ARCHIVE, "w:xz") as archive:
            for name in ("data", "study", "mine.py", "released_losses.py"):
                archive.add(place / name, name, filter=without_bulk)


if __name__ == "__main__":
    main()
