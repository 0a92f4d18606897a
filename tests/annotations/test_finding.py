"""Every annotation file below a folder is used, in the split that is named for it, or listed."""

import os

import numpy as np
import pytest

from mmdet_diou.annotations import folders, memory, open_dataset, reading
from mmdet_diou.annotations.survey import survey
from mmdet_diou.errors import UserError
from mmdet_diou.output import OutputFolder
from tests.annotations.samples import (
    CAT,
    coco_json,
    images_by_split,
    objects_of,
    voc_xml,
    write,
    write_coco,
    write_files,
    write_image,
    write_voc,
)

CAR, TRAIN = (voc_xml([(name, *CAT[1:])]) for name in ("car", "train"))
VOC = dict.fromkeys(["Annotations/{}.xml", "JPEGImages/{}.jpg"])

LAYOUTS = {
    "subfolders": ("x/a.xml x/a.jpg y/z/a.xml y/z/a.jpg", {"all": "x/a.jpg y/z/a.jpg"}),
    "class folders": (
        {"car/a.xml": CAR, "train/a.xml": TRAIN, "car/a.jpg": None, "train/a.jpg": None},
        {"all": "car/a.jpg train/a.jpg"},
    ),
    "class folders in splits": (
        {f"{s}/{c}/a.xml": x for s in ("train", "val") for c, x in (("car", CAR), ("train", TRAIN))}
        | {f"{s}/{c}/a.jpg": None for s in ("train", "val") for c in ("car", "train")},
        {"train": "train/car/a.jpg train/train/a.jpg", "val": "val/car/a.jpg val/train/a.jpg"},
    ),
    "a validation folder beside the main set": (
        "ANNOTATIONS/a.xml IMAGES/a.jpg Validation_Annotations/a.xml Validation_Images/a.jpg",
        {"Validation_Annotations": "Validation_Images/a.jpg", "rest": "IMAGES/a.jpg"},
    ),
    "frames of videos": (
        "Annotations/v1/a.xml Annotations/v2/a.xml frames/v1/a.jpg frames/v2/a.jpg",
        {"all": "frames/v1/a.jpg frames/v2/a.jpg"},
    ),
    "a sample beside the main set": (
        "boxes/a.xml photos/a.jpg sample/b.xml sample/b.jpg",
        {"all": "photos/a.jpg sample/b.jpg"},
    ),
    "glued names": (
        "TrainLabels/a.xml TrainImages/a.jpg TestLabels/a.xml TestImages/a.jpg",
        {"TestLabels": "TestImages/a.jpg", "TrainLabels": "TrainImages/a.jpg"},
    ),
    "splits of the images alone": (
        "Annotations/{}.xml images/train/a.jpg images/test/b.jpg",
        {"test": "images/test/b.jpg", "train": "images/train/a.jpg"},
    ),
    "a scene that sounds like a split": (
        "train/test_rig/a.xml train/test_rig/a.jpg val/train_yard/a.xml val/train_yard/a.jpg",
        {"train": "train/test_rig/a.jpg", "val": "val/train_yard/a.jpg"},
    ),
    "batches with splits": (
        " ".join(f"{d}/{s}/a.{e}" for d in "xy" for s in ("train", "val") for e in ("xml", "jpg")),
        {"train": "x/train/a.jpg y/train/a.jpg", "val": "x/val/a.jpg y/val/a.jpg"},
    ),
    "lists in a folder of their own": (
        VOC | {"splits/train_list.txt": "a", "splits/val2.txt": "b", "logs/test.txt": "loss 0.3"},
        {"train_list": "JPEGImages/a.jpg", "val2": "JPEGImages/b.jpg"},
    ),
    "lists for each class": (
        VOC
        | {f"ImageSets/Main/{c}_train.txt": f"a.jpg {n}" for c, n in (("cat", 1), ("dog", -1))}
        | {f"ImageSets/Main/{c}_val.txt": f"b.jpg {n}" for c, n in (("cat", 1), ("dog", -1))},
        {"train": "JPEGImages/a.jpg", "val": "JPEGImages/b.jpg"},
    ),
    "lists of paths": (
        dict.fromkeys(["x/a.xml", "x/a.jpg", "y/a.xml", "y/a.jpg"])
        | {"train.txt": "D:\\set\\y\\a.jpg", "test.txt": "./x/a.jpg"},
        {"test": "x/a.jpg", "train": "y/a.jpg"},
    ),
    "only a test list": (
        VOC | {"test.txt": "b"},
        {"test": "JPEGImages/b.jpg", "rest": "JPEGImages/a.jpg"},
    ),
    "lists inside an archive's folder": (
        {f"my_training_set/{k}": v for k, v in (VOC | {"train.txt": "a", "val.txt": "b"}).items()},
        {"train": "my_training_set/JPEGImages/a.jpg", "val": "my_training_set/JPEGImages/b.jpg"},
    ),
    "split folders outrank their lists": (
        {f"{s}/{k}": None for s in ("train", "test") for k in ("Annotations/a.xml", "img/a.jpg")}
        | {f"{s}/ImageSets/Main/train.txt": "a" for s in ("train", "test")},
        {"test": "test/img/a.jpg", "train": "train/img/a.jpg"},
    ),
    "a split's folder beside lists": (
        VOC | {"train.txt": "a", "val.txt": "b", "test/a.xml": None, "test/a.jpg": None},
        {"test": "test/a.jpg", "train": "JPEGImages/a.jpg", "val": "JPEGImages/b.jpg"},
    ),
    "coco in batches": (
        {f"{d}/annotations.json": coco_json() for d in "xy"}
        | {f"{d}/{{}}.jpg": None for d in "xy"},
        {"all": "x/a.jpg x/b.jpg y/a.jpg y/b.jpg"},
    ),
    "coco with class folders": (
        {"result.json": coco_json(), "images/cat/a.jpg": None, "images/dog/b.jpg": None},
        {"all": "images/cat/a.jpg images/dog/b.jpg"},
    ),
    "coco splits at two depths": (
        {"annotations/train.json": coco_json(), "more/test/_annotations.coco.json": coco_json()}
        | {"train/{}.jpg": None, "more/test/{}.jpg": None},
        {"train": "train/a.jpg train/b.jpg", "test": "more/test/a.jpg more/test/b.jpg"},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(tmp_path, layout):
    files, expected = LAYOUTS[layout]
    dataset = open_dataset(write_files(tmp_path, files))
    assert images_by_split(dataset) == expected
    for name, images in expected.items():
        assert len(set(dataset.load(name).image_ids)) == len(images.split())
    assert dataset.train_split != dataset.report_split and not dataset.idle_splits


@pytest.mark.parametrize(
    ("stray", "content", "reason"),
    [
        ("Annotations_old/a.xml", None, "no image here has such a name"),
        ("backup/Annotations/a.xml", None, "no image here has such a name"),
        ("xml/a.xml", None, "another file annotates the same image"),
        ("Annotations/c.xml", None, "no split's folder or list has it"),
        ("Annotations/project.xml", "<project/>", "not VOC's XML"),
        ("JPEGImages/c.jpg", None, "has no labels"),
        ("JPEGImages/a.json", {"imageData": "x" * 70_000, "shapes": []}, "labelme"),
        ("export.json", coco_json(), "VOC annotations here are read in its place"),
        ("labels/a.txt", None, "VOC annotations here are read in its place"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_what_is_not_used_is_listed(tmp_path, stray, content, reason):
    write_files(write_voc(tmp_path, "ab", train="a", test="b"), {stray: content})
    dataset = open_dataset(tmp_path)
    assert images_by_split(dataset) == {"test": "JPEGImages/b.jpg", "train": "JPEGImages/a.jpg"}
    (problem,) = survey(dataset).problems
    assert problem.file == str(tmp_path / stray) and reason in problem.message and not problem.fatal


def test_a_copy_of_the_set_inside_it_is_listed(tmp_path):
    for root in (tmp_path, tmp_path / "backup"):
        write_voc(root, "ab", train="a", test="b")
    dataset = open_dataset(tmp_path)
    assert images_by_split(dataset) == {"test": "JPEGImages/b.jpg", "train": "JPEGImages/a.jpg"}
    assert dataset.unused and all("backup" in problem.file for problem in dataset.unused)


def test_a_second_split_of_one_kind_is_listed(tmp_path):
    found = survey(open_dataset(write_voc(tmp_path, "abc", train="a", train_extra="b", test="c")))
    assert "not used unless they are asked for by name: train_extra" in " ".join(found.notes)


def test_a_few_stray_files_do_not_choose_the_format(tmp_path):
    write_coco(
        tmp_path / "train/result.json", tmp_path / "train", coco_json(["a.jpg", "b.jpg", "c.jpg"])
    )
    write(tmp_path / "train/a.xml", voc_xml())
    assert open_dataset(tmp_path).format == "coco"


def test_coco_files_of_one_split_join_their_classes_by_name(tmp_path):
    write_coco(tmp_path / "x/val.json", tmp_path / "x", coco_json(categories=(("cat", 1),)))
    write_coco(tmp_path / "y/val.json", tmp_path / "y", coco_json(categories=(("dog", 1),)))
    write(tmp_path / "x/old/val.json", coco_json())
    val = open_dataset(tmp_path).load("val")
    assert [row[:2] for row in objects_of(val)] == [(0, "cat"), (1, "cat"), (2, "dog"), (3, "dog")]
    assert len(set(val.image_ids)) == 4 and len(set(val.category_ids)) == 2
    assert [problem.file for problem in val.problems] == [str(tmp_path / "x/old/val.json")]


def test_other_tools_xml_and_saved_predictions_are_not_the_truth(tmp_path):
    files = {"train/{}.jpg": None, "train/{}.jpg.xml": "<metadata/>", "train.json": coco_json()}
    dataset = open_dataset(write_files(tmp_path, files | {"test_predictions.json": coco_json()}))
    assert (dataset.format, dataset.splits) == ("coco", ("train",))
    assert "test_predictions.json: is not used" in dataset.notes[0]


def test_labelme_is_named(tmp_path):
    write_files(tmp_path, {"{}.json": {"imageData": "x" * 70_000, "shapes": []}, "{}.jpg": None})
    for path in (tmp_path, tmp_path / "a.json"):
        with pytest.raises(UserError, match=r"a\.json: is labelme's"):
            open_dataset(path)


def test_an_empty_list_is_named(tmp_path):
    with pytest.raises(UserError, match=r"test\.txt: is empty"):
        open_dataset(write_voc(tmp_path, "a", test="")).report_split  # noqa: B018


def test_a_line_that_fits_two_images_is_refused(tmp_path):
    write_files(tmp_path, "x/a.xml x/a.jpg y/a.xml y/a.jpg")
    write(tmp_path / "test.txt", "a")
    with pytest.raises(UserError, match="line 1: 'a' fits both"):
        open_dataset(tmp_path).load("test")


def test_a_listed_image_that_is_lost_is_not_taken_from_another_folder(tmp_path):
    write(write_files(tmp_path, "x/a.xml x/a.jpg y/b.xml y/b.jpg") / "test.txt", "y/a.jpg")
    with pytest.raises(UserError, match="has no annotation file and no image"):
        open_dataset(tmp_path).load("test")


def test_a_lost_image_is_not_taken_from_another_split(tmp_path):
    write_files(tmp_path, "train/{}.xml train/b.jpg test/b.xml test/{}.jpg")
    assert open_dataset(tmp_path).load("train").image_paths == (None, tmp_path / "train/b.jpg")


def test_output_and_links_that_lead_back_are_passed_by(tmp_path):
    root = write_files(tmp_path / "data", "{}.xml {}.jpg work_dirs/c.xml work_dirs/c.jpg")
    write_files(tmp_path / "other", "c.xml c.jpg")
    with OutputFolder(root / "test", "pictures", ["c.xml", "c.jpg"]):
        write_files(root / "test", "c.xml c.jpg")
    (root / "up").symlink_to(tmp_path)
    (root / "loop").symlink_to("loop")
    assert images_by_split(open_dataset(root)) == {"all": "a.jpg b.jpg"}


def test_a_folder_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "MAX_FILES", 3)
    with pytest.raises(UserError, match="holds more than 3 files"):
        open_dataset(write_voc(tmp_path, "ab"))


@pytest.mark.parametrize("seed", range(10))
def test_in_any_tree_each_file_is_used_once_or_listed(tmp_path, seed):
    rng = np.random.default_rng(seed)
    words = ["train", "val", "test", "x", "y", "Annotations", "images", "old_train", "labels"]
    written = set()
    for number in range(12):
        folder = tmp_path.joinpath(*rng.choice(words, rng.integers(4)))
        written.add(str(write(folder / f"{number % 9}.xml", voc_xml())))
        write_image(folder / f"{number % 9}.jpg")
    dataset = open_dataset(tmp_path)
    splits = [dataset.load(name) for name in images_by_split(dataset)]
    used = [source for split in splits for source in split.sources]
    assert len(used) == len(set(used))
    listed = {os.path.dirname(problem.file) for problem in dataset.unused}
    assert {os.path.dirname(path) for path in written.difference(used)} <= listed


@pytest.mark.parametrize("kind", ["voc", "coco", "yolo"])
def test_a_set_is_parsed_once_until_a_file_changes(tmp_path, monkeypatch, kind):
    labels, longer = {
        "voc": ({"val/{}.xml": None}, {"val/c.xml": None}),
        "coco": ({"val.json": coco_json()}, {"val.json": coco_json(["a.jpg", "b.jpg", "c.jpg"])}),
        "yolo": ({"val/{}.txt": None}, {"val/c.txt": None}),
    }[kind]
    write_files(tmp_path, labels | {"val/{}.jpg": None})
    monkeypatch.setattr(folders, "is_settled", lambda found, now: True)
    first = open_dataset(tmp_path).load("val")
    first.boxes[:] = 0
    with monkeypatch.context() as patch:
        patch.setattr(reading, "open", None, raising=False)
        patch.setattr(os, "scandir", None)
        assert open_dataset(tmp_path).load("val").boxes.all()

    monkeypatch.setattr(folders, "is_settled", memory.is_settled)
    write_files(tmp_path, longer | {"val/c.jpg": None})
    before = open_dataset(tmp_path).load("val").boxes
    assert len(before) == 6
    # At once, and to the same size.
    (path,) = (tmp_path / name for name in longer)
    old, new = {"voc": ("25", "24"), "coco": ("20", "21"), "yolo": ("0.3125", "0.3124")}[kind]
    write(path, path.read_text().replace(old, new))
    assert open_dataset(tmp_path).load("val").boxes[4].tolist() != before[4].tolist()


def test_one_coco_split_can_be_read_without_the_others(tmp_path):
    write(tmp_path / "train.json", coco_json(categories=(("dog", 1), ("emu", 2))))
    write(tmp_path / "val.json", coco_json())
    assert open_dataset(tmp_path).load("val", alone=True).classes == ("cat", "dog")
    assert open_dataset(tmp_path).load("val").classes == ("dog", "emu", "cat")
