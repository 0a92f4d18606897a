from mmdet_diou.annotations.results import write_coco_results, write_voc_results

__all__ = ["write_coco_results", "write_voc_results"]
