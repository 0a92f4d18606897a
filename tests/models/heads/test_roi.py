import pytest
import torch
from mmengine.config import ConfigDict
from torchvision import ops

from mmdet_diou.errors import UserError
from tests.models.heads import scenes

SIZE = (96, 128)
REFERENCES = dict(
    GIoULoss=ops.generalized_box_iou_loss,
    DIoULoss=ops.distance_box_iou_loss,
    CIoULoss=ops.complete_box_iou_loss,
)


def losses_and_outputs(head, samples):
    torch.manual_seed(1)
    outputs = scenes.roi_outputs(head, samples)
    return scenes.roi_losses(head, outputs, samples), outputs


@pytest.mark.parametrize("agnostic", [False, True])
@pytest.mark.parametrize(
    ("loss", "stock_options"),
    [("SmoothL1Loss", {}), ("L1Loss", {}), ("DIoULoss", dict(reg_decoded_bbox=True))],
)
def test_pixel_frame_equals_the_stock_head(loss, stock_options, agnostic):
    cfg = dict(loss_bbox=dict(type=loss, loss_weight=3.0), reg_class_agnostic=agnostic)
    ours = scenes.roi_head(loss_frame="pixels", **cfg)
    stock = scenes.roi_head("mmdet", **cfg, **stock_options)
    samples = scenes.roi_samples([scenes.random_instances(n, SIZE) for n in (5, 0, 2)], SIZE)
    losses, outputs = losses_and_outputs(ours, samples)
    expected = scenes.roi_losses(stock, outputs, samples)
    assert losses["acc"] == expected["acc"]
    scenes.assert_same_losses_and_gradients(losses, expected, [outputs])


@pytest.mark.parametrize("loss", REFERENCES)
def test_proposal_frame_maps_each_proposal_to_the_unit_square(loss):
    cfg = dict(loss_bbox=dict(type=f"mmdet_diou.{loss}"), reg_class_agnostic=True)
    head = scenes.roi_head(**cfg)
    samples = scenes.roi_samples([scenes.random_instances(8, SIZE)], SIZE)
    losses, (_, deltas) = losses_and_outputs(head, samples)

    proposals = samples[0].pos_priors
    origins, sides = (
        proposals[:, :2].repeat(1, 2),
        (proposals[:, 2:] - proposals[:, :2]).repeat(1, 2),
    )
    pred = head.bbox_coder.decode(proposals, deltas[: len(proposals)])
    in_frame = [(boxes - origins) / sides for boxes in (pred, samples[0].pos_gt_bboxes)]
    torch.testing.assert_close(losses["loss_bbox"], REFERENCES[loss](*in_frame).sum() / len(deltas))

    in_pixels, _ = losses_and_outputs(scenes.roi_head(loss_frame="pixels", **cfg), samples)
    assert torch.isclose(in_pixels["loss_bbox"], losses["loss_bbox"]) == (loss == "GIoULoss")


def test_a_batch_with_no_roi_keeps_every_key():
    head = scenes.roi_head(loss_bbox=dict(type="mmdet_diou.CIoULoss"))
    samples = scenes.roi_samples([scenes.instances([])], SIZE, background=0)
    losses, _ = losses_and_outputs(head, samples)
    assert set(losses) == {"loss_cls", "acc", "loss_bbox"}
    assert all(loss == 0 and loss.requires_grad for loss in scenes.totals(losses).values())


def test_half_precision_outputs_are_decoded_in_float32():
    head = scenes.roi_head()
    rois = torch.cat([torch.zeros(20, 1), scenes.random_instances(20, SIZE).bboxes], 1)
    scores, deltas = torch.randn(20, 4).bfloat16(), torch.randn(20, 12).bfloat16()
    cfg = ConfigDict(score_thr=0.05, nms=scenes.PLAIN_NMS, max_per_img=100)
    rest = scenes.metas(1, SIZE), cfg
    [found] = head.predict_by_feat([rois], [scores], [deltas], *rest)
    stock = scenes.roi_head("mmdet")
    [expected] = stock.predict_by_feat([rois], [scores.float()], [deltas.float()], *rest)
    torch.testing.assert_close(found.to_dict(), expected.to_dict())


def test_a_mistyped_frame_gets_the_nearest():
    with pytest.raises(UserError, match="Did you mean 'pixels'"):
        scenes.roi_head(loss_frame="pixel")
