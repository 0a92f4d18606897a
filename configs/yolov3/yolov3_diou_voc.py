_base_ = "./yolov3_mse_voc.py"
model = dict(bbox_head=dict(loss_bbox=dict(type="mmdet_diou.DIoULoss", loss_weight=5.0)))
