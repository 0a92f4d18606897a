import json
import shutil

import numpy as np
import pytest
import torch
from mmdet.apis import DetInferencer
from mmengine.config import Config
from mmengine.logging import MessageHub, MMLogger
from mmengine.runner import Runner

from mmdet_diou.annotations import open_dataset, read_detections
from mmdet_diou.config import edit
from mmdet_diou.config.binding import reported_truth
from mmdet_diou.config.find import find
from mmdet_diou.config.resolve import resolve
from mmdet_diou.datasets.shapes import generate
from mmdet_diou.engine import run
from mmdet_diou.engine.weights import read_checkpoint
from mmdet_diou.errors import Diverged, UserError
from mmdet_diou.evaluation import evaluate
from tests.engine.support import last_weights

SHORT = {"train_cfg.max_epochs": 1}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return generate(tmp_path_factory.mktemp("data"), train=96, test=12)


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    cfg = resolve("yolov3_ciou_mini", data, {"train_cfg.max_epochs": 12})
    return cfg, folder, run.train(cfg, folder)


def test_a_run_learns_and_its_files_agree(trained, data):
    _, folder, metrics = trained
    assert metrics["AP50"] > 0.2
    assert (metrics["train_split"], metrics["test_split"]) == ("train", "test")
    assert metrics["per_class"].keys() == {"ellipse", "rectangle", "triangle"}
    assert json.loads((folder / "metrics.json").read_text()) == metrics
    truth = open_dataset(data).load("test")
    again = evaluate(truth, read_detections(folder / "detections.json", truth)).to_json()
    assert again["AP"] == pytest.approx(metrics["AP"], abs=1e-9)
    assert "Box loss: mmdet_diou.CIoULoss" in (folder / "train.log").read_text()
    assert [path.name for path in folder.glob("*.pth")] == ["epoch_12.pth"]


def test_a_checkpoint_keeps_its_anchors_and_classes_on_other_data(trained, shapes_folder, tmp_path):
    cfg, folder, _ = trained
    meta = read_checkpoint(folder)["meta"]
    assert resolve("yolov3_ciou_mini", shapes_folder).model != cfg.model
    assert resolve("yolov3_ciou_mini", shapes_folder, trained=meta).model == cfg.model


def test_testing_the_saved_config_repeats_the_score(trained, tmp_path):
    _, folder, metrics = trained
    checkpoint = read_checkpoint(folder)
    cfg = resolve(folder / "config.py", trained=checkpoint["meta"])
    assert run.test(cfg, checkpoint, tmp_path)["per_class"] == metrics["per_class"]


def test_another_models_checkpoint_is_refused(trained, data, tmp_path):
    checkpoint = read_checkpoint(trained[1])
    with pytest.raises(UserError, match="does not fit this config's model"):
        run.test(resolve("ssd_ciou_mini", data, trained=checkpoint["meta"]), checkpoint, tmp_path)


def test_det_inferencer_finds_the_runs_boxes(trained, data):
    _, folder, _ = trained
    truth = open_dataset(data).load("test")
    saved = read_detections(folder / "detections.json", truth)
    inferencer = DetInferencer(weights=str(folder / "epoch_12.pth"), show_progress=False)
    (found,) = inferencer(str(truth.image_paths[0]))["predictions"]
    np.testing.assert_allclose(
        found["bboxes"][:3], saved.boxes[saved.image_indices == 0][:3], atol=0.5
    )


@pytest.mark.parametrize("detector", ["ssd", "faster_rcnn"])
def test_nms_variants_equal_tests_of_their_own(detector, shapes_folder, tmp_path):
    cfg = resolve(f"{detector}_giou_mini", shapes_folder, SHORT)
    run.train(cfg, tmp_path)
    variants = {
        "diou": dict(type="mmdet_diou.DIoUNMS", iou_threshold=0.2, beta=0.5),
        "plain": dict(type="mmdet_diou.NMS", iou_threshold=0.2),
    }
    found = run.detect(cfg, tmp_path, variants)
    assert not np.array_equal(found["diou"].boxes, found["plain"].boxes)
    for name, nms in variants.items():
        edit.nms_settings(cfg).nms = nms
        run.test(cfg, read_checkpoint(tmp_path), tmp_path / name)
        saved = read_detections(tmp_path / name / "detections.json", reported_truth(cfg))
        np.testing.assert_allclose(found[name].boxes, saved.boxes, atol=1e-4)


