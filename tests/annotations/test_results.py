import json
import re
from dataclasses import replace

import numpy as np
import pytest

from mmdet_diou.annotations import (
    Detections,
    open_dataset,
    read_detections,
    write_coco_results,
    write_voc_results,
)
from mmdet_diou.errors import UserError
from mmdet_diou.evaluation import evaluate, evaluate_files
from tests.annotations.samples import CAT, DOG, coco_json, write, write_voc


@pytest.fixture
def voc(tmp_path):
    ids = ["000007", "2008_000009"]
    return open_dataset(write_voc(tmp_path / "voc", ids, test=ids)).load("test")


@pytest.fixture
def coco(tmp_path):
    # Each name is the other image's id.
    return open_dataset(write(tmp_path / "val.json", coco_json(["2.jpg", "1.jpg"]))).load("val")


def result(image_id, category_id=2, **changes):
    fields = {"image_id": image_id, "category_id": category_id, "bbox": [1, 2, 3, 4], "score": 0.5}
    return fields | changes


def rows(detections):
    columns = (detections.image_indices, detections.labels, detections.scores, detections.boxes)
    return sorted(map(tuple, np.column_stack(columns).tolist()))


@pytest.mark.parametrize("write_results", [write_coco_results, write_voc_results])
@pytest.mark.parametrize("protocol", ["voc07", "voc12", "coco"])
@pytest.mark.parametrize("kind", ["voc", "coco"])
def test_the_truth_scores_one_directly_and_through_export(tmp_path, kind, protocol, write_results):
    awkward = ["light", "traffic_light", "a/b: 猫", "det_x_y"]
    if kind == "voc":
        objects = {f"my photo {n}": [(name, 1, 2.5, 3, 4.1), DOG] for n, name in enumerate(awkward)}
        path = write_voc(tmp_path / "data", objects, my_test=objects)
    else:
        content = coco_json(["x/a.jpg", "y/a.jpg"], [("dog", 3), ("cat", 9)])
        content["categories"][0]["name"] = awkward[2]
        path = write(tmp_path / "my_test.json", content)
    dataset = open_dataset(path)
    truth = dataset.load("my_test", dataset.classes[::-1])
    found = Detections(truth.boxes, np.ones(len(truth.boxes)), truth.image_indices, truth.labels)
    write_results(tmp_path / "out", found, truth)
    assert np.allclose(rows(read_detections(tmp_path / "out", truth)), rows(found), rtol=1e-15)
    direct = evaluate(truth, found, protocol)
    for scores in (direct, evaluate_files(path, tmp_path / "out", protocol=protocol)):
        assert list(scores.to_json()["per_threshold"].values()) == [1.0] * 10


def test_exports_are_in_each_servers_own_convention(tmp_path, voc, coco):
    found = Detections(np.array([[4, 5, 24.5, 29]]), np.array([0.25]), np.array([0]), np.array([0]))
    write_voc_results(tmp_path / "out", found, voc)
    assert {path.name: path.read_text() for path in (tmp_path / "out").iterdir()} == {
        "comp4_det_test_cat.txt": "000007 0.25 5.0 6.0 25.5 30.0\n",
        "comp4_det_test_dog.txt": "",
    }
    write_coco_results(tmp_path / "out.json", found, coco, named=False)
    expected = result(1, 1, bbox=[4, 5, 20.5, 24], score=0.25)
    assert json.loads((tmp_path / "out.json").read_text()) == [expected]


def test_a_long_export_is_one_json_list(tmp_path, coco):
    count = 50_001
    indices = np.arange(count) % 2
    found = Detections(
        np.tile([1.0, 2, 3, 4], (count, 1)), np.arange(count) / count, indices, indices
    )
    write_coco_results(tmp_path / "out.json", found, coco)
    assert np.array_equal(read_detections(tmp_path / "out.json", coco).scores, found.scores)


@pytest.mark.parametrize(
    "content",
    [
        [result("000007"), result("2008_000009")],
        [result(7), result(2008000009)],
        [result(7.0, "2"), result("2008000009", 2.0)],
        [result("000007.jpg", "dog"), result("2008_000009.jpg", "dog")],
        [result("C:\\voc\\000007.png", extra=[1]), result("voc/2008_000009.png", score="0.5")],
        [result(7, 0, category_name="dog"), result(2008000009, 1, category_name="dog")],
        {"annotations": [result("000007"), result("2008_000009")]},
    ],
)
def test_coco_results_against_voc_truth(tmp_path, voc, content):
    found = read_detections(write(tmp_path / "found.json", content), voc)
    assert rows(found) == [(0, 1, 0.5, 1, 2, 4, 6), (1, 1, 0.5, 1, 2, 4, 6)]


