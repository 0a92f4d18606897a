_base_ = "../_base_/yolov3_darknet53.py"

train_dataloader = dict(dataset=dict(type="mmdet_diou.VOCDataset", data_root="data/VOCdevkit"))
val_dataloader = dict(dataset=dict(type="mmdet_diou.VOCDataset", data_root="data/VOCdevkit"))
test_dataloader = val_dataloader
val_evaluator = dict(type="mmdet_diou.VOCMetric", protocol="voc12", plus_one=True)
test_evaluator = val_evaluator

model = dict(bbox_head=dict(num_classes=20))
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=193, val_interval=10)
param_scheduler = dict(
    type="mmdet_diou.FractionLR", by_epoch=False, warmup=0.02, milestones=(0.8, 0.9)
)
