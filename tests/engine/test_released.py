"""Runs that release 0.1.0 wrote. tests/released/make_runs.py made them."""

import shutil
import tarfile
from pathlib import Path

import pytest
import torch

from mmdet_diou.config.load import parse_options, read_stored
from mmdet_diou.engine import commands
from mmdet_diou.errors import UserError
from mmdet_diou.report.predictions import predict
from tests.engine.support import read
from tests.released.make_runs import ARCHIVE, CONFIG, OPTIONS

options = parse_options(OPTIONS)


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def scored(folder):
    return {row["image_id"] for row in read(Path(folder, "detections.json"))}


def best(folder, image_id):
    rows = [row for row in read(Path(folder, "detections.json")) if row["image_id"] == image_id]
    return sorted(row["score"] for row in rows)[-5:]


def test_a_finished_run_tests_and_predicts_as_it_did():
    image, then = min(scored("finished")), read(Path("finished/metrics.json"))
    metrics = commands.test(CONFIG, "finished", "data", "again", options=options)
    assert scored("again") == scored("finished")
    assert 0 < metrics["AP"] == pytest.approx(then["AP"])
    predict("finished", [f"data/{image}.png"], "drawn")
    assert best("drawn", 1) == pytest.approx(best("finished", image), rel=1e-3)
    assert [path.stem for path in Path("drawn/pictures").iterdir()] == [image]
    assert commands.train(CONFIG, "data", "finished", resume=True, options=options) == then


def test_todays_split_of_its_folder_is_scored_without_what_it_trained_on():
    today = {**options, "test_dataloader.dataset.split": "all"}
    commands.test(CONFIG, "finished", "data", "again", options=today)
    assert scored("again") == scored("finished")


def test_a_stopped_run_goes_on_with_its_config_and_splits():
    steps, history = [], read(Path("stopped/history.json"))
    for _ in range(2):
        commands.train(
            *(CONFIG, "data", "stopped"),
            resume=True,
            options=options,
            on_progress=lambda done, total: steps.append(done),
        )
    assert steps == [4, 5, 6, 7, 8]
    assert scored("stopped") == scored("finished")
    assert read(Path("stopped/history.json"))[:2] == history
    assert [path.name for path in Path("stopped").glob("*.pth")] == ["epoch_4.pth"]


@pytest.mark.parametrize(
    ("config", "more", "message"),
    [
        ("yolov3_iou_mini", {}, r"loss_bbox\.type was"),
        (CONFIG, {"train_cfg.max_epochs": 9}, "max_epochs was 4 and is 9"),
    ],
)
def test_it_does_not_go_on_as_another_run(config, more, message):
    with pytest.raises(UserError, match=message):
        commands.train(config, "data", "stopped", resume=True, options=options | more)


def test_it_does_not_go_on_with_other_data():
    shutil.copy("data/train_0001.png", "data/train_0000.png")
    with pytest.raises(UserError, match="data has changed"):
        commands.train(CONFIG, "data", "stopped", resume=True, options=options)


@pytest.mark.parametrize("data", [None, "data"])
def test_its_splits_are_not_drawn_again_from_a_folder_that_has_grown(data):
    checkpoint = torch.load("finished/epoch_4.pth", weights_only=True)
    config = Path("finished/config.py")
    then = read_stored(config).train_dataloader.dataset.data_root
    checkpoint["meta"]["cfg"] = config.read_text().replace(then, str(Path("data").resolve()))
    config.write_text(checkpoint["meta"]["cfg"])
    torch.save(checkpoint, "finished/epoch_4.pth")
    assert scored(commands.test("finished", data=data).folder) == scored("finished")

    shutil.copy("data/train_0001.xml", "data/new.xml")
    Path("data/new.png").write_bytes(Path("data/train_0001.png").read_bytes() + b"new")
    with pytest.raises(UserError, match="has changed since"):
        commands.test("finished", data=data)
