from mmdet_diou.formulas import Pair, Value, formula


@formula(label="EIoU", colour="#8C564B")
def eiou(pair: Pair) -> Value:
    """Efficient IoU (Zhang et al., arXiv:2101.08158): DIoU and a pull on each side.

    mmdet's ``EIoULoss`` is another loss, Extended IoU.
    """
    width = (pair.pred.w - pair.target.w) / pair.enclosing.w
    height = (pair.pred.h - pair.target.h) / pair.enclosing.h
    return 1 - pair.iou + pair.distance + width**2 + height**2
