import json
import re
import shutil

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from pycocotools.coco import COCO
from torchvision.ops import box_convert, box_iou
from typer.testing import CliRunner

from mmdet_diou.cli.app import app
from mmdet_diou.datasets import shapes
from mmdet_diou.errors import UserError


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


def train(config, data, folder, *options):
    words = [f"--cfg-options={option}" for option in options]
    command("train", config, "--data", data, "--work-dir", folder, *words)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return shapes.generate(tmp_path_factory.mktemp("shapes"), train=16, test=3)


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    """Barely trained: its boxes are many and poor, which gives NMS plenty to do."""
    folder = tmp_path_factory.mktemp("run")
    options = ["train_cfg.max_epochs=1", "model.test_cfg.final_score_thr=0.0"]
    train("yolov3_ciou_mini", data, folder, *options)
    return folder


@pytest.fixture
def photos(data, tmp_path):
    folder = tmp_path / "photos"
    folder.mkdir()
    for path in data.glob("JPEGImages/test_*"):
        shutil.copy(path, folder)
    return folder


def rows(path, image_id):
    """Class, score, x, y, w, h of an image's detections, best first."""
    found = [row for row in json.loads(path.read_bytes()) if row["image_id"] == image_id]
    table = np.array([[row["category_id"], row["score"], *row["bbox"]] for row in found])
    return table[np.argsort(-table[:, 1], kind="stable")]


def test_a_phones_heic_photos_are_not_passed_over_in_silence(run, photos, tmp_path):
    (photos / "IMG_0001.HEIC").touch()
    (photos / "notes.txt").touch()
    printed = command("predict", run, photos, "--out", tmp_path / "out")
    assert re.search(r"3 image\(s\).*Skipped 1 photo\(s\).*IMG_0001.HEIC", printed, re.S)


def test_results_are_the_runs_own_and_load_in_pycocotools(run, photos, tmp_path):
    out = tmp_path / "out"
    printed = command("predict", run, photos, "--out", out, "--score-threshold", 0)

    listed = COCO(out / "images.json")
    results = listed.loadRes(str(out / "detections.json"))
    assert [category["name"] for category in listed.cats.values()] == list(shapes.CLASSES)
    assert f"3 image(s), {len(results.anns):,} box(es)" in printed
    scored_ids = dict.fromkeys(
        r["image_id"] for r in json.loads((run / "detections.json").read_bytes())
    )
    for image, path, scored_id in zip(
        listed.imgs.values(), sorted(photos.iterdir()), scored_ids, strict=True
    ):
        assert (image["file_name"], image["width"], image["height"]) == (str(path), *shapes.SIZE)
        assert Image.open(out / image["picture"]).size == shapes.SIZE
        ours, scored = (
            rows(out / "detections.json", image["id"]),
            rows(run / "detections.json", scored_id),
        )
        np.testing.assert_allclose(ours, scored, atol=1e-3)


def test_only_boxes_above_the_threshold_are_drawn_and_all_are_saved(run, photos, tmp_path):
    photo, out = photos / "test_0000.jpg", tmp_path / "out"
    changes, saved = [], []
    for threshold in (0, 1):
        printed = command("predict", run, photo, "--out", out, "--score-threshold", threshold)
        drawn = np.asarray(Image.open(out / "pictures" / photo.name), float)
        changes.append(np.abs(drawn - np.asarray(Image.open(photo))).mean())
        saved.append((out / "detections.json").read_bytes())
    assert changes[0] > 20 and changes[1] < 5
    assert saved[0] == saved[1] != b"[]\n"
    assert "try a lower --score-threshold" in printed


def test_rotated_grey_and_namesake_images_get_the_boxes_of_the_clean_one(run, photos, tmp_path):
    clean = Image.open(photos / "test_0000.jpg").convert("L")
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    forms = {
        "rgb": (clean.convert("RGB"), {}),
        "grey": (clean, {}),
        "rgba": (clean.convert("RGBA"), {}),
        "turned": (clean.transpose(Image.Transpose.ROTATE_90), {"exif": turned}),
    }
    for name, (image, options) in forms.items():
        (tmp_path / name).mkdir()
        image.save(tmp_path / name / "[b]é 1.png", **options)
    out = tmp_path / "out"
    command("predict", run, *(tmp_path / name for name in forms), "--out", out)

    assert [Image.open(path).size for path in (out / "pictures").iterdir()] == [shapes.SIZE] * 4
    for image_id in (2, 3, 4):
        np.testing.assert_allclose(
            rows(out / "detections.json", image_id), rows(out / "detections.json", 1), atol=1e-3
        )


