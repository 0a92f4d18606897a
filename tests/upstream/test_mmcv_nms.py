import math

import pytest
import torch
from mmcv import ops
from mmdet.structures.bbox import bbox_overlaps


def crowd(count, seed):
    generator = torch.Generator().manual_seed(seed)
    corners = 60 * torch.rand(count, 2, generator=generator)
    sizes = 5 + 40 * torch.rand(count, 2, generator=generator)
    return torch.cat([corners, corners + sizes], 1), torch.rand(count, generator=generator)


@pytest.mark.parametrize(("offset", "kept"), [(0, [1, 0]), (1, [1])])
def test_nms_honours_mmcvs_pixel_offset(offset, kept):
    boxes = torch.tensor([[0.0, 0, 2, 2], [1, 0, 3, 2]])  # IoU 1/3, or 1/2 with the offset
    assert ops.nms(boxes, torch.tensor([0.5, 0.9]), 0.4, offset)[1].tolist() == kept


DECAYS = {
    "naive": lambda iou: float(iou < 0.3),
    "linear": lambda iou: 1 - iou if iou >= 0.3 else 1,
    "gaussian": lambda iou: math.exp(-(iou**2) / 0.4),
}


@pytest.mark.parametrize("method", DECAYS)
@pytest.mark.parametrize(("count", "offset"), [(0, 0), (1, 0), (90, 0), (90, 1)])
def test_soft_nms_follows_the_papers_algorithm(method, count, offset):
    boxes, scores = crowd(count, seed=count + offset)
    grown = boxes.double() + torch.tensor([0, 0, offset, offset])
    overlaps = bbox_overlaps(grown, grown).tolist()
    waiting, expected = dict(enumerate(scores.tolist())), {}
    while waiting:
        best = max(waiting, key=waiting.get)
        expected[best] = waiting.pop(best)
        lowered = {i: score * DECAYS[method](overlaps[best][i]) for i, score in waiting.items()}
        waiting = {i: score for i, score in lowered.items() if score >= 0.05}

    dets, kept = ops.soft_nms(boxes, scores, 0.3, 0.4, 0.05, method, offset)
    assert kept.tolist() == list(expected)
    assert torch.equal(dets[:, :4], boxes[kept])
    assert dets[:, 4].tolist() == pytest.approx(list(expected.values()), rel=1e-4)


def test_soft_nms_breaks_ties_as_mmcv_does():
    """Box 1 is dropped and box 3 takes its place, ahead of box 2."""
    boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 2], [10, 0, 14, 4], [20, 0, 24, 4]])
    assert ops.soft_nms(boxes, torch.ones(4), 0.5, method="naive")[1].tolist() == [0, 3, 2]


def test_nms_match_groups_each_box_with_the_first_that_suppresses_it():
    boxes, scores = crowd(80, seed=0)
    kept = ops.nms(boxes, scores, 0.4)[1]
    owners = (bbox_overlaps(kept_boxes := boxes[kept], boxes) >= 0.4).int().argmax(0)
    by_score = scores.argsort(descending=True)
    expected = [by_score[owners[by_score] == group].tolist() for group in range(len(kept_boxes))]
    groups = ops.nms_match(torch.cat([boxes, scores[:, None]], 1), 0.4)
    assert [group.tolist() for group in groups] == expected
