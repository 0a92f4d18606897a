"""Splits go by what the images hold, not by what they are called."""

import shutil

import numpy as np
import pytest
from PIL import Image

from mmdet_diou.annotations import open_dataset
from mmdet_diou.annotations.release1 import stored_split
from mmdet_diou.errors import UserError
from tests.annotations.samples import CAT, coco_json, voc_xml, write, write_voc, yolo_rows


def write_set(root, pictures, kind="voc", empty=()):
    """``pictures`` maps each name to a number, which is all that its image depends on."""
    root.mkdir(parents=True, exist_ok=True)
    for name, number in pictures.items():
        Image.new("RGB", (4, 4), (*divmod(number, 256), 0)).save(root / f"{name}.bmp")
        objects = [] if number in empty else [CAT]
        if kind != "coco":
            content = voc_xml(objects) if kind == "voc" else yolo_rows(objects)
            write(root / f"{name}.{'xml' if kind == 'voc' else 'txt'}", content)
    if kind == "coco":
        write(root / "result.json", coco_json([f"{name}.bmp" for name in pictures]))
    return root


def contents(dataset, split):
    pixels = (path.read_bytes()[-3:] for path in dataset.load(split).image_paths)
    return sorted(256 * red + green for _, green, red in pixels)


def sides(root):
    dataset = open_dataset(root)
    names = (dataset.train_split, dataset.report_split, *dataset.tuning_splits)
    return [contents(dataset, name) for name in names]


@pytest.mark.parametrize("seed", range(3))
def test_no_name_number_or_format_changes_a_split_and_copies_stay_together(tmp_path, seed):
    rng = np.random.default_rng(seed)
    numbers = rng.integers(0, 25, 40)
    found = []
    for kind in ("voc", "coco", "yolo"):
        names = rng.choice(10**6, len(numbers), replace=False)
        pictures = dict(zip(names, rng.permutation(numbers).tolist(), strict=True))
        found.append(sides(write_set(tmp_path / kind, pictures, kind)))
    assert found[0] == found[1] == found[2]
    trained, reported, fit, holdout = found[0]
    assert sorted(trained + reported) == sorted(numbers) and sorted(fit + holdout) == trained
    assert reported and holdout and not {*trained} & {*reported} and not {*fit} & {*holdout}


def test_added_images_move_no_old_one_across(tmp_path):
    before = sides(write_set(tmp_path, {n: n for n in range(150)}))
    after = sides(write_set(tmp_path, {n: n for n in range(150, 214)}))
    assert before == [[number for number in side if number < 150] for side in after]
    # Stored runs name these splits, so the lots are part of their format.
    assert before[1][:6] == [7, 8, 9, 15, 21, 25]


def test_each_side_gets_an_object(tmp_path):
    trained, reported, *_ = sides(write_set(tmp_path, {n: n for n in range(30)}, empty=range(27)))
    assert max(trained) >= 27 and max(reported) >= 27


def test_one_image_in_many_copies_cannot_be_split(tmp_path):
    with pytest.raises(UserError, match=r"too few images \(5, all alike"):
        sides(write_set(tmp_path, dict.fromkeys("abcde", 1)))


def test_given_splits_lose_their_copies_but_the_reported_one_stays_whole(tmp_path):
    for split, numbers in {"train": (1, 2, 3, 4), "val": (3, 5, 6), "test": (4, 6, 7)}.items():
        write_set(tmp_path / split, {f"{split}_{n}": n for n in numbers})
    assert sides(tmp_path) == [[1, 2, 3], [4, 6, 7], [1, 2], [3, 5]]
    dataset = open_dataset(tmp_path)
    assert contents(open_dataset(tmp_path), dataset.apart("train", "val-without-test")) == [1, 2, 4]
    with pytest.raises(UserError, match="every image of val is in val"):
        dataset.apart("val", "val")


def test_one_copy_does_not_cost_the_validation_images(tmp_path):
    write_voc(tmp_path, "abcde", train="ab", val="cd", trainval="abcd", test="e")
    shutil.copy(tmp_path / "JPEGImages/e.jpg", tmp_path / "JPEGImages/d.jpg")
    dataset = open_dataset(tmp_path)
    assert dataset.load(dataset.train_split).image_ids == ("a", "b", "c")


def test_stored_names_give_what_release_1_gave(tmp_path):
    """The ids are those that commit 7d23b49 loads from the same folders."""

    def ids(root, name):
        split = open_dataset(root).load(stored_split(name))
        assert split.split == name
        return "".join(split.image_ids)

    flat = write_set(tmp_path / "flat", dict(zip("abcdefghij", range(10), strict=True)))
    assert [ids(flat, name) for name in ("train", "test", "train-holdout")] == [
        "acdeghij",
        "bf",
        "ae",
    ]
    write_set(tmp_path / "given/train", {"a": 1, "b": 2, "c": 3})
    write_set(tmp_path / "given/test", {"a": 1, "d": 2})
    assert ids(tmp_path / "given", "train-without-test") == "bc"
    assert open_dataset(tmp_path / "given").load("train-without-test").image_ids == ("c",)

    # It passed a subfolder by, and knew no list there.
    write_set(flat / "more", {"k": 10})
    write(flat / "lists/test.txt", "a")
    assert (ids(flat, "train"), ids(flat, "test")) == ("acdeghij", "bf")
