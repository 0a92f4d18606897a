_base_ = ["../_base_/yolov3.py", "../_base_/mini.py"]

model = dict(
    backbone=dict(
        type="ResNet",
        depth=18,
        norm_eval=False,
        stem_channels=16,
        base_channels=16,
        out_indices=(1, 2, 3),
    ),
    neck=dict(in_channels=[128, 64, 32], out_channels=[64, 32, 16]),
    bbox_head=dict(in_channels=[64, 32, 16], out_channels=[128, 64, 32]),
    test_cfg=dict(max_per_img=300),
)
