_base_ = "./yolov3.py"

model = dict(
    data_preprocessor=dict(
        mean=[0, 0, 0],
        std=[255, 255, 255],
        pad_size_divisor=32,
        batch_augments=[
            dict(type="mmdet_diou.BatchResize", sizes=(320, 608), interval=10, last_steps=200)
        ],
    ),
    backbone=dict(
        type="Darknet",
        depth=53,
        out_indices=(3, 4, 5),
        norm_eval=False,
        init_cfg=dict(type="Pretrained", checkpoint="open-mmlab://darknet53"),
    ),
    neck=dict(in_channels=[1024, 512, 256], out_channels=[512, 256, 128]),
    bbox_head=dict(in_channels=[512, 256, 128], out_channels=[1024, 512, 256]),
)

train_dataloader = dict(
    batch_size=8,
    num_workers=4,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="LoadAnnotations", with_bbox=True),
            # Letterboxed as at test time, so that objects have the same shapes in both.
            dict(type="Resize", scale=(608, 608), keep_ratio=True),
            dict(type="Pad", pad_to_square=True, pad_val=dict(img=127)),
            dict(type="mmdet_diou.SideJitter", scale=(608, 608), jitter=0.3),
            dict(type="mmdet_diou.HSVJitter", hue=0.1, saturation=1.5, exposure=1.5),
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
            dict(type="Resize", scale=(608, 608), keep_ratio=True),
            dict(type="Pad", pad_to_square=True, pad_val=dict(img=127)),
            dict(type="LoadAnnotations", with_bbox=True),
            dict(type="PackDetInputs"),
        ],
    ),
)
test_dataloader = val_dataloader

total_batch_size = 64
auto_scale_lr = dict(enable=False, base_batch_size=64)
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="SGD", lr=1e-3, momentum=0.9, weight_decay=5e-4),
    paramwise_cfg=dict(bias_decay_mult=0.0, norm_decay_mult=0.0),
    clip_grad=dict(max_norm=35),
)
