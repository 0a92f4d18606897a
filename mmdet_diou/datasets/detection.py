"""The registered data sets: :mod:`mmdet_diou.annotations` as mmdet's pipelines take them."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from mmdet.datasets import BaseDetDataset

from mmdet_diou.annotations.checks import trainable_boxes
from mmdet_diou.annotations.images import image_files
from mmdet_diou.datasets.loading import with_cached_loading
from mmdet_diou.datasets.source import Source, named_classes
from mmdet_diou.errors import UserError
from mmdet_diou.registry import DATASETS


class DetectionDataset(BaseDetDataset):
    """One split of the folder ``data_root``, or what ``ann_file`` lists.

    Args:
        split: By default the training split, or with ``test_mode`` the reported one.
        classes: The classes to learn, in label order. By default all of the data's.
        kwargs: Those of MMDetection's data sets.
    """

    def __init__(
        self,
        split: str | None = None,
        classes: str | Sequence[str] | None = None,
        metainfo: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        self._keys = {"split": split, "classes": classes, "metainfo": metainfo, **kwargs}
        metainfo = {**(metainfo or {}), "classes": named_classes(self._keys)}
        super().__init__(metainfo=metainfo, **kwargs)
        if any(getattr(step, "with_mask", False) for step in self.pipeline.transforms):
            raise UserError(
                "This config trains on masks, and mmdet_diou's data sets hold boxes alone. Leave "
                "out --data, and name the data in mmdet's own CocoDataset."
            )
        self.pipeline.transforms = with_cached_loading(self.pipeline.transforms)

    def load_data_list(self) -> list[dict[str, Any]]:
        source = Source.from_config(self._keys)
        truth = source.load()
        self._metainfo.update(
            classes=truth.classes, category_ids=truth.category_ids, source=asdict(source)
        )
        images = image_files(truth)
        boxes, usable = trainable_boxes(truth, images)
        if self.test_mode:
            boxes, usable = truth.boxes, np.ones_like(usable)
        data_list: list[dict[str, Any]] = [
            {
                "img_id": image_id,
                "img_path": str(image.path),
                "image_file": image,
                "width": image.width,
                "height": image.height,
                "instances": [],
            }
            for image_id, image in zip(truth.image_ids, images, strict=True)
        ]
        columns = (truth.image_indices, boxes, truth.labels, truth.ignored)
        for index, box, label, ignored in zip(*(c[usable].tolist() for c in columns), strict=True):
            instance = {"bbox": box, "bbox_label": label, "ignore_flag": int(ignored)}
            data_list[index]["instances"].append(instance)
        return data_list

    def filter_data(self) -> list[dict[str, Any]]:
        if self.test_mode or not self.filter_cfg:
            return self.data_list
        return [
            info
            for info in self.data_list
            if min(info["width"], info["height"]) >= self.filter_cfg.get("min_size", 0)
            and (info["instances"] or not self.filter_cfg.get("filter_empty_gt"))
        ]


@DATASETS.register_module()
class VOCDataset(DetectionDataset):
    """Data in PASCAL VOC's format."""


@DATASETS.register_module()
class CocoDataset(DetectionDataset):
    """Data in COCO's format."""
