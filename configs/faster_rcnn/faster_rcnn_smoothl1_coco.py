_base_ = "../_base_/faster_rcnn_resnet50.py"

train_dataloader = dict(dataset=dict(type="mmdet_diou.CocoDataset", data_root="data/coco"))
val_dataloader = dict(dataset=dict(type="mmdet_diou.CocoDataset", data_root="data/coco"))
test_dataloader = val_dataloader
val_evaluator = dict(type="mmdet_diou.CocoMetric")
test_evaluator = val_evaluator

optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="SGD", lr=0.02, momentum=0.9, weight_decay=1e-4),
)
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=12, val_interval=1)
param_scheduler = dict(
    type="mmdet_diou.FractionLR", by_epoch=False, warmup=1 / 180, milestones=(2 / 3, 8 / 9)
)
