"""Which annotations the keys of a data set's config stand for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmdet_diou.annotations import Annotations, Dataset, open_dataset
from mmdet_diou.errors import UserError


def named_classes(keys: Mapping[str, Any]) -> tuple[str, ...] | None:
    """The classes given as ``classes`` or, as MMDetection has it, in ``metainfo``."""
    classes: str | Sequence[str] | None
    classes = keys.get("classes") or (keys.get("metainfo") or {}).get("classes")
    if not classes:
        return None
    return (classes,) if isinstance(classes, str) else tuple(classes)


@dataclass(frozen=True)
class Source:
    """One split of a data set. It holds plain values, because checkpoints record it."""

    path: str
    images: str | None = None
    split: str | None = None
    classes: tuple[str, ...] | None = None
    test_mode: bool = True

    @classmethod
    def from_config(cls, keys: Mapping[str, Any]) -> "Source":
        root, ann_file = keys.get("data_root") or "", keys.get("ann_file") or ""
        if not root and not ann_file:
            raise UserError(
                "This config names no data. Add --data DIR, with DIR a VOC or COCO folder."
            )
        images = (keys.get("data_prefix") or {}).get("img")
        return cls(
            path=str(Path(root, ann_file)),
            images=None if images is None else str(Path(root, images)),
            split=keys.get("split"),
            classes=named_classes(keys),
            test_mode=keys.get("test_mode", False),
        )

    def open(self) -> Dataset:
        return open_dataset(Path(self.path), None if self.images is None else Path(self.images))

    def split_of(self, dataset: Dataset) -> str:
        if self.split is not None:
            return self.split
        if Path(self.path).is_file():
            return dataset.splits[0]
        return dataset.report_split if self.test_mode else dataset.train_split

    def load(self) -> Annotations:
        dataset = self.open()
        return dataset.load(self.split_of(dataset), self.classes)
