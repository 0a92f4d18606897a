from mmdet_diou.formulas import Pair, Value, detach, exp, formula


@formula(label="WIoU v1", colour="#E7969C", class_name="WIoUv1Loss")
def wiou_v1(pair: Pair) -> Value:
    """Wise-IoU v1 (Tong et al., arXiv:2301.10051): 1 − IoU, amplified by the centres' distance."""
    diagonal = detach(pair.enclosing.w**2 + pair.enclosing.h**2)
    return exp((pair.dx**2 + pair.dy**2) / diagonal) * (1 - pair.iou)
