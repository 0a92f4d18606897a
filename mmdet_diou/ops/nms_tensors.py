"""Cluster-NMS (Zheng et al., arXiv:2005.03572): greedy NMS's result by matrix steps.

Boxes are sorted by class and then by score, and the matrix is taken a tile at a time. So memory is
bounded, and only tiles in which a class meets itself are computed.
"""

from collections.abc import Iterator
from importlib.util import find_spec

import torch
from torch import Tensor

from mmdet_diou import geometry
from mmdet_diou.geometry import Box
from mmdet_diou.ops import nms_variants
from mmdet_diou.ops.pair_tensors import corners

_TILE = 2048
# Each look at whether the steps have settled waits for the device.
_STEPS_PER_LOOK = 4
# Where torchvision has a single kernel for plain NMS. It is called for each class, which pays where
# classes are few, as in an RPN, and it takes a bit for each pair of a class's boxes.
_FUSED_DEVICES = ("cuda",) if find_spec("torchvision") else ()
_FUSED_MOST_CLASSES = 16
_FUSED_MOST_BOXES = 2**15


def _fused(boxes: Tensor, threshold: float) -> Tensor:
    """Whether plain NMS keeps each of one class's boxes, which come best first."""
    import torchvision

    ranks = torch.arange(len(boxes), 0, -1, dtype=boxes.dtype, device=boxes.device)
    # In the boxes' precision, so that an overlap equal to the threshold stays equal to it.
    keep = torchvision.ops.nms(boxes, ranks, torch.tensor(threshold, dtype=boxes.dtype).item())
    return torch.zeros_like(ranks, dtype=torch.bool).index_fill_(0, keep, True)


class Candidates:
    """Boxes in the order of their class, and best first within it. Methods take such positions."""

    def __init__(
        self, boxes: Tensor, scores: Tensor, labels: Tensor | None, kind: int, beta: float
    ) -> None:
        self.best_first = scores.argsort(descending=True, stable=True)
        labels = torch.zeros_like(self.best_first) if labels is None else labels
        self.labels, by_class = labels[self.best_first].sort(stable=True)
        self.indices = self.best_first[by_class]
        boxes = boxes[self.indices]
        boxes = boxes.where(boxes.isfinite().all(1, keepdim=True), 0)
        self.boxes = torch.stack(geometry.ordered(torch, corners(boxes)), 1)
        self.scores = scores[self.indices]
        self.tiles = torch.arange(len(boxes), device=boxes.device).split(_TILE)
        self.kind, self.beta = kind, beta

    def _pairs(self, rows: Tensor, columns: Tensor) -> tuple[Box, Box]:
        return corners(self.boxes[rows, None]), corners(self.boxes[None, columns])

    def _overlaps(self, rows: Tensor, columns: Tensor) -> Tensor:
        """The overlap of each row with each later column of its class, and 0 elsewhere."""
        overlaps = geometry.overlap(torch, self.kind, *self._pairs(rows, columns), self.beta)
        same_class = self.labels[rows, None] == self.labels[columns]
        return overlaps.where(same_class & (rows[:, None] < columns), 0)

    def _rivals(self, kept: Tensor, tile: Tensor) -> Iterator[Tensor]:
        """The kept boxes that can bear on ``tile``, a tile's worth at a time."""
        labels = self.labels
        rows = (kept & (labels >= labels[tile[:1]])).nonzero()[:, 0]
        yield from (part for part in rows[rows <= tile[-1:]].split(_TILE) if len(part))

    def greedy(self, threshold: float) -> Tensor:
        """Whether each position is kept."""
        if self.kind == geometry.IOU and self.boxes.device.type in _FUSED_DEVICES:
            sizes = self.labels.unique_consecutive(return_counts=True)[1].tolist()
            if 0 < len(sizes) <= _FUSED_MOST_CLASSES and max(sizes) <= _FUSED_MOST_BOXES:
                return torch.cat([_fused(part, threshold) for part in self.boxes.split(sizes)])
        kept = torch.zeros_like(self.labels, dtype=torch.bool)
        for number, tile in enumerate(self.tiles):
            free = torch.ones_like(tile, dtype=torch.bool)
            for rows in self._rivals(kept, tile) if number else ():
                free &= ~(self._overlaps(rows, tile) > threshold).any(0)
            hits = self._overlaps(tile, tile) > threshold
            alive, before = free, None
            while before is None or not torch.equal(alive, before):
                for _ in range(_STEPS_PER_LOOK):
                    before, alive = alive, free & ~(hits & alive[:, None]).any(0)
            kept[tile] = alive
        return kept

    def in_input_order(self, values: Tensor) -> Tensor:
        return torch.empty_like(values).index_copy_(0, self.indices, values)

    def indices_of(self, kept: Tensor) -> Tensor:
        """The input's indices of the kept positions, best first."""
        return self.best_first[self.in_input_order(kept)[self.best_first]]

    def merge_sums(self, kept: Tensor) -> Tensor:
        """For each kept position, the sums of its neighbours' weighted offsets and weights."""
        sums = self.boxes.new_zeros(len(kept), 5)
        for tile in self.tiles:
            for rows in self._rivals(kept, tile):
                overlaps = self._overlaps(rows, tile)
                weights = (overlaps * self.scores[tile]).where(
                    overlaps > nms_variants.MERGE_OVERLAP, 0
                )
                # Not a matrix product, which autocast or TF32 would round to whole pixels.
                parts = [weights * (b - a) for a, b in zip(*self._pairs(rows, tile), strict=True)]
                sums[rows] += torch.stack([part.sum(1) for part in (*parts, weights)], 1).to(sums)
        return sums

    def penalties(self, kept: Tensor, variant: int) -> Tensor:
        """The factor on each position's score."""
        factors = self.boxes.new_ones(len(kept))
        for tile in self.tiles:
            for rows in self._rivals(kept, tile):
                overlaps = self._overlaps(rows, tile)
                distances = geometry.centre_distance(torch, *self._pairs(rows, tile))
                each = nms_variants.penalty(torch, variant, overlaps, distances)
                factors[tile] *= each.where(overlaps > 0, 1).prod(0)
        return factors
