"""Inputs on which other NMS goes wrong, to be run through each of our interfaces."""

import functools

import pytest
import torch

from tests.ops import references

SCENES = (
    "spread", "clustered", "a few huge", "far off", "thin", "a long shelf", "one cluster",
    "80 classes",
)  # fmt: skip


def scene(name, count):
    """Boxes, scores and labels, on ground that grows with their number: 1,000² for each 300."""
    boxes, scores, labels = references.candidates(
        "spread", count, 80 if name == "80 classes" else 1
    )
    if name == "one cluster":
        return references.jittered(boxes[:1].expand(count, 4)), scores, labels
    stretch = torch.tensor(
        [count / 300, 1] if name == "a long shelf" else [(count / 300) ** 0.5] * 2
    )
    if name == "clustered":
        boxes = boxes[torch.arange(count) // 20]
    centres, sides = (boxes[:, :2] + boxes[:, 2:]) / 2 * stretch, boxes[:, 2:] - boxes[:, :2]
    if name == "a few huge":
        sides[::500] *= 10 * stretch
    elif name == "far off":
        centres[::100] *= -1000
        centres[1::1000], sides[1::1000] = centres[1::1000] * 1e12, sides[1::1000] * 1e12
    elif name == "thin":
        sides[::2] *= torch.tensor([8, 1 / 8])
        sides[1::2] *= torch.tensor([1 / 8, 8])
    boxes = torch.cat([centres - sides / 2, centres + sides / 2], 1)
    return references.jittered(boxes) if name == "clustered" else boxes, scores, labels


def chain(count):
    """Each box suppresses the next, and only it."""
    left = 20.0 * torch.arange(count)[:, None]
    return torch.cat([left, 0 * left, left + 100, 0 * left + 100], 1), torch.linspace(1, 0.1, count)


@functools.cache
def _many_boxes(count):
    boxes, scores, labels = references.candidates("clustered", count, 20)
    keep = [
        rows[references.greedy_nms(boxes[rows], scores[rows], 0.45)]
        for rows in (torch.nonzero(labels == label)[:, 0] for label in range(20))
    ]
    keep = torch.cat(keep)
    return boxes, scores, labels, keep[scores[keep].argsort(descending=True)]


class NMSCases:
    """A subclass supplies ``keep(boxes, scores, iou_threshold, labels, **options)``."""

    def kept(self, device, rows, scores, threshold=0.45, labels=None, **options):
        boxes = torch.tensor(rows, dtype=torch.float32, device=device).view(-1, 4)
        labels = torch.tensor(labels or [0] * len(rows), dtype=torch.long, device=device)
        keep = self.keep(boxes, torch.tensor(scores, device=device), threshold, labels, **options)
        assert keep.dtype == torch.long
        return keep.tolist()

    def test_a_lower_beta_spares_a_neighbour(self, device):
        rows = [[0, 0, 100, 100], [30, 0, 130, 100]]
        assert self.kept(device, rows, [0.9, 0.8], beta=1.0) == [0]
        assert self.kept(device, rows, [0.9, 0.8], beta=0.6) == [0, 1]

    def test_classes_stay_apart_below_zero(self, device):
        rows = [[0, 0, 10, 10], [-11, -11, -1, -1]]
        assert self.kept(device, rows, [0.9, 0.8], labels=[0, 1]) == [0, 1]

    def test_half_precision_in_a_high_class(self, device):
        boxes, scores, _ = references.candidates("clustered", 400)
        boxes, scores = boxes.half().to(device), scores.bfloat16().to(device)
        labels = torch.full((400,), 79, device=device)
        expected = references.greedy_nms(boxes.float(), scores.float(), 0.45)
        assert torch.equal(self.keep(boxes, scores, 0.45, labels), expected)

    @pytest.mark.parametrize("count", [9999, 10_001])
    def test_greedy_on_both_sides_of_ten_thousand_boxes(self, device, count):
        boxes, scores, labels, expected = (each.to(device) for each in _many_boxes(count))
        assert torch.equal(self.keep(boxes, scores, 0.45, labels), expected)

    def test_no_boxes(self, device):
        assert self.kept(device, [], []) == []

    def test_tied_scores_keep_their_order(self, device):
        rows = [[20 * (row // 2), 0, 20 * (row // 2) + 9, 9] for row in range(100)]
        labels = [row // 2 % 3 for row in range(100)]
        assert self.kept(device, rows, [0.5] * 100, labels=labels) == list(range(0, 100, 2))

    def test_boxes_without_area_suppress_nothing(self, device):
        rows = [[5, 5, 5, 5], [5, 5, 5, 5], [0, 5, 9, 5], [0, 0, 9, 9], [0, 0, 9, 9]]
        assert self.kept(device, rows, [0.9, 0.8, 0.7, 0.6, 0.5], threshold=0) == [0, 1, 2, 3]

    def test_an_overlap_equal_to_the_threshold_drops_nothing(self, device):
        rows = [[0, 0, 10, 10], [0, 2, 10, 8]]
        assert self.kept(device, rows, [0.9, 0.8], threshold=0.6) == [0, 1]
        assert self.kept(device, rows, [0.9, 0.8], threshold=0.599) == [0]

    def test_an_inverted_box_is_the_box_that_it_spans(self, device):
        assert self.kept(device, [[0, 0, 9, 9], [9, 9, 0, 0]], [0.8, 0.9]) == [1]


def plain_suppress(boxes, scores, threshold, labels, overlaps, variant):
    """NMS and its variants, a box at a time. ``overlaps[i, j]`` is for a kept i and a later j."""
    order, keep = scores.argsort(descending=True, stable=True), []
    boxes, scores, labels = boxes[order], scores[order], labels[order]
    overlaps = (overlaps[order][:, order] * (labels[:, None] == labels)).triu(1)
    dropped = torch.zeros_like(labels, dtype=torch.bool)
    for box in range(len(order)):
        if not dropped[box]:
            keep.append(box)
            dropped |= overlaps[box] > threshold
    overlaps = overlaps[keep].clamp(min=0)
    if variant == "greedy":
        return boxes[keep], scores[keep], order[keep]
    if variant == "weighted":
        weights = overlaps * (overlaps > 0.8) * scores
        weights[range(len(keep)), keep] = scores[keep]
        return weights @ boxes / weights.sum(1, keepdim=True), scores[keep], order[keep]
    factors = torch.exp(-(overlaps**2) / 0.2)
    if variant == "score_penalty_distance":
        factors = (factors + references.centre_distance(boxes[keep, None], boxes) ** 0.6).clamp(
            0, 1
        )
    scores, again = (scores * factors.prod(0)).sort(descending=True, stable=True)
    again = again[scores > 0.01]
    return boxes[again], scores[: len(again)], order[again]
