from mmdet_diou.formulas import Pair, Value, formula


# The four of the DIoU paper take Okabe and Ito's colours, which colour-blind readers tell apart.
@formula(label="IoU", colour="#E69F00")
def iou(pair: Pair) -> Value:
    """1 − IoU, as in the papers. mmdet's ``IoULoss`` is −log IoU."""
    return 1 - pair.iou
