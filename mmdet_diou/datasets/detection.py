"""The registered data sets: :mod:`mmdet_diou.annotations` as mmdet's pipelines take them."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from mmdet.datasets import BaseDetDataset

from mmdet_diou.annotations.checks import trainable_boxes
from mmdet_diou.annotations.images import image_files
from mmdet_diou.datasets.loading import with_cached_loading
from mmdet_diou.datasets.source import Source
from mmdet_diou.errors import UserError
from mmdet_diou.registry import DATASETS


class DetectionDataset(BaseDetDataset):
    """One split of the folder ``data_root``, or what ``ann_file`` lists.

    Args:
        split: By default the training split, or with ``test_mode`` the reported one.
        classes: The classes to learn, in label order. By default all of the data's.
        levels: The black and the white of images with more than 8 bits. By default the data's.
        kwargs: Those of MMDetection's data sets.
    """

    def __init__(
        self,
        split: str | None = None,
        classes: str | Sequence[str] | None = None,
        levels: tuple[float, float] | None = None,
        metainfo: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        keys = {"split": split, "classes": classes, "levels": levels, "metainfo": metainfo}
        self._source = Source.from_config(keys | kwargs)
        metainfo = {**(metainfo or {}), "classes": self._source.classes}
        # The boxes stay in arrays, which loader workers share as they would the serialised list.
        super().__init__(metainfo=metainfo, **kwargs | {"serialize_data": False})

    @property
    def pipeline(self) -> Any:
        return self._pipeline

    @pipeline.setter
    def pipeline(self, pipeline: Any) -> None:
        """Also called in mid-run, by hooks that switch to a milder augmentation."""
        if any(getattr(step, "with_mask", False) for step in pipeline.transforms):
            raise UserError(
                "This pipeline loads masks, and this data set holds boxes alone. Name the data "
                "with --data DIR, or in mmdet's own CocoDataset."
            )
        pipeline.transforms = with_cached_loading(pipeline.transforms)
        self._pipeline = pipeline

    def load_data_list(self) -> list[Any]:
        """The images' numbers. A dict for every box would take seconds at COCO's size."""
        truth = self._source.load()
        self._images = image_files(truth)
        self._metainfo.update(
            classes=truth.classes,
            category_ids=truth.category_ids,
            source=asdict(self._source),
            levels=next((image.levels for image in self._images if image.levels), None),
        )
        if not self.test_mode:
            boxes, usable = trainable_boxes(truth, self._images)
            truth = replace(truth, boxes=boxes).select_objects(usable)
        self._truth = truth
        self._first_rows = truth.image_indices.searchsorted(np.arange(len(self._images) + 1))
        return list(range(len(self._images)))

    def get_data_info(self, idx: int) -> dict[str, Any]:
        self.full_init()
        number, truth = self.data_list[idx], self._truth
        image, rows = self._images[number], slice(*self._first_rows[number : number + 2])
        columns = (column[rows].tolist() for column in (truth.boxes, truth.labels, truth.ignored))
        return {
            "img_id": truth.image_ids[number],
            "img_path": str(image.path),
            "image_file": image,
            "width": image.width,
            "height": image.height,
            "instances": [
                {"bbox": box, "bbox_label": label, "ignore_flag": int(ignored)}
                for box, label, ignored in zip(*columns, strict=True)
            ],
            "sample_idx": idx % len(self.data_list),
        }

    def filter_data(self) -> list[Any]:
        if self.test_mode or not self.filter_cfg:
            return self.data_list
        sides = np.array([min(image.width, image.height) for image in self._images])
        keep = sides >= self.filter_cfg.get("min_size", 0)
        if self.filter_cfg.get("filter_empty_gt"):
            keep &= np.diff(self._first_rows) > 0
        return np.flatnonzero(keep).tolist()


@DATASETS.register_module()
class VOCDataset(DetectionDataset):
    """Data in PASCAL VOC's format."""


@DATASETS.register_module()
class CocoDataset(DetectionDataset):
    """Data in COCO's or YOLO's format."""
