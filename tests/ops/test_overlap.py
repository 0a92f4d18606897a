import math

import pytest
import torch

from mmdet_diou.errors import UserError
from mmdet_diou.ops import box_overlap, pair_tensors
from tests.ops import references
from tests.ops.references import KINDS, KNOWN_LOSSES

each_kind = pytest.mark.parametrize("kind", KINDS)


@each_kind
@pytest.mark.parametrize("aligned", [False, True])
def test_known_values(device, kind, aligned):
    for pred, target, dtype, losses in KNOWN_LOSSES.values():
        a, b = (torch.tensor([box], dtype=dtype, device=device) for box in (pred, target))
        expected = 1 - losses[KINDS.index(kind)]
        assert box_overlap(a, b, kind, aligned).item() == pytest.approx(expected, abs=1e-5)


@each_kind
@pytest.mark.parametrize(
    ("n", "m"), [(0, 0), (0, 3), (30, 0), (1, 1), (100, 3), (3, 100), (70, 90)]
)
def test_pairwise_equals_the_plain_formulas(device, kind, n, m, monkeypatch):
    monkeypatch.setattr(pair_tensors, "_PAIRS", 1000)
    a = references.spread_boxes(n, 0, torch.float64).to(device)
    b = references.spread_boxes(m, 1, torch.float64).to(device)
    result = box_overlap(a, b, kind)
    torch.testing.assert_close(result, references.overlap(a[:, None], b, kind), atol=1e-14, rtol=0)
    assert result.is_contiguous()


def test_iou_equals_torchvision_to_the_last_bit(device):
    box_iou = pytest.importorskip("torchvision.ops").box_iou
    a, b = (references.spread_boxes(200, seed).to(device) for seed in (0, 1))
    assert torch.equal(box_overlap(a, b), box_iou(a, b))


@pytest.mark.parametrize("m", [2, 20])
def test_batches_are_kept_apart(device, m):
    a = references.spread_boxes(6 * 20, 0).view(2, 3, 20, 4).to(device)
    b = references.spread_boxes(6 * m, 1).view(2, 3, m, 4).to(device)
    expected = references.overlap(a[..., None, :], b[..., None, :, :], "diou")
    torch.testing.assert_close(box_overlap(a, b, "diou"), expected)
    torch.testing.assert_close(box_overlap(a, b[:, :, :1], "diou", aligned=True), expected[..., 0])


def test_a_huge_or_nan_box_spoils_no_other_pair(device):
    rows = [[0, 0, 2, 2], [0, 0, 1e30, 1e30], [math.nan, 0, 1, 1], [0, 0, 2, 1]]
    boxes = torch.tensor(rows, device=device)
    expected = torch.tensor([[1, 0, math.nan, 0.5], [0, 1, math.nan, 0]], device=device)
    torch.testing.assert_close(box_overlap(boxes[:2], boxes), expected, equal_nan=True)


@pytest.mark.parametrize("aligned", [False, True])
def test_is_differentiable(device, aligned):
    b = references.spread_boxes(3, 0, torch.float64).to(device)
    a = references.jittered(b.cpu()).to(device)
    expected = box_overlap(a, b, "giou", aligned)
    torch.testing.assert_close(box_overlap(a.requires_grad_(), b, "giou", aligned), expected)
    assert torch.autograd.gradcheck(lambda boxes: box_overlap(boxes, b, "giou", aligned), a)


@pytest.mark.parametrize("shape", [(4,), (2, 3, 4)])
def test_shapes_that_make_no_matrix_are_refused(shape):
    with pytest.raises(UserError, match=r"\(\.\.\., N, 4\)"):
        box_overlap(torch.ones(shape), torch.ones(3, 4))


def test_torch_compile_takes_it_as_one_graph():
    boxes = references.spread_boxes(9)
    traced = torch.compile(box_overlap, backend="eager", fullgraph=True)
    torch.testing.assert_close(traced(boxes, boxes, "ciou"), box_overlap(boxes, boxes, "ciou"))
