_base_ = "../_base_/ssd_resnet50.py"

train_dataloader = dict(dataset=dict(type="mmdet_diou.CocoDataset", data_root="data/coco"))
val_dataloader = dict(dataset=dict(type="mmdet_diou.CocoDataset", data_root="data/coco"))
test_dataloader = val_dataloader
val_evaluator = dict(type="mmdet_diou.CocoMetric")
test_evaluator = val_evaluator

# Neither paper trains this, so the priors and the schedule are those of MMDetection's SSD300.
model = dict(
    bbox_head=dict(
        anchor_generator=dict(
            min_sizes=[21, 45, 99, 153, 207, 261], max_sizes=[45, 99, 153, 207, 261, 315]
        )
    )
)
total_batch_size = 64
auto_scale_lr = dict(enable=False, base_batch_size=64)
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="SGD", lr=2e-3, momentum=0.9, weight_decay=5e-4),
)
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=120, val_interval=10)
param_scheduler = dict(
    type="mmdet_diou.FractionLR", by_epoch=False, warmup=0.002, milestones=(2 / 3, 11 / 12)
)
