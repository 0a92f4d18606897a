"""Studies that really train, on a few tiny images."""

import json
import sys
from unittest.mock import patch

import numpy as np
import pytest
import torch

from mmdet_diou.config import edit
from mmdet_diou.engine.run import detect
from mmdet_diou.study.choices import NMS_VARIANTS
from mmdet_diou.study.conduct import conduct
from mmdet_diou.study.design import Request, design_study
from mmdet_diou.study.launchers import local
from mmdet_diou.study.launchers.local import LocalLauncher
from tests.study.support import TINY, InProcess, Log, run_study

OWN_LOSSES = """
import os

from mmdet.registry import MODELS
from mmdet_diou.models.losses import GIoULoss


@MODELS.register_module()
class DoubledLoss(GIoULoss):
    def forward(self, *args, **kwargs):
        return 2 * super().forward(*args, **kwargs)


@MODELS.register_module()
class NaNLoss(GIoULoss):
    def forward(self, *args, **kwargs):
        return float("nan") * super().forward(*args, **kwargs)


@MODELS.register_module()
class CrashingLoss(GIoULoss):
    def forward(self, *args, **kwargs):
        os.kill(os.getpid(), 9)
"""


@pytest.fixture
def backbone_calls():
    """For each call of the backbone: whether it trains, its input and its first weights."""
    from mmdet.models.backbones import ResNet

    calls, forward = [], ResNet.forward

    def spy(self, images):
        calls.append((self.training, images.clone(), self.conv1.weight.detach().clone()))
        return forward(self, images)

    with patch.object(ResNet, "forward", spy):
        yield calls


def test_each_loss_of_a_seed_gets_the_same_weights_and_batches(data, tmp_path, backbone_calls):
    results = run_study(
        InProcess(), data=data, work_dir=tmp_path, losses=["mse", "ciou"], seeds=2, options=TINY
    )
    assert results["failed"] == []
    steps = [(images, weights) for training, images, weights in backbone_calls if training]
    mse, ciou, other_seed, _ = (steps[start : start + 4] for start in range(0, 16, 4))
    assert all(torch.equal(a[0], b[0]) for a, b in zip(mse, ciou, strict=True))
    assert torch.equal(mse[0][1], ciou[0][1])
    assert not torch.equal(mse[-1][1], ciou[-1][1])
    assert not torch.equal(mse[0][0], other_seed[0][0])
    assert not torch.equal(mse[0][1], other_seed[0][1])


@pytest.mark.parametrize("detector", ["yolov3", "ssd", "faster_rcnn"])
def test_nms_variants_share_one_forward_pass(data, tmp_path, backbone_calls, detector):
    options = {"train_cfg.max_epochs": 1, "fit_to_data.input_pixels": 64 * 64}
    options = TINY if detector == "yolov3" else options
    request = dict(data=data, work_dir=tmp_path, losses=["ciou"], seeds=1, options=options)
    (run,) = run_study(InProcess(), f"{detector}_mini", **request, nms=["plain"])["runs"]
    backbone_calls.clear()
    results = run_study(
        InProcess(), f"{detector}_mini", **request, nms=list(NMS_VARIANTS), sweep_nms=True
    )
    assert [(training, len(images)) for training, images, _ in backbone_calls] == [(False, 4)]
    assert [each["nms"] for each in results["runs"]] == list(NMS_VARIANTS)
    assert [point["AP"] is None for point in results["nms_sweep"]] == [False] * 12

    # Each row is what a config with that NMS alone detects.
    design = design_study(Request(f"{detector}_mini", **request, nms=list(NMS_VARIANTS)))
    (planned,) = design.plan.runs()
    for nms in design.plan.nms[1:4]:
        cfg = design.config_of(planned)
        edit.test_settings(cfg).nms = nms.config
        alone = detect(cfg, tmp_path / run["folder"], {"own": nms.config})["own"]
        saved = design.folder.read_detections(planned, nms)
        assert np.array_equal(saved.boxes, alone.boxes)
        assert np.array_equal(saved.scores, alone.scores)
    saved = (np.load(path)["boxes"] for path in (tmp_path / run["folder"]).glob("nms/*.npz"))
    assert len({boxes.tobytes() for boxes in saved}) > 1
    own_scores = json.loads((tmp_path / run["folder"] / "metrics.json").read_text())
    assert run["per_threshold"] == own_scores["per_threshold"]


def test_workers_train_a_users_loss_and_outlive_a_crash(data, tmp_path):
    (tmp_path / "own_losses.py").write_text(OWN_LOSSES)
    study = tmp_path / "mine.py"
    study.write_text(
        'base = "yolov3_mse_mini"\n'
        'custom_imports = dict(imports=["own_losses"])\n'
        'own_losses = dict(doubled=dict(type="DoubledLoss", loss_weight=1.5))\n'
        'losses = ["CrashingLoss", "giou", "doubled", "NaNLoss"]\n'
        "weights = dict(giou=3)\n"
    )
    results = run_study(
        LocalLauncher(1), study, data=data, work_dir=tmp_path / "out", seeds=1, options=TINY
    )
    causes = {run["loss"]: run["cause"] for run in results["failed"]}
    assert list(causes) == ["CrashingLoss", "NaNLoss"]
    assert "killed by signal 9" in causes["CrashingLoss"]
    assert "diverged" in causes["NaNLoss"]
    giou, doubled = (
        json.loads((tmp_path / "out" / run["folder"] / "history.json").read_text())
        for run in results["runs"]
    )
    assert doubled[0]["loss"] == pytest.approx(giou[0]["loss"], rel=1e-3)


def test_each_gpu_gets_a_worker_of_its_own(data, tmp_path, monkeypatch):
    announce = "import os; os.write(2, os.environ['CUDA_VISIBLE_DEVICES'].encode()); exit(3)"
    monkeypatch.setattr(local, "_WORKER_COMMAND", (sys.executable, "-c", announce))
    monkeypatch.setattr(local, "visible_gpus", lambda: ["4", "6", "7"])
    failed = conduct(design_study(Request("yolov3_mini", data, tmp_path)), LocalLauncher(), Log())
    assert len(failed) == 15
    logs = sorted(tmp_path.glob("logs/*"))
    assert [set(log.read_text()) for log in logs] == [{"4"}, {"6"}, {"7"}]
