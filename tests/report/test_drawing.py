import numpy as np

from mmdet_diou.report.drawing import draw_boxes


def test_an_outline_lies_on_the_boxs_own_pixels_and_the_input_is_kept():
    black = np.zeros((20, 30, 3), np.uint8)
    drawn = np.asarray(draw_boxes(black, [[4, 5, 14, 10]], [""], ["#FF0000"]))
    expected = black.copy()
    expected[5:10, 4:14, 0] = 255
    expected[6:9, 5:13] = 0
    assert np.array_equal(drawn, expected) and not black.any()


def test_any_box_can_be_drawn_and_its_caption_stays_in_the_picture():
    black = np.zeros((60, 90, 3), np.uint8)
    assert not np.asarray(draw_boxes(black, np.zeros((0, 4)), [], [])).any()
    for box in ([85, -50, 1e12, 9], [9, 9, 3, 3], [5, 5, 5, 5]):
        drawn = np.asarray(draw_boxes(black, [box], ["кот\n0.9"], ["#0000FF"]))
        assert (drawn[..., 0] > 128).sum() > 20  # the white letters