def test_json_names_coco_images_by_id_and_devkit_files_by_name(tmp_path, coco):
    by_id = read_detections(write(tmp_path / "found.json", [result(1)]), coco)
    by_name = read_detections(write(tmp_path / "dog.txt", "1 0.5 2 3 5 7"), coco)
    assert (rows(by_id), rows(by_name)) == ([(0, 1, 0.5, 1, 2, 4, 6)], [(1, 1, 0.5, 1, 2, 4, 6)])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("comp4_det_test_dog.txt", "\ufeff000007 0.5 2 3 5 7\r\n\r\n"),
        ("comp3_det_val_dog.TXT", "  000007\t.5\t2.0  3e0\t5\t7 "),
        ("comp4_6f1c-22_det_test_dog.txt", "# image score box\n000007 0.5 2 3 5 7\n"),
        ("det_test_dog.txt", "000007.jpg 0.5 2 3 5 7\n"),
        ("yolo_dog.txt", "7 0.5 2 3 5 7\n"),
        ("dog.txt", "000007 0.5 2 3 5 7\n"),
        ("dog.txt", "000007 0,500 2,0 3,00 5 7\n"),
    ],
)
def test_devkit_files_as_detectors_write_them(tmp_path, voc, name, text):
    write(tmp_path / "out/README.txt", "Made by my detector.")
    found = read_detections(write(tmp_path / "out" / name, text).parent, voc)
    assert rows(found) == [(0, 1, 0.5, 1, 2, 4, 6)]
    assert found.notes == ("No file, so no detections, for 'cat'.",)


def test_a_folder_with_two_splits_gives_the_one_that_is_scored(tmp_path, voc):
    write(tmp_path / "out/comp4_det_val_dog.txt", "other 0.5 2 3 5 7")
    write(tmp_path / "out/comp4_det_test_dog.txt", "000007 0.5 2 3 5 7")
    assert len(read_detections(tmp_path / "out", voc).scores) == 1
    write(tmp_path / "out/comp3_det_test_dog.txt", "")
    with pytest.raises(UserError, match="both hold 'dog'"):
        read_detections(tmp_path / "out", voc)


def test_classes_that_are_known_but_not_scored_are_left_out_with_a_note(tmp_path):
    root = write_voc(tmp_path / "voc", {"a": [CAT, DOG]}, test="a")
    for name in ("cat", "dog", "horse"):
        write(tmp_path / f"out/{name}.txt", "a 0.5 2 3 5 7")
    found = read_detections(tmp_path / "out", open_dataset(root).load("test", "dog"))
    assert found.labels.tolist() == [0]
    assert "left out: 'cat', 'horse'" in found.notes[-1]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("x.json", [result(7), result(8)], "detection 1: unknown image 8"),
        ("x.json", [result(7, 0)], "unknown class, category_id 0. Known: 1 cat, 2 dog."),
        ("x.json", [result(7, "Dog")], "Did you mean 'dog'"),
        ("x.json", [result(7, bbox=[1, 2, float("nan"), 4])], "NaN or infinite coordinate"),
        ("x.json", [result(7, score=float("inf"))], "NaN or infinite score"),
        ("x.json", coco_json(), "missing required field `score`"),
        ("x.json", "[{", "malformed JSON"),
        ("dog.txt", "\n000007 1 1 1 2 2\nlost 1 1 1 2 2", "line 3: unknown image 'lost'"),
        ("dog.txt", "000007 1 1 nan 2 2", "line 1 has a NaN"),
        ("dog.txt", "000007 1 1 2 2", "line 1 is '000007 1 1 2 2', not 'image score xmin"),
        ("dog.txt", b"\xe9 1 1 1 2 2", "Save it as UTF-8"),
        ("comp4_det_test_Dog.txt", "000007 1 1 1 2 2", "unknown class 'Dog'. Did you mean 'dog'"),
        ("comp4_det_test_hot_dog.txt", "000007 1 1 1 2 2", "unknown class 'hot_dog'"),
    ],
)
def test_bad_detections_are_named_with_their_cause(tmp_path, voc, name, content, cause):
    with pytest.raises(UserError, match=f"{re.escape(name)}: .*{re.escape(cause)}"):
        read_detections(write(tmp_path / name, content), voc)


@pytest.mark.parametrize(
    ("box", "doubt"),
    [
        ([0.1, 0.1, 0.5, 0.5], "fractions"),
        ([30, 10, 60, 40], "x1, y1"),
        ([9, 9, -3, 4], "negative"),
    ],
)
def test_detections_in_another_convention_are_pointed_out(tmp_path, coco, box, doubt):
    found = read_detections(write(tmp_path / "found.json", [result(1, bbox=box)] * 10), coco)
    assert [doubt in note for note in found.notes] == [True]


def test_detections_on_few_images_are_pointed_out(tmp_path, coco):
    larger = replace(coco, image_ids=(1, 2, 3), image_names=("a", "b", "c"))
    found = read_detections(write(tmp_path / "found.json", [result(1)]), larger)
    assert "Only 1 of the 3 images" in found.notes[0]
