"""NMS by tensor operations, for any device.

The device computes the overlaps, as in Cluster-NMS (Zheng et al., arXiv:2005.03572). Boxes are
sorted by class and then by score, and the matrix is taken a tile at a time. So memory is bounded,
and only tiles in which a class meets itself are computed. Cluster-NMS would then take a step over
the whole tile for each link of its longest chain of suppression. Here the host is sent one bit for
each pair instead, and reads off the result, so the device is waited for twice a tile at most.
"""

import math
from collections.abc import Iterator
from importlib.util import find_spec

import torch
from torch import Tensor
from torch.nn.functional import pad

from mmdet_diou import geometry
from mmdet_diou.geometry import Box
from mmdet_diou.ops import nms_variants, pair_tensors
from mmdet_diou.ops.nms_criterion import Criterion
from mmdet_diou.ops.pair_tensors import corners

_TILE = 2048
# Where torchvision has a single kernel for plain NMS. It is called for each class, which pays where
# classes are few, as in an RPN, and it takes a bit for each pair of a class's boxes.
_FUSED_DEVICES = ("cuda",) if find_spec("torchvision") else ()
_FUSED_MOST_CLASSES = 16
_FUSED_MOST_BOXES = 2**15


def _may_fuse(boxes: Tensor, criterion: Criterion) -> bool:
    on_device = boxes.device.type in _FUSED_DEVICES
    return on_device and criterion.is_iou and 0 < len(boxes) <= _FUSED_MOST_BOXES


def is_better_on_host(boxes: Tensor, criterion: Criterion) -> bool:
    """Whether to copy a device's boxes to the CPU's index. Tiles grow as their number squared."""
    many = len(boxes) > _TILE and not _may_fuse(boxes, criterion)
    return many and criterion.never_above_iou and boxes.device.type != "cpu"


def _survivors(hits: Tensor, beaten: Tensor) -> Tensor:
    """Greedy NMS within a tile, from which box suppresses which, and which are dropped already."""
    count, device = len(beaten), hits.device
    bits = pad(torch.cat([hits, beaten[None]]).view(torch.uint8), (0, -count % 8))
    shifts = torch.arange(8, dtype=torch.uint8, device=device)
    packed = (bits.view(count + 1, -1, 8) << shifts).sum(2, dtype=torch.uint8).cpu().numpy()
    dropped = int.from_bytes(packed[count], "little")
    for box in range(count):
        if not dropped >> box & 1:
            dropped |= int.from_bytes(packed[box], "little")
    kept = torch.tensor([not dropped >> box & 1 for box in range(count)], device="cpu")
    return kept.to(device, non_blocking=True)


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
        self, boxes: Tensor, scores: Tensor, labels: Tensor | None, criterion: Criterion
    ) -> None:
        self.best_first = scores.argsort(descending=True, stable=True)
        labels = torch.zeros_like(self.best_first) if labels is None else labels
        self.labels, by_class = labels[self.best_first].sort(stable=True)
        self.indices = self.best_first[by_class]
        box = geometry.ordered(torch, corners(boxes[self.indices]))
        # A box with no area, or one that is not finite, is kept and bears on no other.
        area = geometry.area(box)
        self.takes_part = (area > 0) & (area < math.inf)
        self.boxes = torch.stack(box, 1).masked_fill(~self.takes_part[:, None], 0)
        self.scores = scores[self.indices]
        positions = torch.arange(len(boxes), device=boxes.device)
        self.tiles = positions.split(_TILE) if len(boxes) else ()
        self.criterion = criterion

    def _pairs(self, rows: Tensor, columns: Tensor) -> tuple[Box, Box]:
        return corners(self.boxes[rows, None]), corners(self.boxes[None, columns])

    def _overlaps(self, rows: Tensor, columns: Tensor) -> Tensor:
        """The overlap of each row with each later column of its class, and 0 elsewhere."""
        formula = pair_tensors.function(self.criterion.graph)
        (overlaps,) = formula(*self._pairs(rows, columns), None, self.criterion.values)
        meet = (self.labels[rows, None] == self.labels[columns]) & (rows[:, None] < columns)
        meet &= self.takes_part[rows, None] & self.takes_part[columns]
        return torch.where(meet, overlaps, 0)

    def _rivals(self, kept: Tensor, tile: Tensor) -> Iterator[Tensor]:
        """The kept boxes that can bear on ``tile``, a tile's worth at a time."""
        labels, positions = self.labels, torch.arange(len(kept), device=kept.device)
        rows = (kept & (labels >= labels[tile[:1]]) & (positions <= tile[-1:])).nonzero()[:, 0]
        yield from (part for part in rows.split(_TILE) if len(part))

    def greedy(self, threshold: float) -> Tensor:
        """Whether each position is kept."""
        if _may_fuse(self.boxes, self.criterion):
            sizes = self.labels.unique_consecutive(return_counts=True)[1].tolist()
            if len(sizes) <= _FUSED_MOST_CLASSES:
                return torch.cat([_fused(part, threshold) for part in self.boxes.split(sizes)])
        kept = torch.zeros_like(self.labels, dtype=torch.bool)
        for number, tile in enumerate(self.tiles):
            beaten = torch.zeros_like(tile, dtype=torch.bool)
            for rows in self._rivals(kept, tile) if number else ():
                beaten |= (self._overlaps(rows, tile) > threshold).any(0)
            kept[tile] = _survivors(self._overlaps(tile, tile) > threshold, beaten)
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
