"""The pair of boxes that a formula is given.

The order of the operations in ``iou`` is torchvision's, so that a tie at a threshold falls alike.
"""

from functools import cached_property

from mmdet_diou.formulas.graph import Node
from mmdet_diou.formulas.tape import Tape
from mmdet_diou.formulas.values import Number, Value, maximum, minimum, where


class Box:
    """A box with its corners in order: ``x1 <= x2`` and ``y1 <= y2``."""

    def __init__(self, x1: Value, y1: Value, x2: Value, y2: Value) -> None:
        self.corners = self.x1, self.y1, self.x2, self.y2 = x1, y1, x2, y2
        self.w, self.h = x2 - x1, y2 - y1
        self.cx, self.cy = 0.5 * (x1 + x2), 0.5 * (y1 + y2)
        self.area = self.w * self.h

    def in_order(self) -> "Box":
        """The box that these corners span, if they may be the wrong way round."""
        x1, y1, x2, y2 = self.corners
        return Box(minimum(x1, x2), minimum(y1, y2), maximum(x1, x2), maximum(y1, y2))

    def scaled(self, ratio: Number) -> "Box":
        """The box with ``ratio`` times the sides, about the same centre."""
        x, y = 0.5 * (1 - ratio) * self.w, 0.5 * (1 - ratio) * self.h
        return Box(self.x1 + x, self.y1 + y, self.x2 - x, self.y2 - y)


class Pair:
    """A prediction, its target, and what most formulas need of the two."""

    def __init__(self, pred: Box, target: Box) -> None:
        self.pred, self.target = pred, target

    @classmethod
    def on(cls, tape: Tape) -> "Pair":
        """The pair whose corners are the inputs of ``tape``."""
        return cls(*(Box(*(tape.leaf(box, i) for i in range(4))) for box in ("pred", "target")))

    def as_leaves(self) -> dict[Node, Value]:
        """Its corners, by the leaves that they stand for in another graph."""
        boxes = {"pred": self.pred, "target": self.target}
        return {(name, i): x for name, box in boxes.items() for i, x in enumerate(box.corners)}

    @cached_property
    def enclosing(self) -> Box:
        """The smallest box that holds both."""
        a, b = self.pred, self.target
        return Box(
            minimum(a.x1, b.x1), minimum(a.y1, b.y1), maximum(a.x2, b.x2), maximum(a.y2, b.y2)
        )

    @cached_property
    def intersection(self) -> Value:
        """The shared area. Boxes that only touch get no gradient from it."""
        a, b = self.pred, self.target
        width = minimum(a.x2, b.x2) - maximum(a.x1, b.x1)
        height = minimum(a.y2, b.y2) - maximum(a.y1, b.y1)
        return where(width > 0, width, 0) * where(height > 0, height, 0)

    @cached_property
    def union(self) -> Value:
        return self.pred.area + self.target.area - self.intersection

    @cached_property
    def iou(self) -> Value:
        return self.intersection / self.union

    @cached_property
    def dx(self) -> Value:
        """``pred.cx - target.cx``, with less rounding far from the origin."""
        return 0.5 * ((self.pred.x1 - self.target.x1) + (self.pred.x2 - self.target.x2))

    @cached_property
    def dy(self) -> Value:
        """``pred.cy - target.cy``, with less rounding far from the origin."""
        return 0.5 * ((self.pred.y1 - self.target.y1) + (self.pred.y2 - self.target.y2))

    @cached_property
    def distance(self) -> Value:
        """DIoU's R: the squared distance of the centres over the squared enclosing diagonal."""
        return (self.dx**2 + self.dy**2) / (self.enclosing.w**2 + self.enclosing.h**2)
