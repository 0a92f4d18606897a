_base_ = ["../_base_/faster_rcnn.py", "../_base_/small.py"]

model = dict(
    backbone=dict(
        type="ResNet",
        depth=18,
        norm_eval=False,
        frozen_stages=1,
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet18.a1_in1k"),
        out_indices=(1, 2, 3),
    ),
    neck=dict(
        type="FPN",
        in_channels=[128, 256, 512],
        out_channels=96,
        num_outs=3,
        norm_cfg=dict(type="BN"),
    ),
    rpn_head=dict(
        in_channels=96,
        feat_channels=96,
        anchor_generator=dict(
            type="AnchorGenerator", scales=[2, 3], ratios=[0.5, 1.0, 2.0], strides=[8, 16, 32]
        ),
    ),
    roi_head=dict(
        bbox_roi_extractor=dict(
            roi_layer=dict(output_size=5, sampling_ratio=1),
            out_channels=96,
            featmap_strides=[8, 16, 32],
            finest_scale=48,
        ),
        bbox_head=dict(in_channels=96, fc_out_channels=256, roi_feat_size=5),
    ),
    train_cfg=dict(
        rpn_proposal=dict(nms_pre=600, max_per_img=200), rcnn=dict(sampler=dict(num=96))
    ),
    test_cfg=dict(rpn=dict(nms_pre=600, max_per_img=200)),
)
amp = "auto"
