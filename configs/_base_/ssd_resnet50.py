_base_ = "./ssd.py"

model = dict(
    backbone=dict(
        type="ResNet",
        depth=50,
        out_indices=(1, 2, 3),
        norm_eval=False,
        init_cfg=dict(type="Pretrained", checkpoint="torchvision://resnet50"),
    ),
    # Three more levels on top of the backbone's, and then one pyramid over all six.
    neck=[
        dict(
            type="SSDNeck",
            in_channels=(512, 1024, 2048),
            out_channels=(512, 1024, 2048, 512, 256, 256),
            level_strides=(2, 2, 1),
            level_paddings=(1, 1, 0),
            l2_norm_scale=None,
        ),
        dict(
            type="FPN",
            in_channels=[512, 1024, 2048, 512, 256, 256],
            out_channels=256,
            num_outs=6,
            # The last map is 1 × 1, where plain batch norm fails on a batch of one image.
            norm_cfg=dict(type="mmdet_diou.BN"),
            act_cfg=dict(type="ReLU"),
        ),
    ],
    bbox_head=dict(
        in_channels=(256, 256, 256, 256, 256, 256),
        anchor_generator=dict(
            strides=[8, 16, 32, 64, 100, 300],
            min_sizes=[30, 60, 111, 162, 213, 264],
            max_sizes=[60, 111, 162, 213, 264, 315],
            ratios=[[2], [2, 3], [2, 3], [2, 3], [2], [2]],
        ),
    ),
)

train_dataloader = dict(
    batch_size=32,
    num_workers=4,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="LoadAnnotations", with_bbox=True),
            dict(type="PhotoMetricDistortion"),
            dict(type="Expand", mean=[123.675, 116.28, 103.53], to_rgb=True, ratio_range=(1, 4)),
            dict(type="MinIoURandomCrop"),
            dict(type="Resize", scale=(300, 300), keep_ratio=False),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PackDetInputs"),
        ],
    ),
)
val_dataloader = dict(
    batch_size=8,
    num_workers=2,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        test_mode=True,
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="Resize", scale=(300, 300), keep_ratio=False),
            dict(type="LoadAnnotations", with_bbox=True),
            dict(type="PackDetInputs"),
        ],
    ),
)
test_dataloader = val_dataloader
