import shutil

import pytest

from mmdet_diou.annotations import open_dataset
from mmdet_diou.annotations.release1 import stored_split
from mmdet_diou.errors import UserError
from tests.annotations.samples import (
    CAT,
    DOG,
    coco_json,
    voc_xml,
    write,
    write_coco,
    write_image,
    write_voc,
)


def names(dataset, split):
    return "".join(sorted(dataset.load(split).image_ids))


@pytest.mark.parametrize(
    ("lists", "trained", "reported"),
    [
        (dict(train="abcd", val="ef", trainval="abcdef", test="gh"), "abcdef", "gh"),
        (dict(train="abcd", val="ef", trainval="abcdef"), "abcd", "ef"),
        (dict(train="abcd", val="ef", test="z"), "abcd", "ef"),
        (dict(train="abcd", val="ef", test=""), "abcd", "ef"),
        (dict(train="abcd", trainval="abcdg", test="gh"), "abcd", "gh"),
        (dict(trainval="abcdef", val="ef"), "abcd", "ef"),
        (dict(train="abcdg", val="eg", test="gh"), "abcd", "gh"),
        (dict(Train="abcd", Validation="ef"), "abcd", "ef"),
    ],
)
def test_the_reported_split_is_never_trained_or_tuned_on(tmp_path, lists, trained, reported):
    objects = dict.fromkeys("abcdefgh", (CAT,)) | {"z": ()}
    dataset = open_dataset(write_voc(tmp_path, objects, **lists))
    assert names(dataset, dataset.train_split) == trained
    assert names(dataset, dataset.report_split) == reported
    fit, holdout = (set(names(dataset, split)) for split in dataset.tuning_splits)
    assert fit and holdout and not fit & holdout and not (fit | holdout) & set(reported)


@pytest.mark.parametrize("lists", [{}, {"default": "abcdefghij"}, {"train": "jihgfedcba"}])
def test_data_without_a_split_to_report_gets_a_seeded_one_and_says_so(tmp_path, lists):
    write_voc(tmp_path, "abcdefghij", **lists)
    before = sorted(tmp_path.rglob("*"))
    dataset = open_dataset(tmp_path)
    trained, reported = names(dataset, dataset.train_split), names(dataset, dataset.report_split)
    assert sorted(trained + reported) == list("abcdefghij") and 1 <= len(reported) <= 3
    assert f"seeded split holds out {len(reported)} of the 10" in dataset.notes[0]
    # Checkpoints outlive versions: another split would score them on images that they have seen.
    assert names(dataset, stored_split(dataset.report_split)) == "bf"
    tuning = [names(open_dataset(tmp_path), split) for split in dataset.tuning_splits]
    assert sorted("".join(tuning)) == list(trained)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        (dict(train="ab", test="ab"), "every image of train is in test"),
        (dict(test="ab"), "no split"),
    ],
)
def test_nothing_to_train_on_is_an_error(tmp_path, lists, message):
    dataset = open_dataset(write_voc(tmp_path, "ab", **lists))
    assert dataset.report_split == "test"
    with pytest.raises(UserError, match=message):
        dataset.load(dataset.train_split)


def test_a_broken_test_split_is_not_replaced_by_val(tmp_path):
    write_voc(tmp_path, "abc", train="a", val="b", test="c")
    write(tmp_path / "Annotations/c.xml", "<annotation>")
    assert open_dataset(tmp_path).report_split == "test"


def test_a_copy_of_a_reported_image_is_left_out_of_training(tmp_path):
    for split in ("train", "test"):
        write_coco(tmp_path / split / "_annotations.coco.json", tmp_path / split, coco_json())
    shutil.copy(tmp_path / "test/b.jpg", tmp_path / "train/b.jpg")
    dataset = open_dataset(tmp_path)
    assert dataset.load(dataset.train_split).image_names == ("a.jpg",)
    assert "left out of training" in dataset.notes[0]


@pytest.mark.parametrize("given", [".", "VOCdevkit"])
def test_vocdevkit_gives_07_and_12_trainval_and_07_test(tmp_path, given):
    devkit = tmp_path / "VOCdevkit"
    write_voc(devkit / "VOC2007", "abcd", train="a", val="b", trainval="ab", test="cd")
    write_voc(devkit / "VOC2012", "efgh", train="e", val="f", trainval="ef", test="gxy")
    for image in "xy":
        write_image(devkit / f"VOC2012/JPEGImages/{image}.jpg")
    for name in ("cat_test", "train_val", "dog_trainval"):
        write(devkit / f"VOC2007/ImageSets/Main/{name}.txt", "a -1\nb  1\n")
    write(devkit / "VOCcode/VOCinit.m", "")
    dataset = open_dataset(tmp_path / given)
    assert (dataset.train_split, dataset.report_split) == ("trainval", "test")
    assert (names(dataset, "trainval"), names(dataset, "test")) == ("abef", "cd")
    assert names(dataset, "VOC2012-test") == "gxy"
    assert open_dataset(devkit / "VOC2007").splits == ("test", "train", "trainval", "val")
    year = open_dataset(devkit / "VOC2012")
    assert (year.train_split, year.report_split) == ("train", "val")


