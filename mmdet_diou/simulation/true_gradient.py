"""The gradient that training uses, for a box given as centre and size."""

from mmdet_diou import geometry
from mmdet_diou.geometry import Box
from mmdet_diou.jit import scalars
from mmdet_diou.jit.decorators import inlined


@inlined
def corners(box: Box) -> Box:
    """``x1, y1, x2, y2`` of ``cx, cy, w, h``."""
    x, y, width, height = box
    return x - 0.5 * width, y - 0.5 * height, x + 0.5 * width, y + 0.5 * height


@inlined
def true_gradient(kind: int, pred: Box, target: Box) -> Box:
    """The loss's slopes in ``cx, cy, w, h``. Both boxes are given by their corners."""
    x1, y1, x2, y2 = geometry.loss_and_gradient(scalars, kind, pred, target)[1]
    return x1 + x2, y1 + y2, 0.5 * (x2 - x1), 0.5 * (y2 - y1)
