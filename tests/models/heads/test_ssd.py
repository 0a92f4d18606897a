import pytest
import torch
from mmdet.models.task_modules import MaxIoUAssigner
from mmengine.structures import InstanceData
from torchvision.ops import complete_box_iou_loss

from tests.models.heads import scenes
from tests.models.heads.scenes import SCOPES, ssd_train_cfg

SIZE = (96, 128)


@pytest.mark.parametrize(
    "train_cfg",
    [
        ssd_train_cfg(),
        ssd_train_cfg(smoothl1_beta=0.3, pos_weight=2.0, neg_pos_ratio=1),
        ssd_train_cfg(allowed_border=0, neg_pos_ratio=1000),
        ssd_train_cfg(dict(gt_max_assign_all=True, min_pos_iou=0.1, ignore_iof_thr=0.5)),
        ssd_train_cfg(dict(ignore_iof_thr=0.3, ignore_wrt_candidates=False)),
        ssd_train_cfg(dict(match_low_quality=False, neg_iou_thr=(0.1, 0.4))),
    ],
)
def test_smooth_l1_equals_the_stock_head(path, train_cfg):
    ours, stock = (scenes.ssd_head(scope, train_cfg=train_cfg) for scope in SCOPES)
    for channels_last in (False, True):
        outputs = scenes.ssd_outputs(ours, 4, SIZE, channels_last=channels_last)
        batch = scenes.random_batch(SIZE)
        scenes.assert_same_losses_and_gradients(
            ours.loss_by_feat(*outputs, *batch), stock.loss_by_feat(*outputs, *batch), outputs
        )


class ReversingAssigner(MaxIoUAssigner):
    """A user's assigner, which the batched path must not stand in for."""

    def assign_wrt_overlaps(self, overlaps, gt_labels):
        return super().assign_wrt_overlaps(overlaps.flip(0), gt_labels)


@pytest.mark.parametrize(
    "changes",
    [
        dict(assigner=dict(type=ReversingAssigner, pos_iou_thr=0.5, neg_iou_thr=0.4)),
        dict(
            sampler=dict(type="RandomSampler", num=40, pos_fraction=0.2, add_gt_as_proposals=False)
        ),
    ],
)
def test_other_assigners_and_samplers_are_obeyed(changes):
    heads = [scenes.ssd_head(scope, train_cfg=ssd_train_cfg() | changes) for scope in SCOPES]
    outputs, batch = scenes.ssd_outputs(heads[0], 4, SIZE), scenes.random_batch(SIZE)
    scenes.assert_same_losses_and_gradients(*scenes.seeded_losses(heads, outputs, batch), outputs)


@pytest.mark.parametrize("loss", [dict(type="SmoothL1Loss"), dict(type="mmdet_diou.SmoothL1Loss")])
def test_a_beta_in_the_loss_comes_before_the_one_in_train_cfg(loss):
    train_cfg = ssd_train_cfg(smoothl1_beta=0.3)
    assert scenes.ssd_head(train_cfg=train_cfg, loss_bbox=loss).loss_bbox.beta == 0.3
    assert scenes.ssd_head(train_cfg=train_cfg, loss_bbox=loss | dict(beta=2)).loss_bbox.beta == 2


def test_a_loss_on_boxes_is_averaged_over_mmdets_positives():
    head = scenes.ssd_head(loss_bbox=dict(type="mmdet_diou.CIoULoss", loss_weight=5))
    truth = [scenes.random_instances(count, SIZE) for count in (6, 2)]
    cls_scores, bbox_preds = scenes.ssd_outputs(head, 2, SIZE)
    sizes = [level.shape[2:] for level in cls_scores]
    priors = torch.cat(head.prior_generator.grid_priors(sizes, device="cpu"))
    terms = []
    for image, objects in enumerate(truth):
        owners = head.assigner.assign(InstanceData(priors=priors), objects).gt_inds - 1
        deltas = torch.cat([level[image].permute(1, 2, 0).reshape(-1, 4) for level in bbox_preds])
        boxes = head.bbox_coder.decode(priors, deltas)[owners >= 0]
        terms.append(complete_box_iou_loss(boxes, objects.bboxes[owners[owners >= 0]]))
    losses = head.loss_by_feat(cls_scores, bbox_preds, truth, scenes.metas(2, SIZE))
    torch.testing.assert_close(losses["loss_bbox"], 5 * torch.cat(terms).mean())
