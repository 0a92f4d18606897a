_base_ = "../_base_/yolov3_darknet53.py"

train_dataloader = dict(dataset=dict(type="mmdet_diou.CocoDataset", data_root="data/coco"))
val_dataloader = dict(dataset=dict(type="mmdet_diou.CocoDataset", data_root="data/coco"))
test_dataloader = val_dataloader
val_evaluator = dict(type="mmdet_diou.CocoMetric")
test_evaluator = val_evaluator

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=271, val_interval=10)
param_scheduler = dict(
    type="mmdet_diou.FractionLR", by_epoch=False, warmup=0.002, milestones=(0.8, 0.9)
)