def test_a_coco_root_gives_train2017_and_val2017(tmp_path):
    for split in ("train2014", "val2014", "train2017", "val2017"):
        content = coco_json([f"{split}_{n}.jpg" for n in range(3)])
        write_coco(tmp_path / f"annotations/instances_{split}.json", tmp_path / split, content)
        write(tmp_path / f"annotations/person_keypoints_{split}.json", content)
        write(tmp_path / f"annotations/captions_{split}.json", {"images": [], "annotations": []})
    withheld = {key: coco_json()[key] for key in ("images", "categories")}
    write_coco(
        tmp_path / "annotations/image_info_test-dev2017.json", tmp_path / "test2017", withheld
    )
    dataset = open_dataset(tmp_path)
    assert (dataset.train_split, dataset.report_split) == ("train2017", "val2017")
    assert dataset.tuning_splits == ("train2017-fit", "train2017-holdout")
    assert dataset.load("val").image_names == dataset.load("val2017").image_names
    assert dataset.load("test-dev2017").image_paths[0] == tmp_path / "test2017/a.jpg"


@pytest.mark.parametrize(("xml", "images"), [("{}", "{}"), ("Annotations/{}", "images/{}")])
def test_voc_with_a_folder_for_each_split(tmp_path, xml, images):
    for split in ("train", "valid"):
        write(tmp_path / xml.format(split) / "a.xml", voc_xml())
        write_image(tmp_path / images.format(split) / "a.jpg")
    dataset = open_dataset(tmp_path)
    assert (dataset.train_split, dataset.report_split) == ("train", "valid")
    assert dataset.load("valid").image_paths == (tmp_path / images.format("valid") / "a.jpg",)


def test_classes_set_the_label_order_and_a_subset_is_counted(tmp_path):
    dataset = open_dataset(write_voc(tmp_path, "ab", test="ab"))
    assert dataset.load("test", ["dog", "cat"]).labels.tolist() == [1, 0, 1, 0]
    assert dataset.load("test", ["dog", "cat"]).category_ids == (2, 1)
    assert dataset.notes == []
    only = dataset.load("test", "cat")
    assert (only.classes, only.boxes[:, 0].tolist()) == (("cat",), [4, 4])
    assert dataset.load("test", ["cat", "dog", "emu"]).classes == ("cat", "dog", "emu")
    assert "2 of 'dog'" in dataset.notes[0] and "no class 'emu'" in dataset.notes[1]


@pytest.mark.parametrize(
    ("split", "classes", "message"),
    [
        ("tset", None, "Did you mean 'test'"),
        ("test", ["cat", "dogs"], "no class 'dogs'. Did you mean 'dog'"),
        ("test", ["emu"], "no class 'emu'. Known: cat, dog"),
        ("test", ["Cat", "dog"], r"a\.xml: the class 'cat' differs only by case from 'Cat'"),
        ("test", ["cat", "cat"], "twice"),
    ],
)
def test_a_mistyped_name_gets_the_nearest(tmp_path, split, classes, message):
    with pytest.raises(UserError, match=message):
        open_dataset(write_voc(tmp_path, "a", test="a")).load(split, classes)


def test_a_class_in_another_case_is_an_error_unless_both_are_named(tmp_path):
    objects = {"a": [CAT, CAT, DOG], "b": [("Cat", *CAT[1:])]}
    dataset = open_dataset(write_voc(tmp_path, objects, train="b", test="a"))
    with pytest.raises(UserError, match=r"b\.xml: the class 'Cat' differs only by case from 'cat'"):
        dataset.load("test")
    assert dataset.load("train", ["cat", "Cat", "dog"]).labels.tolist() == [1]


def test_a_class_with_a_non_breaking_space_is_not_a_second_class(tmp_path):
    objects = {"a": [("red cat", *CAT[1:])], "b": [("red\xa0cat", *CAT[1:])]}
    with pytest.raises(UserError, match="differs only by its spaces"):
        open_dataset(write_voc(tmp_path, objects)).load("all")


def test_a_path_that_is_no_data_set_says_what_was_expected(tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        open_dataset(tmp_path / "absent")
    with pytest.raises(UserError, match=r"Expected Annotations/\*\.xml"):
        open_dataset(tmp_path)
