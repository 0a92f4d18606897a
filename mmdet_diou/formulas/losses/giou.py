from mmdet_diou.formulas import Pair, Value, formula


@formula(label="GIoU", colour="#009E73")
def giou(pair: Pair) -> Value:
    """Generalised IoU (Rezatofighi et al., CVPR 2019): adds the enclosing box's empty share."""
    return 1 - pair.iou + (pair.enclosing.area - pair.union) / pair.enclosing.area
