_base_ = "./yolov3_ciou_coco.py"
model = dict(test_cfg=dict(nms=dict(type="mmdet_diou.DIoUNMS", beta=0.6)))
