"""A run's score belongs to its inputs, and its folder loses nothing."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from mmdet.registry import MODELS
from PIL import Image
from typer.testing import CliRunner

from mmdet_diou.annotations import Detections, open_dataset, write_coco_results
from mmdet_diou.cli.app import app
from mmdet_diou.datasets.shapes import generate
from mmdet_diou.engine import commands, run_folder
from mmdet_diou.errors import UserError
from mmdet_diou.evaluation import compare_files, evaluate_files
from mmdet_diou.report.predictions import predict
from mmdet_diou.study.planner import Planner
from mmdet_diou.study.spec import read_spec
from tests.engine.support import (
    TINY,
    Interrupted,
    content,
    interrupt_at,
    read,
    score_tiny,
    train_tiny,
)

TWO_EPOCHS = {"train_cfg.max_epochs": 2}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    place = tmp_path_factory.mktemp("original")
    train_tiny(generate(place / "data", train=8, test=4), place / "run")
    return place


@pytest.fixture
def data(original, tmp_path):
    return shutil.copytree(original / "data", tmp_path / "data")


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original / "run", tmp_path / "run")


def scored(folder):
    return [image_id for image_id, _ in read(folder / "scored.json")["images"]]


def relabel(path):
    path.write_text(path.read_text().replace("</xmin>", ".5</xmin>"))


def test_the_history_has_each_term_of_the_loss(original):
    (entry,) = read(original / "run/history.json")
    terms = [value for name, value in entry.items() if name.startswith("loss_")]
    assert "loss_bbox" in entry and sum(terms) == pytest.approx(entry["loss"])


def test_a_change_to_scoring_rescores_and_one_to_training_is_refused(data, run):
    weights, said = (run / "epoch_1.pth").read_bytes(), []

    def resume(options=None):
        said.clear()
        return train_tiny(data, run, options, resume=True, on_note=said.append)

    assert resume()["protocol"] == "voc07" and "scored again" not in "".join(said)
    assert resume({"test_evaluator.protocol": "coco"})["protocol"] == "coco"
    assert resume()["protocol"] == read(run / "metrics.json")["protocol"] == "voc07"
    relabel(data / "Annotations/test_0000.xml")
    assert resume() and "the reported labels changed" in "".join(said)
    assert (run / "epoch_1.pth").read_bytes() == weights
    relabel(data / "Annotations/train_0000.xml")
    with pytest.raises(UserError, match="cannot go on"):
        resume()


@pytest.fixture
def other_data(data, tmp_path):
    """Its test split has a training image of `data`, under another name."""
    other = shutil.copytree(data, tmp_path / "other")
    shutil.move(other / "JPEGImages/train_0000.jpg", other / "JPEGImages/test_0001.jpg")
    for path in other.glob("JPEGImages/train_*"):
        path.write_bytes(path.read_bytes() + b"new")
    (other / "JPEGImages/train_0000.jpg").write_bytes(path.read_bytes() + b"er")
    return other


def test_what_was_trained_on_is_never_scored_also_through_load_from(other_data, run, tmp_path):
    held_out = ["test_0000", "test_0002", "test_0003"]
    train_tiny(other_data, tmp_path / "tuned", {"load_from": str(run)})
    shutil.rmtree(run)
    alone = shutil.copy(tmp_path / "tuned/epoch_1.pth", tmp_path / "alone.pth")
    metrics = score_tiny(alone, other_data, tmp_path / "again")
    assert scored(tmp_path / "tuned") == scored(tmp_path / "again") == held_out
    assert "1 of the 4 reported images are left out" in metrics["notes"][0]


def test_eval_compare_and_a_study_leave_out_what_the_run_left_out(other_data, run, tmp_path):
    tested = score_tiny(run, other_data, tmp_path / "tested")
    truth = open_dataset(other_data).load("test")
    perfect = Detections(truth.boxes, np.ones(len(truth.boxes)), truth.image_indices, truth.labels)
    # Perfect but for the seen image, which a file from elsewhere loses too.
    write_coco_results(tmp_path / "other.json", perfect[perfect.image_indices != 1], truth)
    compared = compare_files(other_data, {"run": tested.folder, "other": tmp_path / "other.json"})
    result = compared.to_json()
    assert [row["AP"]["mean"] for row in result["rows"]] == pytest.approx([tested["AP"], 1])
    assert result["images"] == 3 and "1 of the 4 images are left out" in "".join(result["notes"])
    shutil.copy(tmp_path / "other.json", tested.folder / "detections.json")
    assert evaluate_files(other_data, tested.folder).to_json()["AP"] == pytest.approx(1)
    assert evaluate_files(other_data, tmp_path / "other.json").to_json()["AP"] < 1

    spec = read_spec(
        "yolov3_mini", other_data, tmp_path / "s", options=TINY | {"load_from": str(run)}
    )
    assert "1 of the 4 reported images are left out" in "".join(Planner(spec).plan().limits)


def test_the_training_split_is_scored_only_by_name_and_never_as_held_out(data, run, tmp_path):
    named = score_tiny(run, data, tmp_path / "fit", {"test_dataloader.dataset.split": "train"})
    assert not named["held_out"] and len(scored(named.folder)) == 8
    lists = data / "ImageSets/Main"
    shutil.move(lists / "train.txt", lists / "test.txt")
    with pytest.raises(UserError, match="Every image of the reported split"):
        score_tiny(run, data, tmp_path / "swapped")


def test_a_resumed_copy_leaves_the_original_and_a_best_checkpoint_knows_what_chose_it(
    shapes_folder, tmp_path
):
    best = {"default_hooks.checkpoint.save_best": "voc/AP", "train_cfg.val_interval": 1}
    best |= TWO_EPOCHS
    with pytest.raises(Interrupted):
        train_tiny(shapes_folder, tmp_path / "one", best, on_progress=interrupt_at(4))
    copy = shutil.copytree(tmp_path / "one", tmp_path / "two")
    checkpoint = torch.load(copy / "epoch_1.pth", weights_only=True)
    checkpoint["message_hub"]["runtime_info"]["best_score"] = -1.0  # so that it is beaten
    torch.save(checkpoint, copy / "epoch_1.pth")
    (copy / ".mine.1.partial").write_text("mine")
    before = content(tmp_path / "one")
    train_tiny(shapes_folder, copy, best, resume=True)
    assert content(tmp_path / "one") == before
    assert (copy / ".mine.1.partial").exists()
    assert (copy / "last_checkpoint").read_text() == "epoch_2.pth"

    (chosen,) = copy.glob("best_*")
    validation = {"test_dataloader.dataset.split": "train-holdout"}
    assert score_tiny(copy, shapes_folder, tmp_path / "last", validation)["held_out"]
    with pytest.raises(UserError, match="Every image"):
        score_tiny(chosen, shapes_folder, tmp_path / "best", validation)


def test_a_run_takes_no_other_runs_weights(data, run, original, tmp_path):
    (run / "last_checkpoint").write_text(str(original / "run/epoch_1.pth"))
    (run / "epoch_1.pth").unlink()
    with pytest.raises(UserError, match="neither a checkpoint"):
        predict(run, [data / "JPEGImages"], tmp_path / "out")
    train_tiny(data, tmp_path / "other", {"randomness.seed": 1})
    shutil.copy(tmp_path / "other/epoch_1.pth", run)
    (run / "metrics.json").unlink()
    for use in (lambda: train_tiny(data, run, resume=True), lambda: score_tiny(run, data, run)):
        with pytest.raises(UserError, match="of another run"):
            use()


@pytest.mark.parametrize("size", [0, 40])
@pytest.mark.parametrize("name", ["epoch_1.pth", "run.json", "history.json", "metrics.json"])
def test_a_damaged_file_is_named(data, run, name, size):
    if name != "metrics.json":
        (run / "metrics.json").unlink()
    (run / name).write_bytes((run / name).read_bytes()[:size])
    with pytest.raises(UserError, match=f"{name} is damaged"):
        train_tiny(data, run, resume=True)


def test_tests_at_once_get_a_folder_each(tmp_path):
    def output(inside):
        return run_folder.test_output(tmp_path, [], inside)

    with output(False) as first, output(False) as second, output(True) as third:
        assert [first, second, third] == [tmp_path, tmp_path / "test", tmp_path / "test_2"]


@pytest.mark.parametrize("name", ["train.log", "epoch_1.pth", "last_checkpoint", "run.json"])
def test_no_file_of_the_users_is_replaced(data, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match=f"would overwrite .*{name}"):
        train_tiny(data, tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train_dataloader.drop_last": True, "train_dataloader.batch_size": 32}, "no batch of 32"),
        ({"test_dataloader.drop_last": True}, "unscored"),
        ({"default_hooks.checkpoint.out_dir": "elsewhere"}, "outside the run's folder"),
        ({"default_hooks.checkpoint.save_best": "voc/AP57"}, "Did you mean"),
        ({"amp": "fp16"}, "amp is True, False"),
        ({"randomness.seed": -1}, "seed must be a whole number"),
        ({"train_cfg.val_interval": 0}, "val_interval must be"),
        ({"model.backbone.init_cfg": dict(type="Pretrained", checkpoint="gone.pth")}, "gone.pth"),
    ],
)
def test_a_setting_that_cannot_be_obeyed_is_refused(shapes_folder, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        train_tiny(shapes_folder, tmp_path / "run", options)


def test_predicting_writes_nothing_among_the_runs_data(original):
    with pytest.raises(UserError, match="inside the data"):
        predict(original / "run", [original / "data/JPEGImages"], original / "data/JPEGImages")


def test_a_run_that_stops_early_keeps_the_weights_that_it_scored(shapes_folder, tmp_path):
    stop = dict(type="EarlyStoppingHook", monitor="voc/AP", rule="greater", patience=1, min_delta=2)
    options = {"custom_hooks": [stop], "default_hooks.checkpoint.interval": 9}
    options |= {"train_cfg.max_epochs": 9, "train_cfg.val_interval": 1}
    train_tiny(shapes_folder, tmp_path, options)
    again = commands.test(tmp_path, work_dir=tmp_path).folder
    assert [path.name for path in tmp_path.glob("*.pth")] == ["epoch_2.pth"]
    assert read(again / "detections.json") == read(tmp_path / "detections.json") != []


def test_images_of_sixteen_bits_are_predicted_on_the_scale_of_training(data, tmp_path):
    for number, path in enumerate(sorted(data.glob("JPEGImages/*"))):
        grey = np.asarray(Image.open(path).convert("L"), np.uint16)
        Image.fromarray(grey * (2 + number)).save(path.with_suffix(".png"))
        path.unlink()
    run = train_tiny(data, tmp_path / "run").folder
    own = [row["score"] for row in read(run / "detections.json") if row["image_id"] == "test_0000"]
    found = predict(run, data / "JPEGImages/test_0000.png", tmp_path / "out").detections
    assert sorted(found.scores) == pytest.approx(sorted(own), rel=1e-5)


def test_ctrl_c_names_resume(monkeypatch):
    def interrupted(*args, **kwargs):
        raise KeyboardInterrupt

    monkeypatch.setattr(commands, "train", interrupted)
    done = CliRunner().invoke(app, ["train", "ssd_ciou_mini"])
    assert done.exit_code == 130 and "--resume" in done.stderr


def test_what_limits_ap_is_said_before_training_and_kept_with_the_score(data, run, tmp_path):
    weights = torch.load(run / "epoch_1.pth", weights_only=True)["state_dict"]
    torch.save({k: v for k, v in weights.items() if "neck" in k}, tmp_path / "neck.pth")
    labels = data / "Annotations/test_0000.xml"
    speck = "<bndbox><xmin>9</xmin><ymin>9</ymin><xmax>10</xmax><ymax>10</ymax></bndbox>"
    speck = f"<object><name>ellipse</name>{speck}</object>"
    labels.write_text(labels.read_text().replace("</annotation>", f"{speck}</annotation>"))
    options, said = {"model.test_cfg.max_per_img": 1, "load_from": str(tmp_path / "neck.pth")}, []
    options["model.backbone.init_cfg"] = dict(type="Pretrained", checkpoint=options["load_from"])
    metrics = train_tiny(data, tmp_path / "new", options, on_note=said.append)
    for words in ("keeps 1 boxes", "below a pixel", "load_from fills only", "0% of model.backbone"):
        assert words in "".join(said) and words in "".join(metrics["notes"])
    assert read(run / "metrics.json")["notes"] == []

    torch.save({"conv1.weight": torch.ones(1)}, tmp_path / "neck.pth")
    with pytest.raises(UserError, match="fills nothing"):
        train_tiny(data, tmp_path / "newer", options)


MY_LOSS = """
from mmdet.registry import MODELS
from mmdet_diou.models.losses import GIoULoss
import my_run_helper

