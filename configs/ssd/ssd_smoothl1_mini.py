_base_ = ["../_base_/ssd.py", "../_base_/mini.py"]

model = dict(
    backbone=dict(
        type="ResNet",
        depth=18,
        norm_eval=False,
        stem_channels=16,
        base_channels=16,
        num_stages=3,
        strides=(1, 2, 2),
        dilations=(1, 1, 1),
        out_indices=(1, 2),
    ),
    neck=dict(
        type="SSDNeck",
        in_channels=(32, 64),
        out_channels=(32, 64, 64, 64),
        level_strides=(2, 2),
        level_paddings=(1, 1),
        l2_norm_scale=None,
        norm_cfg=dict(type="BN"),
    ),
    bbox_head=dict(
        in_channels=(32, 64, 64, 64),
        anchor_generator=dict(
            strides=[8, 16, 32, 64],
            min_sizes=[14, 34, 60, 100],
            max_sizes=[34, 60, 100, 150],
            ratios=[[2], [2], [2], [2]],
        ),
        loss_bbox=dict(type="mmdet_diou.SmoothL1Loss", loss_weight=25.0),
    ),
    test_cfg=dict(max_per_img=300),
)
box_loss_weights = dict(mse=25.0, smoothl1=25.0, boxes=25.0)