def test_compare_nms_saves_both_results_and_counts_their_difference(run, photos, tmp_path):
    out = tmp_path / "out"
    words = ["--out", out, "--compare-nms", "--score-threshold", 0]
    printed = command("predict", run, photos, *words, "--beta", 0.2)

    plain, diou = out / "detections_plain_nms.json", out / "detections_diou_nms.json"
    assert plain.read_bytes() == (out / "detections.json").read_bytes()
    kept = [set(map(json.dumps, json.loads(path.read_bytes()))) for path in (plain, diou)]
    counts = re.search(r"Only plain NMS keeps (\d+) box\(es\), and only DIoU-NMS (\d+)", printed)
    assert list(map(int, counts.groups())) == [len(kept[0] - kept[1]), len(kept[1] - kept[0])]

    def closest_pair(path):
        table = torch.from_numpy(rows(path, 1))
        boxes = box_convert(table[:, 2:], "xywh", "xyxy")
        return (box_iou(boxes, boxes).triu(1) * (table[:, :1] == table[:, 0])).max()

    assert closest_pair(plain) <= 0.45 < closest_pair(diou)
    assert len(list((out / "nms_comparison").iterdir())) == 3

    command("predict", run, photos, *words)
    compared = json.loads((out / "images.json").read_bytes())["info"]["nms_compared"]
    assert compared["diou"] == {"type": "mmdet_diou.DIoUNMS", "iou_threshold": 0.45, "beta": 0.6}


def test_no_image_changes_when_out_is_the_folder_of_images(run, photos):
    before = {path: path.read_bytes() for path in photos.iterdir()}
    for _ in range(2):
        assert "3 image(s)" in command("predict", run, photos, "--out", photos)
    assert {path: path.read_bytes() for path in before} == before


def test_the_runs_own_detections_are_not_overwritten(run, photos):
    with pytest.raises(UserError, match=r"would overwrite .*detections\.json"):
        command("predict", run, photos, "--out", run)


def test_each_prediction_gets_a_new_default_folder(run, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        command("predict", next(run.glob("*.pth")), photos / "test_0001.jpg")
    results = sorted(path.parent.name for path in tmp_path.glob("work_dirs/*/detections.json"))
    assert results == ["predictions", "predictions_2"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--score-threshold", 30], "from 0 to 1"),
        (["--beta", 1], "--compare-nms"),
        (["--compare-nms", "--beta", -1], "beta"),
        (["cut.jpg"], r"cut\.jpg: the image is unreadable"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(
    run, photos, tmp_path, monkeypatch, words, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cut.jpg").write_bytes((photos / "test_0000.jpg").read_bytes()[:2000])
    with pytest.raises(UserError, match=message):
        command("predict", run, photos, *words, "--out", "out")
    assert not (tmp_path / "out").exists()


def test_a_folder_that_is_no_run_is_named(photos, tmp_path):
    with pytest.raises(UserError, match="neither a checkpoint nor a run's folder"):
        command("predict", photos, photos, "--out", tmp_path / "out")


def test_a_file_in_the_place_of_the_pictures_is_named(run, photos, tmp_path):
    (tmp_path / "pictures").write_text("a file in the folder's place")
    with pytest.raises(UserError, match="pictures"):
        command("predict", run, photos, "--out", tmp_path)


def test_a_two_stage_run_on_coco_data_keeps_its_category_ids_and_its_beta(data, photos, tmp_path):
    coco = {
        "categories": [{"id": 90, "name": "<b>[/x]"}, {"id": 7, "name": "é"}],
        "annotations": [
            {"id": n, "image_id": n % 3, "category_id": (90, 7)[n % 2], "bbox": [9 * n, 9, 30, 40]}
            for n in range(6)
        ],
    }
    for split in ("train", "test"):
        folder = tmp_path / "data" / split
        folder.mkdir(parents=True)
        coco["images"] = [{"id": n, "file_name": f"{split}_000{n}.jpg"} for n in range(3)]
        for image in coco["images"]:
            shutil.copy(data / "JPEGImages" / image["file_name"], folder)
        (folder / "_annotations.coco.json").write_text(json.dumps(coco))
    run, out, nms = tmp_path / "run", tmp_path / "out", "model.test_cfg.rcnn.nms"
    options = ["train_cfg.max_epochs=1", f"{nms}.type=mmdet_diou.DIoUNMS", f"{nms}.beta=0.8"]
    train("faster_rcnn_ciou_mini", tmp_path / "data", run, *options)

    printed = command("predict", run, photos, "--out", out, "--compare-nms", "--score-threshold", 0)
    categories = json.loads((out / "images.json").read_bytes())["categories"]
    assert sorted(categories, key=lambda category: -category["id"]) == coco["categories"]
    np.testing.assert_allclose(
        rows(out / "detections.json", 1), rows(run / "detections.json", 0), atol=1e-3
    )
    assert (out / "detections.json").read_text() == (out / "detections_diou_nms.json").read_text()
    assert "  <b>[/x]: " in printed