@MODELS.register_module()
class MyRunLoss(GIoULoss):
    pass
"""


def test_a_run_of_my_loss_follows_its_code_and_predicts_without_it(data, tmp_path, monkeypatch):
    mine = tmp_path / "mine"
    mine.mkdir()
    (mine / "my_run_loss.py").write_text(MY_LOSS)
    (mine / "my_run_helper.py").write_text("SCALE = 1")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(mine)
    loss = {"model.bbox_head.loss_bbox.type": "MyRunLoss"}
    loss["custom_imports.imports"] = ["mmdet_diou", "my_run_loss"]
    metrics = train_tiny(data, tmp_path / "run", loss)
    (mine / "my_run_helper.py").write_text("SCALE = 1  # as in the paper")
    assert train_tiny(data, tmp_path / "run", loss, resume=True) == metrics
    (mine / "my_run_helper.py").write_text("SCALE = 2")
    with pytest.raises(UserError, match="the code of my_run_helper changed"):
        train_tiny(data, tmp_path / "run", loss, resume=True)

    def as_in_a_new_process():
        del MODELS.module_dict["MyRunLoss"], sys.modules["my_run_loss"]
        sys.path[:] = [place for place in sys.path if Path(place) != mine]

    monkeypatch.chdir(tmp_path)
    as_in_a_new_process()
    assert commands.test("run")["AP"] == metrics["AP"]
    as_in_a_new_process()
    shutil.rmtree(mine)
    assert len(predict("run", data / "JPEGImages/test_0000.jpg").detections) == 20


def test_a_run_by_steps_resumes_with_its_history(data, tmp_path):
    steps = {"_delete_": True, "type": "IterBasedTrainLoop", "max_iters": 6, "val_interval": 2}
    options = {key: value for key, value in TINY.items() if not key.startswith("train_cfg")}
    options |= {"train_cfg": steps, "train_dataloader.sampler.type": "InfiniteSampler"}
    options |= {"default_hooks.checkpoint.by_epoch": False, "train_dataloader.batch_size": 2}

    def train(folder, **more):
        return commands.train("yolov3_ciou_mini", data, tmp_path / folder, options=options, **more)

    with pytest.raises(Interrupted):
        train("run", on_progress=interrupt_at(3))
    train("run", resume=True)
    history = read(tmp_path / "run/history.json")
    assert [entry["epoch"] for entry in history] == [0.5, 1, 1.5] and "AP" in history[-1]
