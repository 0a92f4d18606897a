"""Studies that really train, on a few tiny images."""

import json
import shutil
import sys
from unittest.mock import patch

import numpy as np
import pytest
import torch

from mmdet_diou import formulas
from mmdet_diou.config import edit
from mmdet_diou.engine.scoring import detect
from mmdet_diou.errors import UserError
from mmdet_diou.study.launchers import local
from mmdet_diou.study.launchers.local import LocalLauncher
from tests.study.support import TINY, InProcess, conducted, planner_of, run_study

NMS_VARIANTS = ["plain", "diou", "weighted", "weighted_diou", "score_penalty_distance_diou", "giou"]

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
        InProcess(), f"{detector}_mini", **request, nms=NMS_VARIANTS, sweep_nms=True
    )
    assert [(training, len(images)) for training, images, _ in backbone_calls] == [(False, 4)]
    assert [each["nms"] for each in results["runs"]] == NMS_VARIANTS
    assert [point["AP"] is None for point in results["nms_sweep"]] == [False] * 12

    # Each row is what a config with that NMS alone detects.
    planner = planner_of(f"{detector}_mini", **request, nms=NMS_VARIANTS)
    for row in planner.plan().rows[3:]:
        (planned,) = row.runs()
        cfg = planner.config_of(planned)
        edit.nms_settings(cfg).nms = row.inference.settings
        alone = detect(cfg, tmp_path / run["folder"], {"own": None})["own"]
        saved = planner.folder.read_detections(planned, row.inference)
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
        "weights = dict(giou=3)\n"
    )

    @formulas.formula
    def from_a_notebook(pair, factor=1.0):
        hull = pair.enclosing.area
        return factor * (1 - pair.iou + (hull - pair.union) / hull)

    losses = ["giou", "doubled", from_a_notebook, "NaNLoss", "CrashingLoss"]
    results = run_study(
        LocalLauncher(1),
        study,
        data=data,
        work_dir=tmp_path / "out",
        seeds=1,
        options=TINY,
        losses=losses,
        weights={"from_a_notebook": 1.5},
        vary={"from_a_notebook.factor": [2.0]},
    )
    causes = {run["loss"]: run["cause"] for run in results["failed"]}
    assert list(causes) == ["NaNLoss", "CrashingLoss"]
    assert "killed by signal 9" in causes["CrashingLoss"]
    assert "diverged" in causes["NaNLoss"]
    giou, doubled, formula = (
        json.loads((tmp_path / "out" / run["folder"] / "history.json").read_text())
        for run in results["runs"]
    )
    assert doubled[0]["loss"] == pytest.approx(giou[0]["loss"], rel=1e-3)
    assert formula[0]["loss"] == pytest.approx(giou[0]["loss"], rel=1e-3)


def test_a_key_that_only_tests_shares_the_run_and_takes_effect(data, tmp_path):
    options = {key: value for key, value in TINY.items() if key != "model.test_cfg.nms_pre"}
    asked = dict(
        losses=["mse"], seeds=1, options=options, vary={"model.test_cfg.max_per_img": [1, 3]}
    )
    study = conducted(InProcess(), data=data, work_dir=tmp_path, **asked)
    assert len({run["folder"] for run in study.results["runs"]}) == 1
    assert [len(study.detections(row.name)) for row in study.plan.rows] == [4, 12]


def test_files_that_change_in_mid_study_are_never_mixed(data, tmp_path):
    own = shutil.copytree(data, tmp_path / "data")

    class Meddling(InProcess):
        """Shifts a reported box after the first run, and a training box after the second."""

        def __call__(self, jobs, observer):
            for job, split in zip(jobs, ("test", "train", None), strict=True):
                super().__call__([job], observer)
                path = own / "Annotations" / f"{split}_0000.xml"
                path.write_text(
                    path.read_text()
                    .replace("<xmax>", "<xmax>0", 1)
                    .replace("</ymin>", ".5</ymin>", 1)
                )

    asked = dict(work_dir=tmp_path / "study", losses=["mse"], seeds=3, options=TINY)
    with pytest.raises(UserError, match="While the study ran, the training labels changed"):
        conducted(Meddling(), data=own, **asked)
    study = conducted(InProcess(), data=data, **asked)
    assert len(study.results["runs"]) == 3
    # The second run's curve was drawn on the shifted labels.
    assert ["AP" in study.history("mse", seed)[-1] for seed in range(3)] == [True, False, True]


def test_a_device_that_is_not_there_ends_the_study_at_once(data, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(UserError, match="--device cpu"):
        conducted(InProcess(), data=data, work_dir=tmp_path, device="mps")


def test_each_gpu_gets_a_worker_of_its_own(data, tmp_path, monkeypatch):
    announce = "import os; os.write(2, os.environ['CUDA_VISIBLE_DEVICES'].encode()); exit(3)"
    monkeypatch.setattr(local, "_WORKER_COMMAND", (sys.executable, "-c", announce))
    monkeypatch.setattr(local, "visible_gpus", lambda: ["4", "6", "7"])
    assert len(run_study(LocalLauncher(), data=data, work_dir=tmp_path)["failed"]) == 15
    logs = sorted(tmp_path.glob("logs/*"))
    assert [set(log.read_text()) for log in logs] == [{"4"}, {"6"}, {"7"}]


@pytest.mark.parametrize("name", ["absent.pth", "hf://some/model"])
def test_missing_first_weights_end_the_study_with_their_key(name, data, tmp_path, monkeypatch):
    def offline(*_):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    options = TINY | {"model.backbone.init_cfg": dict(type="Pretrained", checkpoint=name)}
    with pytest.raises(UserError, match=rf"{name} with .* model\.backbone\.init_cfg=None"):
        run_study(InProcess(), data=data, work_dir=tmp_path, options=options)
    assert len(list(tmp_path.glob("runs/*/train.log"))) == 1
    options["model.backbone.init_cfg"] = None
    cured = run_study(
        InProcess(), data=data, work_dir=tmp_path, options=options, seeds=1, losses=["mse"]
    )
    assert len(cured["runs"]) == 1
