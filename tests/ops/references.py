"""Generated boxes, and the papers' formulas written the plain way, sharing no code with ours.

The benchmarks use these too. They need torch alone.
"""

import math

import torch

KINDS = ("iou", "giou", "diou", "ciou")
_F16, _F32 = torch.float16, torch.float32
# Prediction, target, precision, and the loss of each kind.
KNOWN_LOSSES = {
    "half": ((0, 0, 10, 10), (0, 0, 10, 20), _F32, (0.5, 0.5, 0.55, 0.55325)),
    "cross": ((0, 10, 40, 30), (10, 0, 30, 40), _F32, (0.66667, 0.91667, 0.66667, 0.70042)),
    "apart": ((0, 0, 10, 10), (20, 20, 40, 30), _F32, (1, 1.75, 1.41, 1.41169)),
    "equal": ((0, 0, 10, 10), (0, 0, 10, 10), _F32, (0, 0, 0, 0)),
    "inverted": ((10, 10, 0, 0), (0, 0, 10, 10), _F32, (0, 0, 0, 0)),
    "flat": ((0, 5, 10, 5), (0, 0, 10, 10), _F32, (1, 1, 1, 1.05)),
    "small": ((0, 0, 2, 2), (1, 1, 3, 3), _F32, (0.85714, 1.07937, 0.96825, 0.96825)),
    "tiny": (
        (0, 0, 2e-4, 2e-4),
        (1e-4, 1e-4, 3e-4, 3e-4),
        _F32,
        (0.85714, 1.07937, 0.96825, 0.96825),
    ),
    "huge": (
        (0, 0, 2e20, 2e20),
        (1e20, 1e20, 3e20, 3e20),
        _F32,
        (0.85714, 1.07937, 0.96825, 0.96825),
    ),
    "fp16": ((0, 0, 300, 300), (10, 10, 310, 310), _F16, (0.12304, 0.12513, 0.12409, 0.12409)),
}


def spread_boxes(count, seed=0, dtype=torch.float32):
    """Boxes of 10 to 150 pixels all over an image of 1,000: few overlap much."""
    generator = torch.Generator().manual_seed(seed)
    centres = 1000 * torch.rand(count, 2, generator=generator, dtype=dtype)
    sides = 10 + 140 * torch.rand(count, 2, generator=generator, dtype=dtype)
    return torch.cat([centres - sides / 2, centres + sides / 2], 1)


def jittered(boxes, amount=0.2, seed=1):
    """Each edge moved by up to ``amount`` of its box's side, as a prediction would be."""
    noise = torch.rand(
        boxes.shape, generator=torch.Generator().manual_seed(seed), dtype=boxes.dtype
    )
    return boxes + amount * (2 * noise - 1) * (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2)


def candidates(layout, count, classes=1, seed=0, dtype=torch.float32):
    """Boxes, scores and labels for NMS: ``"spread"``, or ``"clustered"`` about 20 to an object."""
    generator = torch.Generator().manual_seed(seed + 2)
    scores = (1 + torch.randperm(count, generator=generator).to(dtype)) / max(1, count)
    if layout == "spread":
        labels = torch.randint(classes, (count,), generator=generator)
        return spread_boxes(count, seed, dtype), scores, labels
    objects = max(1, count // 20)
    owners = torch.randint(objects, (count,), generator=generator)
    labels = torch.randint(classes, (objects,), generator=generator)[owners]
    return jittered(spread_boxes(objects, seed, dtype)[owners], seed=seed + 1), scores, labels


def centre_distance(a, b):
    enclosing = torch.maximum(a[..., 2:], b[..., 2:]) - torch.minimum(a[..., :2], b[..., :2])
    offset = (a[..., :2] + a[..., 2:] - b[..., :2] - b[..., 2:]) / 2
    return (offset[..., 0] ** 2 + offset[..., 1] ** 2) / (
        enclosing[..., 0] ** 2 + enclosing[..., 1] ** 2
    )


def overlap(a, b, kind, beta=1.0, alpha_gate=False):
    """For proper boxes (..., 4) that broadcast; differentiable, with α held fixed."""

    def area(sides):
        return sides[..., 0] * sides[..., 1]

    sides_a, sides_b = a[..., 2:] - a[..., :2], b[..., 2:] - b[..., :2]
    inner = torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])
    shared = area(inner.clamp(min=0))
    union = area(sides_a) + area(sides_b) - shared
    iou = shared / union
    if kind == "iou":
        return iou
    if kind == "giou":
        outer = torch.maximum(a[..., 2:], b[..., 2:]) - torch.minimum(a[..., :2], b[..., :2])
        return iou - (area(outer) - union) / area(outer)
    diou = iou - centre_distance(a, b) ** beta
    if kind == "diou":
        return diou
    angle_a, angle_b = (torch.atan(sides[..., 0] / sides[..., 1]) for sides in (sides_a, sides_b))
    v = 4 / math.pi**2 * (angle_b - angle_a) ** 2
    alpha = (v / (1 - iou + v)).nan_to_num(0).detach()
    return diou - (alpha * (iou > 0.5) if alpha_gate else alpha) * v


def greedy_nms(boxes, scores, threshold, labels=None, kind="diou", beta=1.0):
    order, keep = scores.argsort(descending=True, stable=True), []
    while len(order):
        best, rest = order[0], order[1:]
        dropped = overlap(boxes[best], boxes[rest], kind, beta) > threshold
        if labels is not None:
            dropped &= labels[rest] == labels[best]
        keep.append(int(best))
        order = rest[~dropped]
    return torch.tensor(keep, dtype=torch.long, device=boxes.device)


def matrix_nms(boxes, scores, threshold, labels=None, kind="diou", beta=1.0, variant="greedy"):
    """Cluster-NMS and its variants on the whole matrix: boxes, scores and indices."""
    scores, order = scores.sort(descending=True, stable=True)
    boxes = boxes[order]
    matrix = overlap(boxes[:, None], boxes, kind, beta).clamp(min=0).triu(1)
    if labels is not None:
        matrix = matrix * (labels[order, None] == labels[order])
    current, previous = matrix, None
    while previous is None or not torch.equal(current, previous):
        keep = current.amax(0) <= threshold
        current, previous = matrix * keep[:, None], current

    if variant == "weighted":
        weights = (current * (current > 0.8)).fill_diagonal_(1) * scores
        boxes = weights @ boxes / weights.sum(1, keepdim=True)
    elif variant != "greedy":
        factors = torch.exp(-(current**2) / 0.2)
        if variant == "score_penalty_distance":
            factors = (
                factors + centre_distance(boxes[:, None], boxes) ** 0.6 * (current > 0)
            ).clamp(max=1)
        scores, again = (scores * factors.prod(0)).sort(descending=True, stable=True)
        boxes, order, keep = boxes[again], order[again], scores > 0.01
    return boxes[keep], scores[keep], order[keep]
