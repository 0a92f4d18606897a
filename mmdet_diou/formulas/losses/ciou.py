import math

from mmdet_diou.formulas import Pair, Value, atan2, detach, formula, where


def aspect_term(pair: Pair) -> Value:
    """αv: v compares the aspect ratios, and its weight α is held constant in the gradient."""
    a, b = pair.pred, pair.target
    # The difference of two arctangents as one: half the cost, and defined for flat boxes.
    angle = atan2(a.w * b.h - b.w * a.h, a.w * b.w + a.h * b.h)
    v = 4 / math.pi**2 * angle**2
    return detach(v / (1 - pair.iou + v)) * v


@formula(label="CIoU", colour="#D55E00")
def ciou(pair: Pair, alpha_gate: bool = False) -> Value:
    """Complete IoU (Zheng et al., AAAI 2020): DIoU and a pull on the aspect ratio.

    ``alpha_gate`` turns that pull off where IoU <= 0.5, as the authors' follow-up and mmdet do.
    """
    gated = (pair.iou <= 0.5) & alpha_gate
    return 1 - pair.iou + pair.distance + where(gated, 0, aspect_term(pair))
