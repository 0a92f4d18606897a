_base_ = "./ssd_smoothl1_mini.py"
model = dict(bbox_head=dict(loss_bbox=dict(type="mmdet_diou.GIoULoss", loss_weight=25.0)))
