"""What a second call makes of a change to the code, the scoring, the labels or our own defaults."""

import re
import shutil
import sys
from functools import partial

import pytest

from mmdet_diou.config import load
from mmdet_diou.errors import UserError
from mmdet_diou.study.results import load_study
from tests.study.support import Pretend, launched

LOSS = """
from mmdet.registry import MODELS
from mmdet_diou.models.losses import GIoULoss
from helper_of_tuned import POWER

@MODELS.register_module(force=True)
class Tuned(GIoULoss):
    power = POWER
"""
FORMULAS = """
from mmdet_diou.formulas import formula

@formula
def pull(pair, gamma=0.5):
    return 1 - pair.iou + gamma * pair.distance

@formula
def push(pair):
    return 1 - pair.iou - {}
"""


def test_an_edit_to_a_loss_or_its_helper_trains_it_anew_and_a_comment_does_not(
    study, study_file, tmp_path, work_dir
):
    (helper := tmp_path / "helper_of_tuned.py").write_text("POWER = 1")
    (module := tmp_path / "tuned_loss.py").write_text(LOSS)
    path = study_file('custom_imports = dict(imports=["tuned_loss"])')
    study = partial(study, study=path, losses=["mse", "Tuned"], seeds=1)
    assert launched(study) == [("mse", 0), ("Tuned", 0)]
    module.write_text(f'"""Why."""\n{LOSS}  # a thought')
    assert launched(study) == []
    assert not any("edited" in note for note in load_study(work_dir).results["notes"])
    helper.write_text("POWER = 22")
    assert "helper_of_tuned has been edited" in load_study(work_dir).results["notes"][0]
    assert launched(study) == [("Tuned", 0)]
    helper.write_text("POWER = 1")
    assert launched(study) == []


def test_an_edit_to_a_formula_trains_that_formula_alone(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = partial(study, losses="two_formulas:pull,two_formulas:push", seeds=1)
    (tmp_path / "two_formulas.py").write_text(FORMULAS.format("pair.distance"))
    results = study(Pretend(), nms="weighted_two_formulas:pull")
    assert [row["row"] for row in results["summary"]] == ["pull", "push", "push+weighted_pull"]
    (tmp_path / "two_formulas.py").write_text(FORMULAS.format("0.5 * pair.distance"))
    del sys.modules["two_formulas"]
    assert launched(study) == [("push", 0)]


def test_other_rules_rescore_and_train_nothing(study):
    before = study(Pretend(), tune={"weight": [1, 3]})
    launcher = Pretend()
    after = study(launcher, protocol="coco", max_detections=1)
    by_option = study(launcher, options={"test_evaluator.protocol": "voc12"})
    assert (after["protocol"], after["max_detections"], by_option["protocol"]) == (
        "coco",
        1,
        "voc12",
    )
    assert after["runs"][0]["AP"] != before["runs"][0]["AP"]
    assert after["tuning"] == before["tuning"]
    assert study(launcher)["runs"] == before["runs"]
    assert launcher.jobs == []


def test_other_reported_labels_rescore_every_run_alike(study, data, tmp_path, work_dir):
    study = partial(study, data=(own := shutil.copytree(data, tmp_path / "data")))
    before = study(Pretend(), seeds=1)
    path = own / "Annotations" / "test_0000.xml"
    text = path.read_text()
    path.write_text(text.replace("</annotation>", text[text.index("<object>") :]))
    stored = load_study(work_dir).results
    assert stored["runs"] == before["runs"]
    assert "annotations of test have been edited" in stored["notes"][0]

    after = study(launcher := Pretend(), seeds=1)
    assert all(
        new["AP"] < old["AP"] for new, old in zip(after["runs"], before["runs"], strict=True)
    )
    path.write_text(text)
    assert study(launcher, seeds=1)["runs"] == before["runs"]
    assert launcher.jobs == []


def test_a_new_class_is_said_among_reported_labels_and_refused_among_training_ones(
    study, data, tmp_path
):
    def add_a_star(image):
        path = own / "Annotations" / f"{image}.xml"
        text = path.read_text()
        star = re.sub("<name>.*?<", "<name>star<", text[text.index("<object>") :])
        path.write_text(text.replace("</annotation>", star))

    study = partial(study, data=(own := shutil.copytree(data, tmp_path / "data")), seeds=1)
    study(Pretend())
    add_a_star("test_0000")
    assert "'star' came after" in " ".join(study(launcher := Pretend())["notes"])
    assert launcher.jobs == []
    add_a_star("train_0000")
    with pytest.raises(UserError, match="training labels changed"):
        study(Pretend())


def test_reported_images_in_another_order_are_detected_again(study, data, tmp_path):
    study = partial(study, data=(own := shutil.copytree(data, tmp_path / "data")), seeds=1)
    before = study(Pretend(lambda run: 0))
    listed = own / "ImageSets" / "Main" / "test.txt"
    listed.write_text("\n".join(listed.read_text().split()[::-1]))
    after = study(Pretend(lambda run: 0))
    assert [(run["folder"], run["AP"]) for run in after["runs"]] == [
        (run["folder"], pytest.approx(1)) for run in before["runs"]
    ]


@pytest.fixture
def new_presets(monkeypatch):
    """Once called, the shipped configs have another learning rate, threshold and loss weight."""
    read_file = load.read_file

    def changed(path):
        cfg = read_file(path)
        if "model" in cfg:
            cfg.optim_wrapper.optimizer.lr *= 2
            cfg.model.test_cfg.nms.iou_threshold = 0.7
            cfg.model.bbox_head.loss_bbox.loss_weight *= 2
            cfg.box_loss_weights = {key: 2 * each for key, each in cfg.box_loss_weights.items()}
        return cfg

    return lambda: monkeypatch.setattr(load, "read_file", changed)


def test_a_study_keeps_its_config_when_only_our_defaults_change(study, new_presets):
    options = {"train_cfg.max_epochs": 7}
    study(first := Pretend(), seeds=1, options=options)
    new_presets()
    study(second := Pretend(), options=options, protocol="voc12", tune={})
    assert [job.run.seed for job in second.jobs] == [1, 1]
    for old, new in zip(first.jobs, second.jobs, strict=True):
        assert (new.cfg.model, new.cfg.optim_wrapper) == (old.cfg.model, old.cfg.optim_wrapper)

    rate = first.jobs[0].cfg.optim_wrapper.optimizer.lr
    vary = {"optim_wrapper.optimizer.lr": [rate, 2 * rate]}
    study(third := Pretend(), options=options, losses=["mse"], seeds=1, vary=vary)
    assert [job.cfg.optim_wrapper.optimizer.lr for job in third.jobs] == [2 * rate]
    assert third.jobs[0].cfg.model == first.jobs[0].cfg.model

    # These three act only through other keys.
    others = {"fit_to_data.input_pixels": 99, "fit_to_data": None, "classes": ["ellipse"]}
    for changed in ({}, {"train_cfg.max_epochs": 8}, *(options | {k: others[k]} for k in others)):
        with pytest.raises(UserError, match="another config"):
            study(Pretend(), options=changed)


def test_another_base_in_a_users_file_is_the_users_change(study, tmp_path):
    (own := tmp_path / "own.py").write_text('_base_ = "mmdet_diou::ssd/ssd_ciou_mini.py"')
    study(Pretend(), study=own, seeds=1)
    own.write_text('_base_ = "mmdet_diou::yolov3/yolov3_ciou_mini.py"')
    with pytest.raises(UserError, match="another config"):
        study(Pretend(), study=own, seeds=1)
