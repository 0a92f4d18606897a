"""Overlap, loss and NMS on tensors of ``x1, y1, x2, y2`` boxes.

CPU tensors go through compiled loops (``*_kernels``), and all others through tensor operations
(``*_tensors``). Both take their formulas from :mod:`mmdet_diou.formulas`.
"""

from mmdet_diou.ops.loss import box_loss
from mmdet_diou.ops.overlap import box_overlap
from mmdet_diou.ops.suppression import nms, suppress

__all__ = ["box_loss", "box_overlap", "nms", "suppress"]
