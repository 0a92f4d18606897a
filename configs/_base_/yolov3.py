_base_ = "./runtime.py"

model = dict(
    type="YOLOV3",
    data_preprocessor=dict(
        type="DetDataPreprocessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
    ),
    neck=dict(type="YOLOV3Neck", num_scales=3),
    bbox_head=dict(
        type="mmdet_diou.YOLOV3Head",
        num_classes=80,
        anchor_generator=dict(
            type="YOLOAnchorGenerator",
            base_sizes=[
                [(116, 90), (156, 198), (373, 326)],
                [(30, 61), (62, 45), (59, 119)],
                [(10, 13), (16, 30), (33, 23)],
            ],
            strides=[32, 16, 8],
        ),
        bbox_coder=dict(type="YOLOBBoxCoder"),
        featmap_strides=[32, 16, 8],
        loss_bbox=dict(type="mmdet_diou.MSELoss", loss_weight=5.0),
    ),
    test_cfg=dict(
        nms_pre=-1,
        final_score_thr=0.005,
        nms=dict(type="mmdet_diou.NMS", iou_threshold=0.45),
        max_per_img=-1,
    ),
)

# The weight that a study gives to each kind of loss; `boxes` is the IoU family.
box_loss_weights = dict(mse=5.0, smoothl1=5.0, boxes=5.0)
