import pickle

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from mmdet_diou.annotations import open_dataset
from mmdet_diou.annotations.checks import check_for_run, trainable_boxes
from mmdet_diou.annotations.images import ImageFile, image_files
from mmdet_diou.annotations.release1 import stored_split
from mmdet_diou.errors import UserError
from tests.annotations.samples import (
    CAT,
    coco_json,
    voc_xml,
    write,
    write_coco,
    write_image,
    write_voc,
)


def write_photo(root, name, orientation, tool_obeys_exif, with_size=True, suffix="jpg"):
    """A white patch on black, boxed where the labelling tool showed it."""
    pixels = np.zeros((48, 96, 3), np.uint8)
    pixels[8:16, 8:88] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = root / f"{name}.{suffix}"
    Image.fromarray(pixels).save(path, exif=exif)
    with Image.open(path) as image:
        shown = ImageOps.exif_transpose(image) if tool_obeys_exif else image
        box = np.array(shown.convert("L").point(lambda value: 255 * (value > 128)).getbbox()) + 1
        size = shown.size if with_size else (0, 0)
    write(root / f"{name}.xml", voc_xml([("patch", *box)], size=size))


def assert_boxes_cover_their_patches(root):
    annotations = open_dataset(root).load("all")
    for image, (x1, y1, x2, y2) in zip(
        image_files(annotations), annotations.boxes.astype(int), strict=True
    ):
        pixels = pickle.loads(pickle.dumps(image)).read()
        assert pixels.shape == (image.height, image.width, 3)
        assert pixels[y1:y2, x1:x2].mean() > 240


@pytest.mark.parametrize("tool_obeys_exif", [True, False])
@pytest.mark.parametrize("with_size", [True, False])
def test_boxes_cover_their_objects_in_every_orientation(tmp_path, tool_obeys_exif, with_size):
    for orientation in range(1, 9):
        write_photo(tmp_path, orientation, orientation, tool_obeys_exif, with_size)
    assert_boxes_cover_their_patches(tmp_path)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_with_nothing_to_go_by_a_photo_is_upright(tmp_path, suffix):
    write_photo(tmp_path, "half_turn", 3, tool_obeys_exif=True, suffix=suffix)
    assert_boxes_cover_their_patches(tmp_path)
    write_photo(tmp_path, "portrait", 6, tool_obeys_exif=True, suffix=suffix)
    assert_boxes_cover_their_patches(tmp_path)
    assert ImageFile.open(tmp_path / f"portrait.{suffix}").read().shape == (96, 48, 3)


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "I;16"])
def test_any_mode_reads_as_rgb(tmp_path, mode):
    grey = np.full((4, 6), 102, np.uint8)
    wide = mode == "I;16"
    image = Image.fromarray(grey * np.uint16(257)) if wide else Image.fromarray(grey).convert(mode)
    image.save(tmp_path / "a.png")
    pixels = ImageFile.open(tmp_path / "a.png").read()
    assert (pixels.dtype, pixels.shape, set(pixels.flat)) == (np.uint8, (4, 6, 3), {102})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), r"b\.xml: the image 'b' is missing"),
        (lambda path: write(path, ""), r"b\.jpg: the image is unreadable"),
        (lambda path: write(path, path.read_bytes()[:-300]), r"b\.jpg: .*unreadable.*truncated"),
        (lambda path: write_image(path, (32, 24)), r"b\.jpg: .* 32×24, but .*b\.xml says 64×48"),
        (lambda path: write_image(path, (48, 64)), r"b\.jpg: .* 48×64, but"),
    ],
)
def test_a_bad_image_stops_training_before_it_starts(tmp_path, spoil, message):
    write_voc(tmp_path, "abc", train="ab", test="c")
    assert check_for_run(open_dataset(tmp_path), ["train", "test"]) == []
    spoil(tmp_path / "JPEGImages/b.jpg")
    with pytest.raises(UserError, match=message):
        check_for_run(open_dataset(tmp_path), ["train", "test"])


