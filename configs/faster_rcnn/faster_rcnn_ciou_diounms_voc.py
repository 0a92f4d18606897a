_base_ = "./faster_rcnn_ciou_voc.py"
model = dict(test_cfg=dict(rcnn=dict(nms=dict(type="mmdet_diou.DIoUNMS", beta=1.0))))
