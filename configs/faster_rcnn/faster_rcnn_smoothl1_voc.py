_base_ = "../_base_/faster_rcnn_resnet50.py"

val_evaluator = dict(type="mmdet_diou.VOCMetric")
test_evaluator = val_evaluator

# The input size and the schedule are those of MMDetection's Faster R-CNN on VOC.
model = dict(roi_head=dict(bbox_head=dict(num_classes=20)))

train_dataloader = dict(
    batch_size=2,
    num_workers=2,
    sampler=dict(type="DefaultSampler", shuffle=True),
    batch_sampler=dict(type="AspectRatioBatchSampler"),
    dataset=dict(
        type="mmdet_diou.VOCDataset",
        data_root="data/VOCdevkit",
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="LoadAnnotations", with_bbox=True),
            dict(type="Resize", scale=(1000, 600), keep_ratio=True),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PackDetInputs"),
        ],
    ),
)
val_dataloader = dict(
    batch_size=1,
    num_workers=2,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        type="mmdet_diou.VOCDataset",
        data_root="data/VOCdevkit",
        test_mode=True,
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="Resize", scale=(1000, 600), keep_ratio=True),
            dict(type="LoadAnnotations", with_bbox=True),
            dict(type="PackDetInputs"),
        ],
    ),
)
test_dataloader = val_dataloader

optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="SGD", lr=0.01, momentum=0.9, weight_decay=1e-4),
)
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=12, val_interval=1)
param_scheduler = dict(
    type="mmdet_diou.FractionLR", by_epoch=False, warmup=0.01, milestones=(0.75,)
)
