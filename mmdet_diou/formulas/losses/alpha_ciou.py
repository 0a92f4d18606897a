from mmdet_diou.formulas import Pair, Value, formula
from mmdet_diou.formulas.losses.ciou import aspect_term


@formula(label="α-CIoU", tex=r"$\alpha$-CIoU", colour="#B8A000", class_name="AlphaCIoULoss")
def alpha_ciou(pair: Pair, power: float = 3.0) -> Value:
    """α-IoU (He et al., NeurIPS 2021): CIoU with each term raised to a power."""
    if power <= 0:
        raise ValueError("power must be above 0.")
    return 1 - pair.iou**power + pair.distance**power + aspect_term(pair) ** power
