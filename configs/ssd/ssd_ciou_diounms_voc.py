_base_ = "./ssd_ciou_voc.py"
model = dict(test_cfg=dict(nms=dict(type="mmdet_diou.DIoUNMS", beta=1.0)))
