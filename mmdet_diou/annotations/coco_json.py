from mmdet_diou.annotations.names import id_order

__all__ = ["id_order"]