def test_boxes_are_clipped_and_those_without_area_are_counted(tmp_path):
    objects = [CAT, ("cat", -9, 21, 81, 61), ("cat", 7, 7, 7, 20), ("cat", 70, 5, 90, 20)]
    dataset = open_dataset(write_voc(tmp_path, {"a": objects}, train="a"))
    annotations = dataset.load("train")
    boxes, usable = trainable_boxes(annotations, image_files(annotations))
    assert usable.tolist() == [True, True, False, False]
    assert boxes[usable].tolist() == [[4, 5, 24, 29], [0, 20, 64, 48]]
    assert annotations.boxes[1].tolist() == [-10, 20, 80, 60]
    notes = "\n".join(check_for_run(dataset, ["train"]))
    assert "left out of training: 2" in notes and "clipped for training: 1" in notes
    assert "a.xml: the 'cat' at 70, 5, 90, 20 has no area" in notes


@pytest.mark.parametrize(
    ("box", "message"), [([0.1, 0.2, 0.3, 0.4], "fractions"), ([30, 10, 60, 40], "x1, y1, x2, y2")]
)
def test_boxes_in_another_convention_stop_training(tmp_path, box, message):
    content = coco_json([f"{n}.jpg" for n in range(5)])
    for item in content["annotations"]:
        item["bbox"] = box
    write_coco(tmp_path / "train.json", tmp_path, content)
    with pytest.raises(UserError, match=message):
        check_for_run(open_dataset(tmp_path), ["train"])


def write_deep(root, name, dark, light, dtype, channels=()):
    """Dark, with a light right half."""
    pixels = np.full((48, 64, *channels), dark, dtype)
    pixels[:, 32:] = light
    write(root / f"{name.partition('.')[0]}.xml", voc_xml())
    assert cv2.imwrite(str(root / name), pixels)


@pytest.mark.parametrize(
    ("suffix", "dtype", "channels", "low", "high"),
    [
        ("png", np.uint16, (), 0, 1023),
        ("png", np.uint16, (), 0, 65535),
        ("png", np.uint16, (), 7000, 7400),
        ("png", np.uint16, (3,), 0, 4095),
        ("tif", np.uint16, (3,), 0, 4095),
        ("ppm", np.uint16, (3,), 0, 4095),
        ("tif", np.float32, (), 0, 1),
        ("tif", np.float32, (), -40, 60),
        ("tif", np.int32, (), -1000, 3_000_000),
    ],
)
def test_any_pixel_type_keeps_its_contrast_by_one_scale(
    tmp_path, suffix, dtype, channels, low, high
):
    write_deep(tmp_path / "train", f"a.{suffix}", low, high, dtype, channels)
    write_deep(tmp_path / "test", f"a.{suffix}", low, low + (high - low) / 4, dtype, channels)
    for split, light in (("train", 255), ("test", 64)):
        (image,) = image_files(open_dataset(tmp_path).load(split))
        assert image.read()[0, [0, -1]] == pytest.approx(np.tile([[0], [light]], 3), abs=1)
        assert (ImageFile.open(image.path, levels=image.levels).read() == image.read()).all()


def test_stored_runs_keep_the_top_byte_of_16_bits(tmp_path):
    pixels = np.arange(1 << 16, dtype=np.uint16).reshape(256, 256)
    write(tmp_path / "test/a.xml", voc_xml(size=(0, 0)))
    for shown in (pixels, pixels >> 4):
        Image.fromarray(shown).save(tmp_path / "test/a.png")
        (image,) = image_files(open_dataset(tmp_path).load(stored_split("test")))
        assert (image.read()[..., 0] == shown >> 8).all()


def test_nothing_but_crowds_stops_training(tmp_path):
    content = coco_json()
    for item in content["annotations"]:
        item["iscrowd"] = 1
    write_coco(tmp_path / "train.json", tmp_path, content)
    with pytest.raises(UserError, match="only crowd objects"):
        check_for_run(open_dataset(tmp_path), ["train"])


def test_a_split_without_labels_can_be_exported_but_not_scored(tmp_path):
    dataset = open_dataset(write_voc(tmp_path, {"a": [CAT], "b": []}, train="a", test="b"))
    assert check_for_run(dataset, exported=["test"]) == []
    with pytest.raises(UserError, match="no usable box"):
        check_for_run(dataset, scored=["test"])
