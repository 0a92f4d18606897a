from mmdet_diou.formulas import Pair, Value, detach, exp, formula, log, running_mean
from mmdet_diou.formulas.losses.wiou_v1 import wiou_v1


@formula(label="WIoU v3", colour="#C2185B", class_name="WIoULoss")
def wiou(pair: Pair, alpha: float = 1.7, delta: float = 2.7, momentum: float = 0.01) -> Value:
    """Wise-IoU v3 (Tong et al., arXiv:2301.10051): v1, weighted most for pairs of usual quality.

    The defaults are those of the author's code. The paper has 1.9, 3 and 1e-4.
    """
    if alpha < 1 or delta <= 0:
        raise ValueError("alpha must be 1 or more, and delta above 0.")
    outlier = detach(1 - pair.iou) / running_mean(1 - pair.iou, momentum, start=1.0)
    return outlier / delta * exp(log(alpha) * (delta - outlier)) * wiou_v1(pair)
