"""Some of MMDetection's own detectors, shrunk to train in a second with no download."""

_RESNET = "backbone=dict(depth=18, stem_channels=8, base_channels=8, init_cfg=None)"
_PYRAMID = f"{_RESNET}, neck=dict(in_channels=[8, 16, 32, 64], out_channels=32)"
_HEAD = "in_channels=32, feat_channels=32, stacked_convs=1"
_LAYERS = "dict(num_layers=1, layer_cfg=dict(ffn_cfg=dict(feedforward_channels=32)))"
_DETR = f"{_RESNET}, neck=dict(in_channels=[16, 32, 64]), encoder={_LAYERS}, decoder={_LAYERS}"
# With its usual momentum, batch norm would pass on next to no signal after two steps.
_NORM = "norm_cfg=dict(momentum=1.0)"
_CSP = (
    f"backbone=dict(widen_factor=0.0625, {_NORM}), data_preprocessor=dict(batch_augments=None), "
    f"neck=dict(in_channels=[16, 32, 64], out_channels=16, {_NORM})"
)
_EVERY_SCORE = "test_cfg=dict(score_thr=0.0, nms_pre=50)"
_PROPOSALS = "dict(max_per_img=20)"

# A name, and its config with the changes to the model.
STOCK = {
    "retinanet": (
        "retinanet/retinanet_r50_fpn_1x_coco.py",
        f"{_PYRAMID}, {_EVERY_SCORE}, bbox_head=dict({_HEAD}, reg_decoded_bbox=True, "
        "loss_bbox=dict(type='mmdet_diou.CIoULoss'))",
    ),
    "tood": (
        "tood/tood_r50_fpn_1x_coco.py",
        f"{_PYRAMID}, {_EVERY_SCORE}, train_cfg=dict(initial_epoch=0, assigner=dict(topk=4)), "
        f"bbox_head=dict({_HEAD}, num_dcn=1, loss_bbox=dict(type='mmdet_diou.DIoULoss'))",
    ),
    "rtmdet": (
        "rtmdet/rtmdet_l_8xb32-300e_coco.py",
        f"{_CSP}, {_EVERY_SCORE}, bbox_head=dict(in_channels=16, feat_channels=16, {_NORM}, "
        "loss_bbox=dict(type='mmdet_diou.CIoULoss'))",
    ),
    "deformable_detr": (
        "deformable_detr/deformable-detr_r50_16xb2-50e_coco.py",
        f"{_DETR}, num_queries=40, test_cfg=dict(max_per_img=20), "
        "bbox_head=dict(loss_iou=dict(type='mmdet_diou.CIoULoss'))",
    ),
    "dino": (
        "dino/dino-4scale_r50_8xb2-12e_coco.py",
        f"{_DETR}, num_queries=40, test_cfg=dict(max_per_img=20), "
        "dn_cfg=dict(group_cfg=dict(num_dn_queries=10))",
    ),
    "cascade_rcnn": (
        "cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco.py",
        f"{_RESNET}, neck=dict(in_channels=[8, 16, 32, 64]), "
        f"train_cfg=dict(rpn_proposal={_PROPOSALS}), test_cfg=dict(rpn={_PROPOSALS}, "
        "rcnn=dict(score_thr=0.0, nms=dict(type='soft_nms')))",
    ),
}


def stock_config(name, folder):
    base, model = STOCK[name]
    path = folder / f"tiny_{name}.py"
    path.write_text(
        f"""_base_ = "mmdet::{base}"
custom_imports = dict(imports=["mmdet_diou"])
model = dict({model})
steps = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations", with_bbox=True),
    dict(type="Resize", scale=(160, 128), keep_ratio=False),
    dict(type="PackDetInputs"),
]
train_dataloader = dict(
    batch_size=4, num_workers=0, persistent_workers=False, dataset=dict(pipeline=steps)
)
val_dataloader = test_dataloader = train_dataloader
train_cfg = dict(max_epochs=1)
param_scheduler = None
optim_wrapper = dict(optimizer=dict(lr=1e-4))
"""
    )
    return path
