# `--data DIR` names the data and its format. The input's shape and the anchors are then fitted to
# its training split; with `fit_to_data = None` they stay as written.
fit_to_data = dict(input_pixels=256 * 192)

train_dataloader = dict(
    batch_size=8,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(
        type="mmdet_diou.VOCDataset",
        data_root=None,
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="LoadAnnotations", with_bbox=True),
            dict(type="Resize", scale=(256, 192), keep_ratio=False),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PackDetInputs"),
        ],
    ),
)
val_dataloader = dict(
    batch_size=8,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        type="mmdet_diou.VOCDataset",
        data_root=None,
        test_mode=True,
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="Resize", scale=(256, 192), keep_ratio=False),
            dict(type="LoadAnnotations", with_bbox=True),
            dict(type="PackDetInputs"),
        ],
    ),
)
test_dataloader = val_dataloader
val_evaluator = dict(type="mmdet_diou.VOCMetric")
test_evaluator = val_evaluator

optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=3e-3, weight_decay=0.05, fused=True),
    clip_grad=dict(max_norm=35),
)
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=40, val_interval=5)
param_scheduler = dict(type="mmdet_diou.FractionLR", by_epoch=False, warmup=0.08, cosine_to=0.01)
