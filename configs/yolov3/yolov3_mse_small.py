_base_ = ["../_base_/yolov3.py", "../_base_/small.py"]

model = dict(
    backbone=dict(
        type="ResNet",
        depth=18,
        norm_eval=False,
        frozen_stages=1,
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet18.a1_in1k"),
        out_indices=(1, 2, 3),
    ),
    neck=dict(in_channels=[512, 256, 128], out_channels=[128, 64, 48]),
    bbox_head=dict(in_channels=[128, 64, 48], out_channels=[256, 128, 96]),
    train_cfg=dict(ignore_iou_thr=0.7),
    test_cfg=dict(max_per_img=300),
)
amp = "auto"
