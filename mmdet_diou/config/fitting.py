"""Fit the input's shape and the anchors of a mini or small config to the training split."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmengine.config import Config, ConfigDict

from mmdet_diou.annotations import Annotations
from mmdet_diou.annotations.checks import trainable_boxes
from mmdet_diou.annotations.images import ImageFile
from mmdet_diou.config.nested import parts

_STRIDE = 32
_SMALLEST_INPUT = 96  # batch norm needs more than one cell on the coarsest map
_SMALLEST_SIZE_SPAN = 4.0  # levels' anchors must differ, even where all objects are alike
_RESIZING_STEPS = ("Resize", "mmdet_diou.SideJitter")


def measure(truth: Annotations, images: Sequence[ImageFile], input_pixels: int) -> dict[str, Any]:
    """The input size, and the sizes and shapes that objects have in it."""
    sizes = np.array([(image.width, image.height) for image in images], float)
    aspect = np.exp(np.median(np.log(sizes[:, 0] / sizes[:, 1])))
    # Enlarging an image adds work and no detail.
    pixels = min(input_pixels, np.median(sizes.prod(axis=1)))
    ideal = np.sqrt(pixels * np.array([aspect, 1 / aspect]))
    input_size = np.maximum(np.round(ideal / _STRIDE) * _STRIDE, _SMALLEST_INPUT)

    boxes, usable = trainable_boxes(truth, images)
    sides = (boxes[:, 2:] - boxes[:, :2]) * input_size / sizes[truth.image_indices]
    log_width, log_height = np.log(sides[usable & ~truth.ignored]).T
    span = np.quantile((log_width + log_height) / 2, [0.02, 0.98])
    span += np.array([-0.5, 0.5]) * max(0.0, np.log(_SMALLEST_SIZE_SPAN) - np.ptp(span))
    ratios = np.quantile(log_height - log_width, [0.1, 0.5, 0.9])
    return {
        "input_size": tuple(input_size.astype(int).tolist()),
        "object_sizes": _rounded(np.exp(span)),
        "height_over_width": _rounded(np.exp(ratios)),
    }


def _rounded(values: np.ndarray) -> list[float]:
    return [float(f"{value:.3g}") for value in values]


def _fit_anchors(generator: ConfigDict, fitted: dict[str, Any]) -> None:
    """Spread the anchors evenly over the sizes that objects have.

    Clustering would spend nearly all of them on the commonest class.
    """
    smallest, largest = fitted["object_sizes"]
    ratios, levels = fitted["height_over_width"], len(generator.strides)

    def centres(count: int) -> np.ndarray:
        return np.geomspace(smallest, largest, 2 * count + 1)[1::2]

    if generator.type == "YOLOAnchorGenerator":  # its levels run from coarse to fine
        # Only one anchor learns each object, so near twins would share out the commonest shape.
        ratios = [min(ratios[0], ratios[1] / 2), ratios[1], max(ratios[2], ratios[1] * 2)]
        generator.base_sizes = [
            [tuple(_rounded(size * np.sqrt([1 / ratio, ratio]))) for ratio in ratios]
            for size in centres(levels)[::-1]
        ]
    elif generator.type == "SSDAnchorGenerator":
        edges = _rounded(np.linspace(smallest, largest, levels))  # as in the SSD paper
        generator.update(min_sizes=edges, max_sizes=[*edges[1:], round(1.5 * edges[-1], 1)])
    else:
        sizes = centres(levels * len(generator.scales)).reshape(levels, -1)
        generator.update(base_sizes=_rounded(sizes[:, 0]), scales=_rounded(sizes[0] / sizes[0, 0]))
        generator.ratios = ratios if len(generator.ratios) > 1 else ratios[1:2]


def apply(cfg: Config, fitted: dict[str, Any]) -> None:
    """Write what :func:`measure` found into ``cfg``, which is then never fitted again."""
    for part in parts(cfg._cfg_dict):
        if part.get("type") in _RESIZING_STEPS:
            part.scale = tuple(fitted["input_size"])
        elif "anchor_generator" in part:
            _fit_anchors(part.anchor_generator, fitted)
    cfg.fit_to_data = None
    cfg.fitted = fitted
