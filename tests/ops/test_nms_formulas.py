"""NMS by any formula, ours or a user's."""

import math

import pytest
import torch
from numba.core import event

from mmdet_diou import formulas
from mmdet_diou.errors import UserError
from mmdet_diou.formulas import formula, where
from mmdet_diou.ops import box_loss, inputs, nms, nms_tensors, suppress
from mmdet_diou.ops.nms_variants import VARIANTS
from tests.ops import references
from tests.ops.nms_cases import plain_suppress


@formula
def covered(pair, beta=1.0):
    """Not symmetric, above IoU, and with an option of DIoU-NMS's name."""
    return 1 - beta * pair.intersection / pair.target.area


@formula
def tilted(pair, gamma=0.5):
    """Never above IoU, unless gamma is negative."""
    return 1 - pair.iou + gamma * pair.distance + where(pair.pred.w > pair.target.w, 0.1, 0)


def overlaps_from_the_loss(boxes, kind, options):
    """By tensor operations, which need no compiling."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inputs, "runs_compiled", lambda tensor: False)
        return 1 - box_loss(boxes[:, None], boxes, kind, **options)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {}) for kind in formulas.shipped()),
        ("ciou", {"alpha_gate": True}),
        ("inner_ciou", {"ratio": 1.5}),
        ("shape_iou", {"scale": 2}),
        ("nwd", {"constant": 60}),
        ("covered", {"beta": 0.9}),
        ("tilted", {}),
        ("tilted", {"gamma": -1.5}),
    ],
    ids=str,
)
def test_any_formula_equals_the_plain_loop(device, kind, options, monkeypatch):
    monkeypatch.setattr(nms_tensors, "_TILE", 97)
    boxes, scores, _ = references.candidates("clustered", 80, dtype=torch.float64)
    boxes = torch.cat([boxes, references.spread_boxes(60, 3, torch.float64)]).to(device)
    scores = torch.cat([scores, scores[:60] * 0.99]).to(device)
    labels = torch.arange(140, device=device) % 2
    overlaps = overlaps_from_the_loss(boxes, kind, options)
    for variant in VARIANTS:
        expected = plain_suppress(boxes, scores, 0.55, labels, overlaps, variant)
        assert variant != "greedy" or 2 <= len(expected[2]) < 140
        found = suppress(boxes, scores, 0.55, labels, kind, variant=variant, **options)
        torch.testing.assert_close(found, expected, atol=1e-9, rtol=0)


def test_the_kept_box_is_the_prediction(device):
    boxes = torch.tensor([[0, 0, 100, 100], [10, 10, 30, 30]], device=device).double()
    scores = torch.tensor([0.9, 0.8], device=device)
    assert nms(boxes, scores, 0.5, kind=covered).tolist() == [0]
    assert nms(boxes, -scores, 0.5, kind=covered).tolist() == [1, 0]


def test_beta_is_the_exponent_on_the_distance_in_any_formula(device):
    boxes = torch.tensor([[0, 0, 100, 100], [30, 0, 130, 100]], device=device).double()
    scores = torch.tensor([0.9, 0.8], device=device)
    overlap = 70 / 130 - 0.5 * (900 / 26900) ** 0.6
    assert nms(boxes, scores, overlap - 1e-9, None, "tilted", 0.6).tolist() == [0]
    assert nms(boxes, scores, overlap + 1e-9, None, "tilted", 0.6).tolist() == [0, 1]
    assert nms(boxes, scores, 0.5, None, "giou", 0.01).tolist() == [0]


@pytest.mark.parametrize("variant", VARIANTS)
def test_odd_boxes_stand_apart_also_where_a_formula_would_match_them(device, variant):
    rows = [[0, 0, 0, 0], [0, 0, 0, 0], [math.nan, 0, 1, 1], [0, 0, 1, 1], [0, 0, 1, math.inf]]
    boxes = torch.tensor([*rows, [0, 0, 1, 0], [0, 0, 1, 1]], device=device).double()
    scores = torch.linspace(0.9, 0.3, 7, device=device)
    _, kept, keep = suppress(boxes, scores, 0.5, kind="nwd", variant=variant)
    assert keep.tolist() == list(range(6)) and torch.equal(kept, scores[:6])


def test_options_change_without_compiling():
    boxes, scores, _ = references.candidates("clustered", 100, dtype=torch.float64)
    results = {len(nms(boxes, scores, 0.5, kind="tilted"))}
    with event.install_recorder("numba:compile") as compilations:
        for gamma, beta in ((-1, 0.7), (4, 0.3)):
            results.add(len(nms(boxes, scores, 0.5, kind="tilted", beta=beta, gamma=gamma)))
    assert len(results) == 3 and not compilations.buffer


@pytest.mark.parametrize(
    ("options", "message"),
    [({"gama": 1}, "Did you mean 'gamma'"), ({"gamma": "1"}, "gamma"), ({"beta": -1}, "above 0")],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(UserError, match=message):
        nms(torch.ones(3, 4), torch.ones(3), 0.5, kind="tilted", **options)
