import numpy as np
import pytest
from mmdet.registry import DATASETS
from mmengine.registry import DefaultScope
from PIL import ExifTags, Image

from tests.annotations.samples import coco_json, voc_xml, write, write_coco, write_voc

PIPELINE = [dict(type="LoadImageFromFile"), dict(type="LoadAnnotations", with_bbox=True)]


def build(kind="VOC", pipeline=PIPELINE, **keys):
    with DefaultScope.overwrite_default_scope("mmdet"):
        return DATASETS.build(dict(type=f"mmdet_diou.{kind}Dataset", pipeline=pipeline, **keys))


@pytest.mark.parametrize(
    ("keys", "classes", "labels"),
    [
        ({}, ("cat", "dog"), [0, 1]),
        (dict(metainfo=dict(classes=("dog", "cat"))), ("dog", "cat"), [1, 0]),
        (dict(metainfo=dict(classes="dog")), ("dog",), [0]),
        (dict(classes="cat"), ("cat",), [0]),
    ],
)
def test_mmdetections_keys_name_the_data_and_the_label_order(keys, classes, labels, tmp_path):
    write_coco(tmp_path / "labels" / "all.json", tmp_path / "photos", coco_json())
    place = dict(ann_file="labels/all.json", data_prefix=dict(img="photos/"))
    dataset = build("Coco", data_root=str(tmp_path), **place, **keys)
    assert dataset.metainfo["classes"] == classes
    assert dataset[0]["gt_bboxes_labels"].tolist() == labels


def test_training_clips_boxes_skips_flat_ones_and_ignores_difficult_ones(tmp_path):
    objects = [("cat", 41, 31, 91, 81), ("cat", 5, 5, 5, 9), ("cat", 1, 1, 11, 11, 1)]
    write_voc(tmp_path, {"a": objects, "b": objects}, train="a", test="b")
    sample = build(data_root=str(tmp_path))[0]
    assert sample["gt_bboxes"].tensor.tolist() == [[40, 30, 64, 48], [0, 0, 10, 10]]
    assert sample["gt_ignore_flags"].tolist() == [False, True]


@pytest.mark.parametrize("labelled_upright", [True, False])
@pytest.mark.parametrize("test_mode", [True, False])
def test_a_box_covers_its_object_in_a_rotated_photo(labelled_upright, test_mode, tmp_path):
    write_voc(tmp_path, "ab", train="a", test="b")
    pixels = np.zeros((48, 64, 3), np.uint8)
    pixels[4:20, 8:24] = (255, 0, 0)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    box, size = ((29, 9, 45, 25), (48, 64)) if labelled_upright else ((9, 5, 25, 21), (64, 48))
    for name, quality in (("a", 99), ("b", 98)):
        path = tmp_path / f"JPEGImages/{name}.jpg"
        Image.fromarray(pixels).save(path, exif=exif, quality=quality)
        write(tmp_path / f"Annotations/{name}.xml", voc_xml([("cat", *box)], f"{name}.jpg", size))
    sample = build(data_root=str(tmp_path), test_mode=test_mode)[0]
    x1, y1, x2, y2 = sample["gt_bboxes"].tensor[0].int().tolist()
    assert sample["img"][y1:y2, x1:x2, 2].mean() > 220  # red, in OpenCV's order


def test_a_cached_sample_is_mmdets_and_is_not_changed_by_its_reader(tmp_path):
    from mmcv.transforms import Compose

    write_voc(tmp_path, "ab", train="a", test="b")
    pipeline = [*PIPELINE, dict(type="Resize", scale=(96, 96), keep_ratio=True)]
    dataset = build(pipeline=pipeline, data_root=str(tmp_path))
    with DefaultScope.overwrite_default_scope("mmdet"):
        expected = Compose(pipeline)(dataset.get_data_info(0))
    first = dataset[0]
    first["img"][:] = 0
    first["gt_bboxes"].translate_((5, 5))
    np.testing.assert_allclose(dataset[0]["img"], expected["img"], atol=2)
    assert dataset[0]["gt_bboxes"].tensor.equal(expected["gt_bboxes"].tensor)

    Image.new("RGB", (64, 48), "white").save(tmp_path / "JPEGImages/a.jpg")
    assert dataset[0]["img"].min() == 255
