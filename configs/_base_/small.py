# As `mini`, but for photographs: a larger input, more augmentation and a lower rate.
_base_ = "./mini.py"

fit_to_data = dict(input_pixels=416 * 320)

train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="LoadAnnotations", with_bbox=True),
            dict(type="Resize", scale=(416, 320), keep_ratio=False),
            dict(type="mmdet_diou.SideJitter", scale=(416, 320), jitter=0.2),
            dict(type="mmdet_diou.HSVJitter", hue=0.02, saturation=1.4, exposure=1.4),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PackDetInputs"),
        ],
    ),
)
_base_.val_dataloader.dataset.pipeline[1].scale = (416, 320)
test_dataloader = _base_.val_dataloader

optim_wrapper = dict(optimizer=dict(lr=1e-3))
train_cfg = dict(max_epochs=30)
param_scheduler = dict(warmup=0.05)
