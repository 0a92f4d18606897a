_base_ = "../_base_/faster_rcnn_resnet50.py"

train_dataloader = dict(dataset=dict(type="mmdet_diou.VOCDataset", data_root="data/VOCdevkit"))
val_dataloader = dict(dataset=dict(type="mmdet_diou.VOCDataset", data_root="data/VOCdevkit"))
test_dataloader = val_dataloader
val_evaluator = dict(type="mmdet_diou.VOCMetric")
test_evaluator = val_evaluator

model = dict(roi_head=dict(bbox_head=dict(num_classes=20)))

# The input size and the schedule are those of MMDetection's Faster R-CNN on VOC.
_base_.train_dataloader.dataset.pipeline[2].scale = (1000, 600)
_base_.val_dataloader.dataset.pipeline[1].scale = (1000, 600)
_base_.test_dataloader.dataset.pipeline[1].scale = (1000, 600)
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="SGD", lr=0.01, momentum=0.9, weight_decay=1e-4),
)
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=12, val_interval=1)
param_scheduler = dict(
    type="mmdet_diou.FractionLR", by_epoch=False, warmup=0.01, milestones=(0.75,)
)
