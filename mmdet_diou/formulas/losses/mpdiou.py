from mmdet_diou.formulas import Pair, Value, formula, measured


@formula(label="MPDIoU", colour="#7F9DB9")
def mpdiou(
    pair: Pair, image_size: tuple[float, float] = measured("input_size", (640, 640))
) -> Value:
    """Minimum point distance IoU (Ma and Xu, arXiv:2307.07662), as in YOLOv9.

    It adds the squared distances of two opposite corners, over the input's squared diagonal.
    """
    width, height = image_size
    if width <= 0 or height <= 0:
        raise ValueError("image_size is a width and a height above 0.")
    edges = zip(pair.pred.corners, pair.target.corners, strict=True)
    return 1 - pair.iou + sum((own - other) ** 2 for own, other in edges) / (width**2 + height**2)
