"""What holds for all three heads, whatever the loss."""

import pytest
import torch
from mmdet.models import losses as stock_losses
from mmengine.logging import MMLogger
from torch import nn

from mmdet_diou.errors import UserError
from mmdet_diou.models.heads.loss_inputs import takes_boxes
from tests.models.heads import scenes
from tests.models.heads.scenes import metas

SIZE = (64, 96)
HEADS = pytest.mark.parametrize("make_head", [scenes.yolo_head, scenes.ssd_head, scenes.roi_head])
FAMILY = ["IoULoss", "GIoULoss", "DIoULoss", "CIoULoss"]
OURS = [f"mmdet_diou.{name}" for name in ["MSELoss", "SmoothL1Loss", *FAMILY]]
MMDETS = [*FAMILY, "EIoULoss", "SIoULoss", "BoundedIoULoss"]
MMDETS += ["MSELoss", "SmoothL1Loss", "L1Loss", "BalancedL1Loss", "GHMR"]


class Unlabelled(nn.Module):
    """A user's loss, with only the arguments that mmdet's dense heads pass."""

    def forward(self, pred, target, weight=None, avg_factor=None):
        self.target = target
        return ((pred - target).abs() * weight).sum() / avg_factor


class OnBoxes(Unlabelled):
    takes_boxes = True


def prepare(head, truth, size=SIZE):
    """Random outputs of ``head``, and the function from such outputs to its losses."""
    if hasattr(head, "fc_reg"):
        samples = scenes.roi_samples(truth, size)
        outputs = [scenes.roi_outputs(head, samples)]
        return outputs, lambda outputs: scenes.totals(scenes.roi_losses(head, *outputs, samples))
    make_outputs = scenes.yolo_outputs if hasattr(head, "loss_conf") else scenes.ssd_outputs
    outputs = make_outputs(head, len(truth), size)
    return outputs, lambda outputs: head.loss_by_feat(*outputs, truth, metas(len(truth), size))


def random_truth(size=SIZE, num_classes=3):
    return [scenes.random_instances(count, size, num_classes) for count in (4, 0, 2)]


def leaves(outputs):
    return [level for maps in outputs for level in maps]


@HEADS
@pytest.mark.parametrize("loss", [*OURS, *MMDETS, OnBoxes])
def test_changing_the_type_alone_trains(make_head, loss):
    outputs, losses_of = prepare(make_head(loss_bbox=dict(type=loss)), random_truth())
    optimiser = torch.optim.Adam(leaves(outputs), lr=0.15)
    history = []
    for _ in range(6):
        history.append(losses_of(outputs)["loss_bbox"])
        optimiser.zero_grad()
        history[-1].backward()
        optimiser.step()
    assert history[-1] < 0.9 * history[0]


@HEADS
@pytest.mark.parametrize("loss", ["MSELoss", "GIoULoss", "mmdet_diou.CIoULoss"])
def test_the_head_owns_the_reduction_and_the_loss_its_weight(make_head, loss):
    def box_loss(**options):
        head = make_head(loss_bbox=dict(type=loss, **options))
        torch.manual_seed(0)
        outputs, losses_of = prepare(head, random_truth())
        return losses_of(outputs)["loss_bbox"]

    torch.testing.assert_close(box_loss(reduction="sum", loss_weight=3), 3 * box_loss())
    torch.testing.assert_close(box_loss(reduction="none"), box_loss())


@HEADS
@pytest.mark.parametrize("loss", ["mmdet_diou.CIoULoss", "mmdet_diou.MSELoss", "IoULoss"])
def test_a_batch_with_no_object_has_every_key_and_reaches_every_output(make_head, loss):
    head = make_head(loss_bbox=dict(type=loss))
    outputs, losses_of = prepare(head, random_truth())
    usual_keys = set(losses_of(outputs))
    outputs, losses_of = prepare(head, [scenes.instances([]), scenes.instances([])])
    losses = losses_of(outputs)
    assert set(losses) == usual_keys
    assert all(value.requires_grad for value in losses.values())
    assert losses["loss_bbox"] == 0
    gradients = torch.autograd.grad(sum(losses.values()), leaves(outputs))
    assert all(gradient.isfinite().all() for gradient in gradients)


@HEADS
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_gives_the_float32_loss_of_the_same_outputs(make_head, dtype):
    size = (352, 320)  # areas overflow float16
    head = make_head(num_classes=1, loss_bbox=dict(type="GIoULoss"))
    outputs, losses_of = prepare(head, [scenes.instances([[0, 0, 310, 340], [7, 9, 31, 44]])], size)
    halves = [[level.to(dtype) for level in maps] for maps in outputs]
    with torch.autocast("cpu", dtype):
        losses = losses_of(halves)
    expected = losses_of([[level.float() for level in maps] for maps in halves])
    torch.testing.assert_close(losses, expected)
    gradients = torch.autograd.grad(sum(losses.values()), leaves(outputs))
    assert all(gradient.isfinite().all() for gradient in gradients)


