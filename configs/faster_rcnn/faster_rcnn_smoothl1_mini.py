_base_ = ["../_base_/faster_rcnn.py", "../_base_/mini.py"]

model = dict(
    backbone=dict(
        type="ResNet",
        depth=18,
        norm_eval=False,
        stem_channels=16,
        base_channels=16,
        out_indices=(1, 2, 3),
    ),
    neck=dict(type="FPN", in_channels=[32, 64, 128], out_channels=32, num_outs=3),
    rpn_head=dict(
        in_channels=32,
        feat_channels=32,
        anchor_generator=dict(
            type="AnchorGenerator", scales=[2, 3], ratios=[1.0], strides=[8, 16, 32]
        ),
    ),
    roi_head=dict(
        bbox_roi_extractor=dict(
            roi_layer=dict(output_size=5, sampling_ratio=1),
            out_channels=32,
            featmap_strides=[8, 16, 32],
            finest_scale=28,
        ),
        bbox_head=dict(
            in_channels=32,
            fc_out_channels=128,
            roi_feat_size=5,
            loss_bbox=dict(type="mmdet_diou.SmoothL1Loss", loss_weight=5.0),
        ),
    ),
    train_cfg=dict(
        rpn_proposal=dict(nms_pre=300, max_per_img=100),
        # Among so few proposals, the true boxes would be a quarter of the positives. Their target
        # is zero, which holds back a loss on boxes more than MSE: see docs/results.md.
        rcnn=dict(sampler=dict(num=64, add_gt_as_proposals=False)),
    ),
    test_cfg=dict(rpn=dict(nms_pre=300, max_per_img=100)),
)
train_cfg = dict(max_epochs=20)  # more gave no better AP: see docs/results.md
box_loss_weights = dict(smoothl1=5.0, boxes=25.0)
