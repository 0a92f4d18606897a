_base_ = "./yolov3_mse_small.py"
model = dict(bbox_head=dict(loss_bbox=dict(type="mmdet_diou.IoULoss", loss_weight=5.0)))
