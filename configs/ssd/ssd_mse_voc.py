_base_ = "./ssd_smoothl1_voc.py"
model = dict(bbox_head=dict(loss_bbox=dict(type="mmdet_diou.MSELoss", loss_weight=1.0)))
