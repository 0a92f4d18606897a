from mmdet_diou.formulas import Pair, Value, formula, maximum
from mmdet_diou.formulas.losses.siou import shape_cost


@formula(label="Shape-IoU", colour="#5B7F1E", class_name="ShapeIoULoss")
def shape_iou(pair: Pair, scale: float = 0.0) -> Value:
    """Shape-IoU (Zhang and Zhang, arXiv:2312.17663): errors along the short side weigh more."""
    if scale < 0:
        raise ValueError("scale must be 0 or more.")
    # Relative to the longer side, so that no power overflows.
    longer = maximum(pair.target.w, pair.target.h)
    wide, high = (pair.target.w / longer) ** scale, (pair.target.h / longer) ** scale
    on_x, on_y = 2 * high / (wide + high), 2 * wide / (wide + high)
    diagonal = pair.enclosing.w**2 + pair.enclosing.h**2
    distance = (on_x * pair.dx**2 + on_y * pair.dy**2) / diagonal
    return 1 - pair.iou + distance + 0.5 * shape_cost(pair, 4, on_x, on_y)
