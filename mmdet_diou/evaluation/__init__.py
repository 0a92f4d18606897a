"""Average precision under the VOC and COCO protocols, by IoU or GIoU. Needs no torch."""

from mmdet_diou.evaluation.evaluator import check_options, evaluate
from mmdet_diou.evaluation.saved import evaluate_files
from mmdet_diou.evaluation.scores import Scores

__all__ = ["Scores", "check_options", "evaluate", "evaluate_files"]
