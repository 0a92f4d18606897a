from mmdet_diou.config.load import load_config

RETINANET = "mmdet::retinanet/retinanet_r50_fpn_1x_coco.py"
FASTER_RCNN = "mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py"
CASCADE = "mmdet::cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco.py"
YOLOX = "mmdet::yolox/yolox_tiny_8xb8-300e_coco.py"
RTMDET = "mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py"
DETR = "mmdet::detr/detr_r18_8xb2-500e_coco.py"
CIOU = dict(type="mmdet_diou.CIoULoss", loss_weight=3.0)


def users_file(base, text, folder):
    path = folder / "mine.py"
    base = base if "::" in base else f"mmdet_diou::{base}"
    path.write_text(f"_base_ = {base!r}\n{text}\n", "utf-8")
    return path


def load_users(base, text, folder, options=None):
    return load_config(users_file(base, text, folder), options)
