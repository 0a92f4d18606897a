"""The formats of annotations: a folder and a record for each."""

from mmdet_diou.annotations.formats.record import Format

FORMATS = {
    "voc": Format("voc", "voc07", "difficult", 1),
    "coco": Format("coco", "coco", "crowd", None),
    "yolo": Format("yolo", "coco", "ignored", 0),
}