def test_a_folder_with_a_run_is_not_overwritten(trained, data):
    cfg, folder, metrics = trained
    before = {path: path.read_bytes() for path in folder.glob("[!.]*.*")}
    with pytest.raises(UserError, match="already holds a run"):
        run.train(cfg, folder)
    with pytest.raises(UserError, match=r"cannot go on.*loss_bbox\."):
        run.train(resolve("yolov3_iou_mini", data, {"train_cfg.max_epochs": 12}), folder, True)
    assert run.train(cfg, folder, resume=True) == metrics
    assert before == {path: path.read_bytes() for path in folder.glob("[!.]*.*")}


def test_moved_data_resumes_and_changed_data_does_not(trained, data, tmp_path):
    _, folder, metrics = trained
    moved = shutil.copytree(data, tmp_path / "moved")
    cfg = resolve("yolov3_ciou_mini", moved, {"train_cfg.max_epochs": 12})
    assert run.train(cfg, folder, resume=True) == metrics
    shutil.copy(moved / "JPEGImages/train_0001.jpg", moved / "JPEGImages/train_0000.jpg")
    with pytest.raises(UserError, match="the training images changed"):
        run.train(cfg, folder, resume=True)


def test_a_users_own_file_is_not_overwritten(shapes_folder, tmp_path):
    (tmp_path / "config.py").write_text("mine")
    with pytest.raises(UserError, match=r"would overwrite .*config\.py"):
        run.train(resolve("ssd_ciou_mini", shapes_folder), tmp_path)
    assert (tmp_path / "config.py").read_text() == "mine"


def test_a_run_that_diverges_stops_and_keeps_its_last_good_checkpoint(shapes_folder, tmp_path):
    leap = {"param_scheduler.milestones": (0.5,), "param_scheduler.gamma": 1e36}
    cfg = resolve("ssd_mse_mini", shapes_folder, {"train_cfg.max_epochs": 2, **leap})
    with pytest.raises(Diverged, match="diverged at step"):
        run.train(cfg, tmp_path)
    assert [path.name for path in tmp_path.glob("*.pth")] == ["epoch_1.pth"]
    assert all(weight.isfinite().all() for weight in last_weights(tmp_path).values())


@pytest.mark.parametrize("detector", ["yolov3", "ssd", "faster_rcnn"])
def test_mixed_precision_trains_on_a_cpu(detector, shapes_folder, tmp_path):
    losses = []
    for amp in (False, True):
        folder = tmp_path / str(amp)
        run.train(resolve(f"{detector}_ciou_mini", shapes_folder, {**SHORT, "amp": amp}), folder)
        losses.append(json.loads((folder / "history.json").read_text())[0]["loss"])
    assert losses[0] != losses[1]
    assert losses[0] == pytest.approx(losses[1], rel=0.2)


def test_the_best_checkpoint_is_not_picked_by_the_reported_split(shapes_folder, tmp_path):
    options = {"default_hooks.checkpoint.save_best": "voc/AP75", "train_cfg.val_interval": 1}
    cfg = resolve("ssd_ciou_mini", shapes_folder, {**options, "train_cfg.max_epochs": 3})
    metrics = run.train(cfg, tmp_path)
    assert cfg.val_dataloader.dataset.split == "train-holdout"
    assert (metrics["train_split"], metrics["split"]) == ("train-fit", "test")
    assert len(list(tmp_path.glob("best_*.pth"))) == 1
    assert (tmp_path / "epoch_3.pth").exists()


def test_runs_in_one_process_leave_nothing_behind(shapes_folder, tmp_path):
    before = [set(kind._instance_dict) - {"mmengine"} for kind in (MMLogger, MessageHub)]
    threads = torch.get_num_threads()
    run.train(resolve("ssd_ciou_mini", shapes_folder, {**SHORT, "threads": threads + 1}), tmp_path)
    assert before == [set(kind._instance_dict) - {"mmengine"} for kind in (MMLogger, MessageHub)]
    assert torch.get_num_threads() == threads


def test_a_shipped_config_trains_under_mmengines_own_runner(shapes_folder, tmp_path):
    cfg = Config.fromfile(find("ssd_diou_mini"))
    for stage in ("train", "val", "test"):
        cfg[f"{stage}_dataloader"].dataset.data_root = str(shapes_folder)
    cfg.merge_from_dict({**SHORT, "work_dir": str(tmp_path), "model.bbox_head.num_classes": 3})
    runner = Runner.from_cfg(cfg)
    runner.train()
    assert runner.test().keys() >= {"voc/AP", "voc/AP50", "voc/AP75"}
