"""The losses, overlaps, NMS, heads and backbone. Importing this package registers them."""

from mmdet_diou.models import batch_norm, heads, losses, nms, overlaps, timm_backbone  # noqa: F401
