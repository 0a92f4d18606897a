"""Names outrank numbers, in every way in which detections name an image or a class."""

import json
import random
import re
from dataclasses import replace

import numpy as np
import pytest

from mmdet_diou.annotations import Detections, open_dataset, read_detections, write_coco_results
from mmdet_diou.annotations.results import large_json
from mmdet_diou.annotations.results.devkit import result_files
from mmdet_diou.errors import UserError
from mmdet_diou.evaluation import evaluate_files
from tests.annotations.samples import write

CLASSES = ("bolt", "nut", "pin")


@pytest.fixture(params=["objects", "arrays"], autouse=True)
def either_parser(request, monkeypatch):
    if request.param == "arrays":
        monkeypatch.setattr(large_json, "LEAST_BYTES", 0)


def box(n):
    return [4 + 30 * (n % 4), 4 + 30 * (n // 4), 24, 22]


def coco(names, image_ids=None, class_ids=(1, 2, 3), **more):
    """Image n holds one object, of the class n % 3, where no other image has one."""
    image_ids = image_ids or range(1, len(names) + 1)
    images = zip(image_ids, names, strict=True)
    return {
        "images": [dict(id=id_, file_name=name, width=128, height=96) for id_, name in images],
        "categories": [dict(id=i, name=name) for i, name in zip(class_ids, CLASSES, strict=True)],
        "annotations": [
            dict(image_id=id_, category_id=class_ids[n % 3], bbox=box(n), **more)
            for n, id_ in enumerate(image_ids)
        ],
    }


NAMES = [f"p{n}.jpg" for n in range(12)]


def ap(folder, truth, found, name="found.json", **options):
    paths = write(folder / "val.json", truth), write(folder / name, found)
    return evaluate_files(*paths, **options).to_json()["AP"]


@pytest.mark.parametrize("seed", range(6))
def test_any_renumbering_leaves_ap_alone(tmp_path, seed):
    rng = random.Random(seed)

    def renumbered(**more):
        return coco(NAMES, rng.sample(range(14), 12), rng.sample(range(4), 3), **more)

    truth, found = renumbered(), renumbered(score=0.5)
    assert ap(tmp_path, truth, found) == 1

    image_key = ("file_name", "filename", "image_name", "image_path", "img_path", "image")[seed]
    class_key = ("category_name", "class_name", "category", "class", "label", "name")[seed]
    folder = ("", "/home/me/", "C:\\data\\")[seed % 3]
    rows = [
        row | {image_key: folder + NAMES[n], class_key: CLASSES[n % 3]}
        for n, row in enumerate(found["annotations"])
    ]
    assert ap(tmp_path, truth, rows) == 1
    without_ids = [{k: v for k, v in row.items() if not k.endswith("_id")} for row in rows]
    assert ap(tmp_path, truth, without_ids) == 1


def test_our_own_results_outlive_a_renumbering(tmp_path):
    truth = open_dataset(write(tmp_path / "a/val.json", coco(NAMES))).load("val")
    found = Detections(truth.boxes, np.ones(12), truth.image_indices, truth.labels)
    write_coco_results(tmp_path / "out.json", found, truth)
    again = coco(NAMES, range(12, 0, -1), (3, 1, 2))
    assert ap(tmp_path, again, json.loads((tmp_path / "out.json").read_text())) == 1


def test_the_ids_of_a_prediction_are_those_of_its_image_list(tmp_path):
    listed = coco([f"photos/{name}" for name in NAMES], range(12, 0, -1), (3, 1, 2), score=0.5)
    write(tmp_path / "out/images.json", listed | dict(info=dict(run="r"), annotations=[]))
    assert ap(tmp_path, coco(NAMES), listed["annotations"], "out/detections.json") == 1
    assert evaluate_files(tmp_path / "val.json", tmp_path / "out").to_json()["AP"] == 1


@pytest.mark.parametrize("pattern", ["{}.jpg", "{:04}.jpg"])
@pytest.mark.parametrize("by_name", [True, False])
def test_a_number_that_is_both_an_id_and_a_name_is_read_as_the_boxes_fit(
    tmp_path, pattern, by_name
):
    truth = coco([pattern.format(number) for number in range(12, 0, -1)])
    found = coco(NAMES, range(12, 0, -1) if by_name else None, score=0.5)["annotations"]
    assert ap(tmp_path, truth, found) == 1


def test_in_the_devkits_files_101_is_0101_and_not_the_id(tmp_path):
    truth = open_dataset(write(tmp_path / "val.json", coco(["0101.jpg", "b.jpg"], [7, 101])))
    found = read_detections(write(tmp_path / "bolt.txt", "101 0.5 1 1 9 9"), truth.load("val"))
    assert found.image_indices.tolist() == [0]


def test_images_of_one_name_are_told_apart_by_their_folders(tmp_path):
    truth = coco(["day/a.jpg", "night/a.jpg", "night/a.png"])
    rows = coco(NAMES[:3], [9, 9, 9], score=0.5)["annotations"]
    names = ["D:\\set\\day\\a.jpg", "night/a.jpg", "/set/night/A.png"]
    rows = [row | dict(file_name=name) for row, name in zip(rows, names, strict=True)]
    assert ap(tmp_path, truth, rows) == 1
    with pytest.raises(UserError, match="unknown or ambiguous"):
        ap(tmp_path, truth, [rows[0] | dict(file_name="a.jpg")])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (dict(file_name="other.jpg"), "detection 1: unknown image 'other.jpg'"),
        (dict(file_name="train/p0.jpg"), "would be one image"),
        (dict(category_name="screw"), "detection 1: unknown class 'screw'"),
        (dict(image_id=None), "detection 1 has no `image_id`"),
        (dict(image_id=1.5), "unknown image 1.5"),
        (dict(image_id=[1]), "image_id"),
        (dict(score=None), "score"),
        (dict(bbox=[1, 2, 3]), "bbox"),
        (dict(bbox=[1, 2, 3, None]), "bbox"),
    ],
)
def test_an_id_never_covers_for_a_name_that_does_not_fit(tmp_path, changes, cause):
    first, second = coco(NAMES[:2], score=0.5)["annotations"]
    if "file_name" in changes:
        first["file_name"] = "val/p0.jpg"
    with pytest.raises(UserError, match=re.escape(cause)):
        ap(tmp_path, coco(NAMES), [first, second | changes])


