"""Heads in which ``loss_bbox.type`` alone chooses the box loss."""

from mmdet_diou.models.heads.roi import Shared2FCBBoxHead
from mmdet_diou.models.heads.roi_extractor import SingleRoIExtractor
from mmdet_diou.models.heads.rpn import RPNHead
from mmdet_diou.models.heads.ssd import SSDHead
from mmdet_diou.models.heads.yolov3 import YOLOV3Head

__all__ = ["RPNHead", "SSDHead", "Shared2FCBBoxHead", "SingleRoIExtractor", "YOLOV3Head"]
