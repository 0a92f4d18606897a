from mmdet_diou.formulas import Number, Pair, Value, exp, formula, maximum


def shape_cost(pair: Pair, theta: Number, on_width: Number = 1, on_height: Number = 1) -> Value:
    """Ω, which grows with the relative error of each side."""
    a, b = pair.pred, pair.target
    width, height = abs(a.w - b.w) / maximum(a.w, b.w), abs(a.h - b.h) / maximum(a.h, b.h)
    return (1 - exp(-on_width * width)) ** theta + (1 - exp(-on_height * height)) ** theta


@formula(label="SIoU", colour="#7B3FA0")
def siou(pair: Pair, theta: float = 4.0) -> Value:
    """SCYLLA-IoU (Gevorgyan, arXiv:2205.12740): costs for the offset's angle, length and shape.

    mmdet's ``SIoULoss`` equals this only with ``neg_gamma=True``.
    """
    if theta <= 0:
        raise ValueError("theta must be above 0.")
    # The paper's angle cost, 1 − 2 sin²(arcsin(sin a) − π/4), is sin 2a.
    angle_cost = 2 * abs(pair.dx * pair.dy) / (pair.dx**2 + pair.dy**2)
    # The maximum changes nothing. It lets NMS prove that SIoU is at most IoU.
    gamma = maximum(2 - angle_cost, 0)
    x, y = (pair.dx / pair.enclosing.w) ** 2, (pair.dy / pair.enclosing.h) ** 2
    distance_cost = 2 - exp(-gamma * x) - exp(-gamma * y)
    return 1 - pair.iou + 0.5 * (distance_cost + shape_cost(pair, theta))