@pytest.mark.parametrize("cut", [1, 2, 30])
def test_a_cut_or_doubled_file_is_refused(tmp_path, cut):
    text = json.dumps(coco(NAMES, score=0.5)["annotations"])
    for damaged in (text[:-cut], text + text):
        with pytest.raises(UserError, match="malformed JSON"):
            ap(tmp_path, coco(NAMES), damaged)


def test_a_path_is_neither_a_pattern_nor_a_query(tmp_path):
    write(tmp_path / "found1.json", [dict(image_id=1, category_id=1, bbox=[0, 0, 1, 1], score=1)])
    assert ap(tmp_path, coco(NAMES), coco(NAMES, score=0.5)["annotations"], "found[1].json") == 1
    assert ap(tmp_path, coco(NAMES), coco(NAMES, score=0.5)["annotations"], "it's.json") == 1


def test_classes_leaves_out_a_name_that_the_truth_lacks_but_no_slip(tmp_path):
    rows = coco(NAMES, score=0.5)["annotations"]
    assert ap(tmp_path, coco(NAMES), [*rows, rows[1] | dict(category_name="x")], classes="nut") == 1
    for slip in (dict(category_name="Nut"), dict(category_id=0)):
        with pytest.raises(UserError, match="unknown class"):
            ap(tmp_path, coco(NAMES), [rows[1] | slip], classes="nut")


@pytest.mark.parametrize(("shift", "unseen"), [(-1, 1), (1, 3)])
def test_classes_that_are_counted_from_another_start_are_refused(tmp_path, shift, unseen):
    rows = [row for row in coco(NAMES, score=0.5)["annotations"] if row["category_id"] != unseen]
    assert ap(tmp_path, coco(NAMES), rows) == pytest.approx(2 / 3)
    shifted = [row | dict(category_id=row["category_id"] + shift) for row in rows]
    with pytest.raises(UserError, match="from another start"):
        ap(tmp_path, coco(NAMES), shifted)


def test_the_server_gets_the_split_without_its_year(tmp_path):
    truth = open_dataset(write(tmp_path / "val.json", coco(NAMES))).load("val")
    assert result_files(replace(truth, split="VOC2012-test"))[0] == "comp4_det_test_bolt.txt"


def yolo_row(n, label):
    x, y, width, height = box(n)
    return f"{label} {(x + width / 2) / 128} {(y + height / 2) / 96} {width / 128} {height / 96} .5"


@pytest.mark.parametrize("names", [NAMES, [f"{n}.png" for n in range(11, -1, -1)]])
@pytest.mark.parametrize("listed", [True, False])
def test_yolo_predictions_against_coco_truth(tmp_path, names, listed):
    order = CLASSES[::-1] if listed else CLASSES
    for n, name in enumerate(names):
        row = yolo_row(n, order.index(CLASSES[n % 3]))
        write(tmp_path / f"predict/labels/{name[:-4]}.txt", f"\ufeff{row}\r\n\r\n")
    if listed:
        write(tmp_path / "predict/labels/classes.txt", "\n".join(order))
    truth = write(tmp_path / "val.json", coco(names, class_ids=(1, 5, 90)))
    scores = evaluate_files(truth, tmp_path / "predict")
    assert scores.to_json()["AP"] == 1
    assert any("0 bolt, 1 nut, 2 pin" in note for note in scores.notes) != listed


@pytest.mark.parametrize(
    ("name", "row", "cause"),
    [
        ("p0.txt", "0 .5 .5 .1 .1", "save_conf=True"),
        ("p0.txt", "0 50 50 10 10 .9", "not pixels"),
        ("p0.txt", "3 .5 .5 .1 .1 .9", "from 0 to 2"),
        ("p0.txt", "0.5 .5 .5 .1 .1 .9", "from 0 to 2"),
        ("p0.txt", "0 .5 nan .1 .1 .9", "six numbers"),
        ("other.txt", "0 .5 .5 .1 .1 .9", "unknown image 'other'"),
    ],
)
def test_a_bad_yolo_row_is_named_with_its_line(tmp_path, name, row, cause):
    write(tmp_path / "out" / name, f"\n{row}")
    with pytest.raises(UserError, match=f"{name}: line 2.*{cause}"):
        evaluate_files(write(tmp_path / "val.json", coco(NAMES)), tmp_path / "out")
