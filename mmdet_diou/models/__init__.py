"""The registered losses, NMS and heads. Importing this package registers them."""

from mmdet_diou.models import heads, losses, nms  # noqa: F401
