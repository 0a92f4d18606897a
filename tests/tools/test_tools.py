import json
import os
import pickle
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from mmdet_diou.config.resolve import resolve
from mmdet_diou.datasets.shapes import generate
from mmdet_diou.engine import run
from mmdet_diou.engine.weights import read_checkpoint
from tests.engine.support import REPOSITORY, command, python


@pytest.fixture(scope="module")
def trained(shapes_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    done = python(
        *(REPOSITORY / "tools/train.py", "yolov3_ciou_mini", "--data", shapes_folder),
        *("--work-dir", folder, "--amp", "--resume", "--launcher", "none"),
        *("--cfg-options", "train_cfg.max_epochs=4", "randomness.seed=3"),
    )
    assert done.returncode == 0, done.stderr
    assert "AP75" in done.stdout
    return folder


def test_the_test_tool_takes_mmdetections_flags(trained, tmp_path):
    done = python(
        *(REPOSITORY / "tools/test.py", trained / "config.py", trained / "epoch_4.pth"),
        *("--work-dir", tmp_path, "--out", tmp_path / "out.pkl", "--show-dir", "drawn", "--tta"),
    )
    assert done.returncode == 0, done.stderr
    assert len(pickle.loads((tmp_path / "out.pkl").read_bytes())) == 5
    assert len(list(tmp_path.glob("*/drawn/*.jpg"))) == 5


def test_the_test_command_prints_json_alone_and_spares_the_run(trained, shapes_folder):
    before = (trained / "config.py").read_text()
    words = ("--data", shapes_folder, "--work-dir", trained, "--json")
    printed = json.loads(command("test", "yolov3_ciou_mini", trained, *words).stdout)
    assert printed == json.loads((trained / "test" / "metrics.json").read_text())
    assert printed["AP"] == json.loads((trained / "metrics.json").read_text())["AP"]
    assert (trained / "config.py").read_text() == before


def test_a_mistake_is_one_line_and_status_2(tmp_path):
    done = command("train", "ssd_ciou_mini", cwd=tmp_path)
    assert done.returncode == 2
    assert re.fullmatch(r"error: .*--data DIR.*\n", done.stderr)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "detector",
    ["yolov3", *(pytest.param(name, marks=pytest.mark.slow) for name in ("ssd", "faster_rcnn"))],
)
def test_two_processes_train_and_score_with_an_empty_batch_on_one(detector, tmp_path):
    data = generate(tmp_path / "data", train=4, test=5)
    # With one image to a batch, some step has objects on one rank and none on the other.
    empty = data / "Annotations" / "train_0000.xml"
    empty.write_text(re.sub("<object>.*</object>", "", empty.read_text()))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    words = ["--data", data, "--work-dir", "run", "--cfg-options", "train_dataloader.batch_size=1"]
    done = subprocess.run(
        [
            shutil.which("bash"),
            REPOSITORY / "tools/dist_train.sh",
            f"{detector}_ciou_mini",
            "2",
            *words,
            "train_cfg.max_epochs=3",
            # Six steps teach too little for any box to reach the usual threshold.
            f"model.test_cfg.{'final_score_thr' if detector == 'yolov3' else 'score_thr'}=0.0",
        ],
        env=os.environ | {"PORT": str(port), "PATH": path, "CUDA_VISIBLE_DEVICES": ""},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    assert {entry.name for entry in tmp_path.iterdir()} == {"data", "run"}

    checkpoint = read_checkpoint(tmp_path / "run")
    assert checkpoint["meta"]["iter"] == 6
    run.test(
        resolve(tmp_path / "run/config.py", trained=checkpoint["meta"]),
        checkpoint,
        tmp_path / "one",
    )
    together, alone = (
        json.loads((tmp_path / name / "detections.json").read_text()) for name in ("run", "one")
    )
    assert [d["image_id"] for d in together] == [d["image_id"] for d in alone] != []
    assert [d["score"] for d in together] == pytest.approx([d["score"] for d in alone], abs=1e-4)
