import cv2
import numpy as np
import pytest
import torch
from mmdet.structures.bbox import HorizontalBoxes

from mmdet_diou.datasets.augmentation import HSVJitter, SideJitter


@pytest.mark.parametrize("seed", range(20))
def test_a_jittered_box_still_covers_its_object(seed):
    np.random.seed(seed)
    image = np.zeros((90, 120, 3), np.uint8)
    image[20:60, 10:70] = (0, 0, 255)
    results = SideJitter((200, 160))(
        {
            "img": image,
            "gt_bboxes": HorizontalBoxes(torch.tensor([[10.0, 20, 70, 60], [119, 0, 119.5, 9]])),
            "gt_bboxes_labels": np.array([4, 5]),
            "gt_ignore_flags": np.array([False, False]),
        }
    )
    red = (results["img"][..., 2] > 127) & (results["img"][..., 0] < 64)
    x, y, width, height = cv2.boundingRect(red.astype(np.uint8))
    assert results["img"].shape == (160, 200, 3)
    assert results["gt_bboxes_labels"].tolist() == [4]
    np.testing.assert_allclose(
        results["gt_bboxes"].tensor[0], [x, y, x + width, y + height], atol=0.6
    )


def test_colours_change_within_their_limits():
    np.random.seed(0)
    image = cv2.cvtColor(np.full((1, 1, 3), (100, 120, 120), np.uint8), cv2.COLOR_HSV2BGR_FULL)
    jittered = np.concatenate([HSVJitter(0.1, 1.5, 2)({"img": image})["img"] for _ in range(500)])
    hsv = cv2.cvtColor(jittered, cv2.COLOR_BGR2HSV_FULL)[:, 0]
    np.testing.assert_allclose([hsv.min(0), hsv.max(0)], [[74, 80, 60], [126, 180, 240]], atol=5)
