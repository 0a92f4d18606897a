"""IoU-family box losses and DIoU-NMS for MMDetection.

Importing this package loads neither torch nor OpenMMLab. It only arranges for the repairs in
:mod:`mmdet_diou.upstream` to be made when, or if, those are imported.
"""

from mmdet_diou import upstream

upstream.attach()
