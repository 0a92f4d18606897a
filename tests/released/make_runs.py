"""Makes runs.tar.xz: two runs of release 0.1.0, of which one was stopped in its third epoch.

    python -m tests.released.make_runs

The data is a flat folder, so the release chose the splits.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from benchmarks import released
from tests.released.make_study import OPTIONS as STUDY_OPTIONS
from tests.released.make_study import write_data

ARCHIVE = Path(__file__).with_name("runs.tar.xz")
CONFIG = "yolov3_ciou_mini"
OPTIONS = [option for option in STUDY_OPTIONS if not option.startswith("train_cfg")]
OPTIONS += ["train_cfg.max_epochs=4"]

_STOPPED = f"""
from pathlib import Path
from mmdet_diou.engine import run
from mmdet_diou.engine.config import parse_options, resolve

def stop(done, total):
    if done > total // 2:
        raise SystemExit

cfg = resolve({CONFIG!r}, Path("data"), parse_options({OPTIONS!r}))
run.train(cfg, Path("stopped"), on_progress=stop)
"""


def main():
    with tempfile.TemporaryDirectory() as scratch:
        place = Path(scratch)
        write_data(place / "data")
        train = ["train", CONFIG, "--data", "data", "--work-dir", "finished", "--cfg-options"]
        for words in (
            ["-m", "mmdet_diou", *train, *OPTIONS],
            ["-m", "mmdet_diou", "predict", "finished", "data/train_0000.png", "--out", "drawn"],
            ["-c", _STOPPED],
        ):
            environment = {"PYTHONPATH": str(released.folder()), "OMP_NUM_THREADS": "1"}
            subprocess.run(
                [sys.executable, *words], cwd=place, env=os.environ | environment, check=True
            )

        def without_logs(member):
            return None if member.name.endswith((".log", "vis_data")) else member

        with tarfile.open(ARCHIVE, "w:xz") as archive:
            for name in ("data", "finished", "stopped", "drawn"):
                archive.add(place / name, name, filter=without_logs)


if __name__ == "__main__":
    main()
