"""VOC, COCO, YOLO and detection files, read into one in-memory form. Needs no torch."""

from mmdet_diou.annotations.dataset import Dataset, open_dataset
from mmdet_diou.annotations.forms import Annotations, Detections
from mmdet_diou.annotations.results import read_detections, write_coco_results, write_voc_results

__all__ = [
    "Annotations",
    "Dataset",
    "Detections",
    "open_dataset",
    "read_detections",
    "write_coco_results",
    "write_voc_results",
]
