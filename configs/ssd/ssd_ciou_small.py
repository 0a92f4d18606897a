_base_ = "./ssd_smoothl1_small.py"
model = dict(bbox_head=dict(loss_bbox=dict(type="mmdet_diou.CIoULoss", loss_weight=5.0)))
