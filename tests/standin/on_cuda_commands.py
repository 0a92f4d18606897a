"""Train, test and predict on the stand-in device. `test_standin.py` runs this file."""

import json

import pytest
from typer.testing import CliRunner

from mmdet_diou.cli.app import app
from mmdet_diou.datasets import shapes
from tests.standin.stock import STOCK, stock_config
from tests.standin.tensor import OPERATIONS

QUICK = [
    "train_cfg.max_epochs=1",
    "train_dataloader.batch_size=4",
    "fit_to_data.input_pixels=12288",
]


def command(*words, options=()):
    """What the command printed. Its network must have run on the device."""
    OPERATIONS.clear()
    arguments = [*map(str, words), *(f"--cfg-options={option}" for option in options)]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert OPERATIONS["aten::convolution"]
    return result.output


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return shapes.generate(tmp_path_factory.mktemp("shapes"), train=8, test=2)


def detections(folder):
    return json.loads((folder / "detections.json").read_text())


def train_test_predict(config, data, folder, *flags, options=()):
    run, tested, predicted = folder / "run", folder / "tested", folder / "predicted"
    command("train", config, "--data", data, "--work-dir", run, *flags, options=options)
    assert OPERATIONS["aten::convolution_backward"]
    assert bool(OPERATIONS["aten::_amp_update_scale_"]) == ("--amp" in flags)

    command("test", run / "config.py", run, "--work-dir", tested)
    assert detections(tested) == detections(run) != []

    compare = [] if "detr" in str(config) or "dino" in str(config) else ["--compare-nms"]
    command("predict", run, next(data.glob("JPEGImages/test_*")), "--out", predicted, *compare)
    assert detections(predicted)


@pytest.mark.parametrize("amp", [["--amp"], pytest.param([], marks=pytest.mark.slow)], ids=str)
@pytest.mark.parametrize("detector", ["yolov3", "ssd", "faster_rcnn"])
def test_our_detectors(detector, amp, data, tmp_path):
    options = QUICK + ["model.test_cfg.final_score_thr=0.0"] * (detector == "yolov3")
    train_test_predict(f"{detector}_ciou_mini", data, tmp_path, *amp, options=options)


@pytest.mark.parametrize(
    "name",
    [n if n in ("retinanet", "tood") else pytest.param(n, marks=pytest.mark.slow) for n in STOCK],
)
def test_stock_detectors(name, data, tmp_path):
    amp = ["--amp"] if name in ("retinanet", "rtmdet", "deformable_detr") else []
    train_test_predict(stock_config(name, tmp_path), data, tmp_path, *amp)
