"""The formats of annotations: a folder and a record for each."""

from mmdet_diou.annotations.formats.coco import COCO
from mmdet_diou.annotations.formats.record import Format
from mmdet_diou.annotations.formats.voc import VOC
from mmdet_diou.annotations.formats.yolo import YOLO

# Where a folder holds the same labels in several formats, the first of these is read.
FORMATS: dict[str, Format] = {record.name: record for record in (VOC, COCO, YOLO)}
