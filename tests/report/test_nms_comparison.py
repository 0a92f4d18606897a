import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ImageColor

from mmdet_diou.annotations import Detections
from mmdet_diou.report.nms_comparison import (
    DIOU_ONLY_COLOUR,
    PLAIN_ONLY_COLOUR,
    SHARED_COLOUR,
    compare_nms,
)


def detections(*rows):
    """Each row is image, label, left edge, score."""
    image, label, left, score = np.array(rows, np.float64).reshape(-1, 4).T
    boxes = np.column_stack([left, 0 * left + 100, left + 50, 0 * left + 200])
    return Detections(boxes, score, image.astype(np.int64), label.astype(np.int64))


def columns_with(picture, colour):
    return np.flatnonzero((picture == ImageColor.getrgb(colour)).all(axis=-1))


def test_a_box_is_shared_only_in_the_same_image_and_class():
    plain = detections((0, 0, 10, 0.9), (0, 1, 20, 0.8), (1, 0, 30, 0.7))
    diou = detections((0, 0, 20, 0.8), (0, 0, 10, 0.9), (2, 0, 30, 0.7), (0, 0, 99, 0.1))
    comparison = compare_nms(plain, diou, score_threshold=0.3)
    assert comparison.plain.alone.tolist() == [False, True, True]
    assert comparison.diou.alone.tolist() == [True, False, True]


rows = st.sets(st.tuples(st.integers(0, 3), st.integers(0, 1), st.integers(0, 5), st.just(0.5)))


@settings(derandomize=True, deadline=None)
@given(rows, rows)
def test_marks_and_ranking_equal_set_arithmetic(plain, diou):
    comparison = compare_nms(detections(*plain), detections(*diou))
    assert comparison.plain.alone.tolist() == [row not in diou for row in plain]
    assert comparison.diou.alone.tolist() == [row not in plain for row in diou]
    differing, every = [row[0] for row in plain ^ diou], [row[0] for row in [*plain, *diou]]
    ranked = sorted(set(every), key=lambda i: (-differing.count(i), -every.count(i), i))
    assert comparison.most_telling_images(3) == ranked[:3]


def test_each_side_marks_its_own_boxes():
    shared = (0, 0, 10, 0.9)
    plain = detections(shared, (0, 0, 200, 0.8), (1, 0, 400, 0.8))
    diou = detections(shared, (0, 1, 300, 0.8))
    rgb = np.zeros((300, 600, 3), np.uint8)
    picture = compare_nms(plain, diou).draw(rgb, 0, ["cat", "dog"])
    through_the_boxes = picture[-150]
    left, right = through_the_boxes[:600], through_the_boxes[-600:]
    for panel in (left, right):
        assert columns_with(panel, SHARED_COLOUR)[[0, -1]].tolist() == [10, 59]
    assert columns_with(left, PLAIN_ONLY_COLOUR)[[0, -1]].tolist() == [200, 249]
    assert columns_with(right, DIOU_ONLY_COLOUR)[[0, -1]].tolist() == [300, 349]
    assert not columns_with(left, DIOU_ONLY_COLOUR).size
    assert not columns_with(right, PLAIN_ONLY_COLOUR).size
    assert not rgb.any()


def test_a_small_image_is_enlarged_with_its_boxes():
    found = detections((0, 0, 10, 0.9))
    picture = compare_nms(found, found).draw(np.zeros((240, 120, 3), np.uint8), 0, ["cat"])
    assert columns_with(picture[-150, :240], SHARED_COLOUR)[[0, -1]].tolist() == [20, 119]


@pytest.mark.parametrize("shape", [(1, 1), (1, 900), (900, 1)])
def test_an_image_of_any_shape_without_boxes_is_drawn(shape):
    picture = compare_nms(detections(), detections()).draw(np.zeros((*shape, 3), np.uint8), 0, [])
    assert picture.shape[0] > shape[0] and picture.shape[1] >= 2 * shape[1]
