from mmdet_diou.formulas import Pair, Value, formula
from mmdet_diou.formulas.losses.ciou import aspect_term


@formula(label="Inner-CIoU", colour="#17BECF", class_name="InnerCIoULoss")
def inner_ciou(pair: Pair, ratio: float = 0.7) -> Value:
    """Inner-IoU (Zhang et al., arXiv:2311.02877): CIoU with the IoU of boxes scaled by ratio."""
    if ratio <= 0:
        raise ValueError("ratio must be above 0.")
    inner = Pair(pair.pred.scaled(ratio), pair.target.scaled(ratio))
    return 1 - inner.iou + pair.distance + aspect_term(pair)
