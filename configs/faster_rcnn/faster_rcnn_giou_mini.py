_base_ = "./faster_rcnn_smoothl1_mini.py"
model = dict(
    roi_head=dict(bbox_head=dict(loss_bbox=dict(type="mmdet_diou.GIoULoss", loss_weight=25.0)))
)
