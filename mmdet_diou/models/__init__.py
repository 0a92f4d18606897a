"""The registered losses, overlaps, NMS and heads. Importing this package registers them."""

from mmdet_diou.models import batch_norm, heads, losses, nms, overlaps  # noqa: F401
