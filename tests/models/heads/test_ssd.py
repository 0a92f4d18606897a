import pytest

from tests.models.heads import scenes
from tests.models.heads.scenes import metas, ssd_train_cfg

SIZE = (96, 128)


def random_batch():
    """Whole pixels make ties; one image is smaller than its batch, and one has no object."""
    truth = [
        scenes.random_instances(count, SIZE, whole_pixels=whole)
        for count, whole in [(12, True), (0, False), (30, False), (3, True)]
    ]
    truth[0].bboxes[5] = truth[0].bboxes[2]
    ignored = [scenes.random_instances(count, SIZE) for count in (3, 2, 0, 5)]
    batch_metas = metas(4, SIZE)
    batch_metas[3].update(img_shape=(60, 90), pad_shape=(64, 96))
    return truth, batch_metas, ignored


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
    ours, stock = (scenes.ssd_head(scope, train_cfg=train_cfg) for scope in ("mmdet_diou", "mmdet"))
    for channels_last in (False, True):
        outputs = scenes.ssd_outputs(ours, 4, SIZE, channels_last=channels_last)
        batch = random_batch()
        scenes.assert_same_losses_and_gradients(
            ours.loss_by_feat(*outputs, *batch), stock.loss_by_feat(*outputs, *batch), outputs
        )
