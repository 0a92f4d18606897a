_base_ = "./runtime.py"

model = dict(
    type="SingleStageDetector",
    data_preprocessor=dict(
        type="DetDataPreprocessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
    ),
    bbox_head=dict(
        type="mmdet_diou.SSDHead",
        num_classes=80,
        anchor_generator=dict(type="SSDAnchorGenerator", scale_major=False),
        bbox_coder=dict(type="DeltaXYWHBBoxCoder", target_stds=[0.1, 0.1, 0.2, 0.2]),
        loss_bbox=dict(type="mmdet_diou.SmoothL1Loss", loss_weight=1.0),
    ),
    train_cfg=dict(
        assigner=dict(
            type="MaxIoUAssigner",
            pos_iou_thr=0.5,
            neg_iou_thr=0.5,
            min_pos_iou=0.0,
            gt_max_assign_all=False,
        ),
        allowed_border=-1,
        pos_weight=-1,
        neg_pos_ratio=3,
    ),
    test_cfg=dict(
        nms_pre_per_class=200,
        score_thr=0.01,
        nms=dict(type="mmdet_diou.NMS", iou_threshold=0.45),
        max_per_img=-1,
    ),
)

# The weight that a study gives to each kind of loss; `boxes` is the IoU family.
box_loss_weights = dict(mse=1.0, smoothl1=1.0, boxes=5.0)
