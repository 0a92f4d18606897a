import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageColor
from typer.testing import CliRunner

from mmdet_diou.cli.app import app
from mmdet_diou.errors import UserError
from mmdet_diou.report.drawing import class_colour
from tests.annotations.samples import CAT, DOG, real_data, write, write_image, write_voc


def run(*words):
    return CliRunner().invoke(app, ["inspect", *map(str, words)], catch_exceptions=False).stdout


def test_counts_and_sizes(tmp_path):
    objects = {"a": [CAT, (*DOG, 1), ("cat", 1, 1, 61, 41)], "b": [], "c": [DOG]}
    summary = json.loads(run(write_voc(tmp_path, objects, train="ab", val="c"), "--json"))
    assert (summary["format"], summary["classes"], summary["problems"]) == (
        "voc",
        ["cat", "dog"],
        [],
    )
    assert (summary["train_split"], summary["report_split"]) == ("train", "val")
    train = summary["splits"]["train"]
    keys = ("images", "boxes", "ignored", "images_without_boxes", "per_class")
    assert [train[key] for key in keys] == [2, 3, 1, 1, {"cat": 2, "dog": 1}]
    sizes = train["box_sizes"]
    assert (sizes["small"], sizes["medium"], sizes["large"]) == (2, 1, 0)
    assert [sizes["width"][key] for key in ("min", "median", "max")] == [20, 30, 60]


def test_every_problem_is_listed_once_with_its_file(tmp_path):
    objects = dict.fromkeys("abcd", (CAT,)) | {"e": [("Cat", *CAT[1:])], "f": [("[b]", 5, 5, 5, 9)]}
    write_voc(tmp_path, objects, train="bcdef", trainval="bcdef", test="a")
    write(tmp_path / "Annotations/b.xml", "<annotation>")
    (tmp_path / "JPEGImages/c.jpg").unlink()
    write_image(tmp_path / "JPEGImages/d.jpg", (10, 10))
    problems = json.loads(run(tmp_path, "--json"))["problems"]
    expected = {"b.xml": "malformed", "c.xml": "missing", "d.jpg": "10×10", "e.xml": "by case"}
    expected["f.xml"] = "the '[b]' at 5, 5, 5, 9 has no area"
    assert [Path(problem["file"]).name for problem in problems] == list(expected)
    assert [problem["fatal"] for problem in problems] == [True] * 4 + [False]
    table = run(tmp_path)
    for problem, cause in zip(problems, expected.values(), strict=True):
        assert cause in problem["message"] and problem["message"] in table


def test_a_broken_coco_file_is_a_problem_and_no_crash(tmp_path):
    write(tmp_path / "annotations/instances_train.json", '{"images": [')
    assert "instances_train.json: is malformed JSON" in run(tmp_path)


def test_pictures_show_the_boxes_and_stay_out_of_the_data(tmp_path, monkeypatch):
    root = write_voc(tmp_path / "voc", "abc", train="ab", trainval="ab", test="c")
    before = sorted(root.rglob("*"))
    pictures = json.loads(run(root, "--draw", 9, "--out", tmp_path / "out", "--json"))["pictures"]
    assert sorted(pictures) == sorted(map(str, tmp_path.glob("out/*.jpg"))) and len(pictures) == 3
    with Image.open(pictures[0]) as picture:
        cats_left_edge = np.asarray(picture)[20:28, 4].mean(axis=0)
    assert cats_left_edge == pytest.approx(ImageColor.getrgb(class_colour(0)), abs=20)

    with pytest.raises(UserError, match="inside the data folder"):
        run(root, "--draw", 1, "--out", root / "JPEGImages")
    monkeypatch.chdir(root)
    assert len(json.loads(run(".", "--draw", 1, "--json"))["pictures"]) == 1
    assert sorted(root.rglob("*")) == before


def test_pictures_replace_their_own_and_never_the_users(tmp_path):
    root, out = write_voc(tmp_path / "voc", "abc", train="ab", test="c"), tmp_path / "out"
    own = write(out / "holiday.jpg", "mine")
    first = json.loads(run(root, "--draw", 3, "--out", out, "--json"))["pictures"]
    (kept,) = json.loads(run(root, "--draw", 1, "--out", out, "--json"))["pictures"]
    assert sorted(out.glob("*.jpg")) == sorted([own, Path(kept)])
    taken = write(Path(first[-1]), "mine too")
    with pytest.raises(UserError, match="did not make"):
        run(root, "--draw", 3, "--out", out)
    assert taken.read_text() == "mine too"


def test_what_limits_the_score_is_said(tmp_path):
    flat = ("cat", 5, 5, 5, 9)
    objects = {"a": [CAT, CAT, flat], "b": [CAT, DOG, flat]}
    summary = json.loads(run(write_voc(tmp_path, objects, train="a", test="b"), "--json"))
    notes = "\n".join(summary["notes"])
    assert "Only test has boxes of 'dog'" in notes
    assert "train: boxes with no area inside their image, left out of training: 1" in notes
    assert "test: boxes with no area inside their image, which count as missed: 1" in notes
    assert [summary["splits"][name]["boxes_repeated"] for name in ("train", "test")] == [1, 0]
    assert any("'cat' at 5, 6, 25, 30 is there twice" in p["message"] for p in summary["problems"])


@pytest.mark.parametrize(
    ("name", "classes", "splits", "images", "boxes"),
    [("bccd", 3, "trainval test", 364, 4888), ("aquarium", 7, "train valid test", 638, 4817)],
)
def test_real_data(name, classes, splits, images, boxes):
    summary = json.loads(run(real_data(name), "--json"))
    counts = [summary["splits"][split] for split in splits.split()]
    assert len(summary["classes"]) == classes
    assert (sum(c["images"] for c in counts), sum(c["boxes"] for c in counts)) == (images, boxes)
    assert sum("no area" in problem["message"] for problem in summary["problems"]) == 2
    assert not any(problem["fatal"] for problem in summary["problems"])
