"""Darknet's augmentation, which MMDetection lacks: side jitter and colour jitter in HSV."""

from typing import Any

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.structures.bbox import autocast_box_type

from mmdet_diou.registry import TRANSFORMS

_PADDING_GREY = (127, 127, 127)
_SMALLEST_SIDE = 2  # pixels; what a crop leaves of a box below this is a sliver, not an object


@TRANSFORMS.register_module()
class SideJitter(BaseTransform):
    """Move each side of the image in or out by up to ``jitter`` of its size, then resize.

    Args:
        scale: The width and height of the result.
    """

    def __init__(self, scale: tuple[int, int], jitter: float = 0.3) -> None:
        self.scale, self.jitter = tuple(scale), jitter

    @autocast_box_type()
    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        size = np.array(results["img"].shape[1::-1])
        near, far = np.random.uniform(-self.jitter, self.jitter, (2, 2)) * size
        factor = self.scale / (size + far - near)
        # OpenCV maps pixel centres, and boxes lie on pixel edges.
        shift = -near * factor + (factor - 1) / 2
        matrix = np.column_stack([np.diag(factor), shift])
        image = cv2.warpAffine(results["img"], matrix, self.scale, borderValue=_PADDING_GREY)
        results.update(img=image, img_shape=image.shape[:2])

        boxes = results["gt_bboxes"]
        boxes.translate_((-near).tolist())
        boxes.rescale_(factor.tolist())
        boxes.clip_(image.shape[:2])
        visible = ((boxes.widths >= _SMALLEST_SIDE) & (boxes.heights >= _SMALLEST_SIDE)).numpy()
        for key in ("gt_bboxes", "gt_bboxes_labels", "gt_ignore_flags"):
            results[key] = results[key][visible]
        return results


@TRANSFORMS.register_module()
class HSVJitter(BaseTransform):
    """Turn the hue by up to ``hue`` of the circle; scale saturation and value up or down."""

    def __init__(self, hue: float = 0.1, saturation: float = 1.5, exposure: float = 1.5) -> None:
        self.hue, self.limits = hue, (saturation, exposure)

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        levels = np.arange(256)
        hue = np.round(levels + np.random.uniform(-self.hue, self.hue) * 256) % 256
        factors = np.random.uniform(1, self.limits) ** np.random.choice([-1.0, 1.0], 2)
        table = np.column_stack([hue, np.minimum(levels[:, None] * factors, 255).round()])
        hsv = cv2.cvtColor(results["img"], cv2.COLOR_BGR2HSV_FULL)
        hsv = cv2.LUT(hsv, table.astype(np.uint8)[None])
        results["img"] = cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR_FULL)
        return results
