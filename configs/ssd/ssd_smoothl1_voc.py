_base_ = "../_base_/ssd_resnet50.py"

train_dataloader = dict(dataset=dict(type="mmdet_diou.VOCDataset", data_root="data/VOCdevkit"))
val_dataloader = dict(dataset=dict(type="mmdet_diou.VOCDataset", data_root="data/VOCdevkit"))
test_dataloader = val_dataloader
val_evaluator = dict(type="mmdet_diou.VOCMetric", protocol="voc07", plus_one=False)
test_evaluator = val_evaluator

model = dict(bbox_head=dict(num_classes=20))
total_batch_size = 32
auto_scale_lr = dict(enable=False, base_batch_size=32)
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="SGD", lr=1e-3, momentum=0.9, weight_decay=5e-4),
)
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=232, val_interval=10)
param_scheduler = dict(
    type="mmdet_diou.FractionLR", by_epoch=False, warmup=0.004, milestones=(2 / 3, 5 / 6)
)
