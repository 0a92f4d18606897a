from mmdet_diou.formulas import Pair, Value, formula


@formula(label="DIoU", colour="#0072B2")
def diou(pair: Pair) -> Value:
    """Distance-IoU (Zheng et al., AAAI 2020): adds the normalised distance of the centres."""
    return 1 - pair.iou + pair.distance
