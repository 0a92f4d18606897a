from mmdet_diou.formulas import Pair, Value, detach, formula
from mmdet_diou.formulas.losses.eiou import eiou


@formula(label="Focal-EIoU", colour="#C49C94", class_name="FocalEIoULoss")
def focal_eiou(pair: Pair, gamma: float = 0.5) -> Value:
    """EIoU weighted by IoU ** gamma (arXiv:2101.08158), so 0 for boxes that do not meet."""
    if gamma < 0:
        raise ValueError("gamma must be 0 or more.")
    return detach(pair.iou**gamma) * eiou(pair)
