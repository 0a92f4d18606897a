"""Train, test and predict on the stand-in device. `test_standin.py` runs this file."""

import json
import re

import pytest
import torch
from typer.testing import CliRunner

from mmdet_diou.cli.app import app
from mmdet_diou.datasets import shapes
from mmdet_diou.engine import batches, commands
from tests.engine import support
from tests.standin.stock import STOCK, stock_config
from tests.standin.tensor import OPERATIONS, is_installed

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
    said = command("train", config, "--data", data, "--work-dir", run, *flags, options=options)
    assert f"cuda ({torch.cuda.get_device_name()})" in said
    assert OPERATIONS["aten::convolution_backward"]
    if re.search(r"mmdet_diou\.\w*IoULoss", (run / "config.py").read_text()):
        path = "tensor operations" if is_installed() else "one fused Triton kernel"
        assert f"loss runs as {path}" in (run / "train.log").read_text()
    assert bool(OPERATIONS["aten::_amp_update_scale_"]) == ("--amp" in flags)

    command("test", run / "config.py", run, "--work-dir", tested)
    assert detections(tested) == detections(run) != []

    compare = [] if re.search(r"(detr|dino)\.py$", str(config)) else ["--compare-nms"]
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


def test_the_cpu_can_be_chosen_beside_a_gpu(data, tmp_path):
    OPERATIONS.clear()
    support.train_tiny(data, tmp_path, device="cpu")
    assert support.last_weights(tmp_path) and not OPERATIONS


def test_workers_and_pinned_memory_are_the_default_and_change_no_result(data, tmp_path):
    assert batches.loader_defaults("cuda")["num_workers"] > 0
    OPERATIONS.clear()
    support.train_tiny(data, tmp_path / "default")
    assert OPERATIONS["pin_memory"] or not is_installed()
    alone = {"train_dataloader.num_workers": 0, "train_dataloader.pin_memory": False}
    support.train_tiny(data, tmp_path / "alone", alone)
    support.assert_same_run(tmp_path / "default", tmp_path / "alone")


@pytest.mark.slow
def test_a_resumed_run_in_mixed_precision_equals_an_unbroken_one(data, tmp_path):
    options = {"amp": True, "train_cfg.max_epochs": 4, "train_dataloader.batch_size": 2}
    support.train_tiny(data, tmp_path / "whole", options)
    with pytest.raises(support.Interrupted):
        support.train_tiny(data, tmp_path / "cut", options, on_progress=support.interrupt_at(10))
    support.train_tiny(data, tmp_path / "cut", options, resume=True)
    support.assert_same_run(tmp_path / "whole", tmp_path / "cut")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["yolov3", "ssd", "faster_rcnn", "retinanet"])
def test_a_step_learns_the_same_as_on_the_cpu(name, data, tmp_path):
    """Plain SGD, so that the weights show the gradients. The two paths share little code."""
    config = stock_config(name, tmp_path) if name in STOCK else f"{name}_ciou_mini"
    options = {"train_cfg.max_epochs": 1, "train_dataloader.batch_size": 8, "param_scheduler": None}
    options["optim_wrapper.optimizer"] = dict(_delete_=True, type="SGD", lr=0.1)
    if name not in STOCK:
        options["fit_to_data.input_pixels"] = 12288
    for device in ("cpu", "cuda"):
        commands.train(config, data, tmp_path / device, options=options, device=device)
    weights = [support.last_weights(tmp_path / device) for device in ("cpu", "cuda")]
    torch.testing.assert_close(*weights, rtol=1e-3, atol=1e-4)


@pytest.mark.slow
def test_faster_rcnn_trains_when_told_to_be_deterministic(data, tmp_path, may_be_deterministic):
    words = ["faster_rcnn_ciou_mini", "--data", data, "--work-dir", tmp_path]
    command("train", *words, options=[*QUICK, "randomness.deterministic=True"])
    assert not OPERATIONS["torchvision::_roi_align_backward"]
