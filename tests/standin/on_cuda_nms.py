"""Which way NMS and the loss go for tensors on a device, and how often NMS waits for it."""

import pytest
import torch

from mmdet_diou import formulas
from mmdet_diou.ops import box_loss, fused, inputs, nms_tensors, suppress
from tests.ops.nms_cases import chain, scene
from tests.standin.tensor import OPERATIONS


@pytest.mark.parametrize("variant", ["greedy", "weighted", "score_penalty"])
@pytest.mark.parametrize(("kind", "on_host"), [("diou", True), ("iou", False), ("nwd", False)])
def test_more_than_a_tile_goes_to_the_hosts_index_where_that_helps(
    kind, on_host, variant, monkeypatch
):
    monkeypatch.setattr(nms_tensors, "_TILE", 64)
    boxes, scores, labels = scene("clustered", 100)
    OPERATIONS.clear()
    found = suppress(boxes.cuda(), scores.cuda(), 0.5, labels.cuda(), kind, variant=variant)
    assert (OPERATIONS["aten::arange"] == 0) == on_host
    assert (OPERATIONS["torchvision::nms"] == 1) == (kind == "iou")
    monkeypatch.setattr(inputs, "runs_compiled", lambda tensor: False)
    expected = suppress(boxes, scores, 0.5, labels, kind, variant=variant)
    assert all(each.is_cuda for each in found)
    torch.testing.assert_close([each.cpu() for each in found], list(expected))


def test_a_chain_is_settled_in_one_trip_to_the_host():
    boxes, scores = (each.cuda() for each in chain(200))
    OPERATIONS.clear()
    keep = suppress(boxes, scores, 0.5)[2]
    looks = ("aten::equal", "aten::_local_scalar_dense", "aten::nonzero")
    assert OPERATIONS["aten::_to_copy"] == 2 and not any(OPERATIONS[each] for each in looks)
    assert keep.tolist() == list(range(0, 200, 2))


@pytest.mark.parametrize(("probed", "cause"), [(False, "DeviceTensor"), (True, "Triton failed")])
def test_the_loss_falls_back_from_the_fused_kernel(probed, cause, monkeypatch, standin_only):
    monkeypatch.setattr(fused, "_obstacles", {})
    if probed:
        monkeypatch.setattr(fused, "_obstacle_in", lambda tensors: "")
    boxes = scene("clustered", 20)[0]
    found = box_loss(boxes.cuda(), boxes.flip(0).cuda(), "ciou")
    assert cause in fused.path_of(formulas.lookup("ciou").defaults)
    monkeypatch.setattr(inputs, "runs_compiled", lambda tensor: False)
    torch.testing.assert_close(found.cpu(), box_loss(boxes, boxes.flip(0), "ciou"))