@HEADS
@pytest.mark.parametrize("loss", OURS)
@pytest.mark.parametrize("logit", [200.0, -200.0])
def test_huge_outputs_give_finite_losses_and_gradients(make_head, loss, logit):
    outputs, losses_of = prepare(make_head(loss_bbox=dict(type=loss)), random_truth())
    total = sum(losses_of([[level + logit for level in maps] for maps in outputs]).values())
    gradients = torch.autograd.grad(total, leaves(outputs))
    assert all(each.isfinite().all() for each in (total, *gradients))


@HEADS
def test_nan_outputs_show_in_the_loss(make_head):
    head = make_head(loss_bbox=dict(type="mmdet_diou.CIoULoss"))
    outputs, losses_of = prepare(head, random_truth())
    losses = losses_of([[level * torch.nan for level in maps] for maps in outputs])
    assert all(value.isnan() for value in losses.values())


@HEADS
def test_a_stock_checkpoint_loads_and_gives_the_same_outputs(make_head):
    ours, stock = make_head(loss_bbox=dict(type="mmdet_diou.CIoULoss")), make_head("mmdet")
    ours.load_state_dict(stock.state_dict(), strict=True)
    features = torch.randn(2, 4, 2, 2)
    features = features if make_head is scenes.roi_head else [features] * 3
    torch.testing.assert_close(ours(features), stock(features))


@HEADS
def test_a_loss_that_does_not_say_what_it_takes_names_the_cures(make_head):
    with pytest.raises(UserError, match=r"Unlabelled.*takes_boxes.*reg_decoded_bbox"):
        make_head(loss_bbox=dict(type=Unlabelled))


@HEADS
@pytest.mark.parametrize("decoded", [False, True])
def test_reg_decoded_bbox_decides_for_such_a_loss(make_head, decoded):
    options = dict(loss_frame="pixels") if make_head is scenes.roi_head else {}
    head = make_head(loss_bbox=dict(type=Unlabelled), reg_decoded_bbox=decoded, **options)
    box = [10.0, 12.0, 40.0, 50.0]
    outputs, losses_of = prepare(head, [scenes.instances([box])])
    losses_of(outputs)
    assert (head.loss_bbox.target[0].tolist() == box) == decoded


@HEADS
def test_a_formula_in_pixels_is_fed_pixels(make_head):
    head, seen = make_head(loss_bbox=dict(type="mmdet_diou.NWDLoss")), []
    head.loss_bbox.register_forward_pre_hook(lambda _, given: seen.append(given[1]))
    box = [10.0, 12.0, 40.0, 50.0]
    outputs, losses_of = prepare(head, [scenes.instances([box])])
    losses_of(outputs)
    assert seen[0][0].tolist() == box


def test_a_formula_in_pixels_is_refused_in_the_proposals_frame():
    with pytest.raises(UserError, match=r"unit of length.*loss_frame"):
        scenes.roi_head(loss_bbox=dict(type="mmdet_diou.NWDLoss"), loss_frame="proposal")


def test_the_attribute_comes_first_then_the_class_then_the_flag():
    class Inherited(stock_losses.GIoULoss):
        pass

    class Overridden(stock_losses.L1Loss):
        takes_boxes = True

    assert takes_boxes(Inherited(), reg_decoded_bbox=False)
    assert takes_boxes(Overridden(), reg_decoded_bbox=False)
    assert not takes_boxes(stock_losses.SmoothL1Loss(), reg_decoded_bbox=True)
    with pytest.raises(UserError):
        takes_boxes(type("MyIoULoss", (nn.Module,), {})())


def test_a_stock_yolov3_config_is_accepted_and_what_it_loses_is_logged(monkeypatch):
    lines = []
    monkeypatch.setattr(MMLogger.get_current_instance(), "log", lambda _, line: lines.append(line))
    head = scenes.yolo_head(
        loss_conf=dict(type="CrossEntropyLoss", use_sigmoid=True, reduction="sum"),
        loss_xy=dict(type="CrossEntropyLoss", use_sigmoid=True, loss_weight=2.0, reduction="sum"),
        loss_wh=dict(type="MSELoss", loss_weight=2.0, reduction="sum"),
        train_cfg=dict(assigner=dict(type="GridAssigner", pos_iou_thr=0.5, neg_iou_thr=0.5)),
    )
    assert all(word in " ".join(lines) for word in ("loss_xy", "loss_wh", "GridAssigner"))
    outputs, losses_of = prepare(head, random_truth())
    assert set(losses_of(outputs)) == {"loss_cls", "loss_conf", "loss_bbox"}
