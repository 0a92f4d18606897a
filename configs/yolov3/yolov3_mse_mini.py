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
    train_cfg=dict(ignore_iou_thr=0.7),
    test_cfg=dict(max_per_img=300),
)

# One cell learns each object, so objects have to move over the grid.
train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="LoadAnnotations", with_bbox=True),
            dict(type="Resize", scale=(256, 192), keep_ratio=False),
            dict(type="mmdet_diou.SideJitter", scale=(256, 192), jitter=0.1),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PackDetInputs"),
        ]
    )
)
