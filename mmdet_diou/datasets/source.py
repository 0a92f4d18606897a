"""Which annotations the keys of a data set's config stand for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from mmdet_diou.annotations import Annotations, Dataset, open_dataset
from mmdet_diou.annotations.memory import once, remembered
from mmdet_diou.annotations.reading import read_json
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
    levels: tuple[float, float] | None = None  # black and white, for images of more than 8 bits

    @classmethod
    def from_config(cls, keys: Mapping[str, Any]) -> "Source":
        root, ann_file = keys.get("data_root") or "", keys.get("ann_file") or ""
        if not root and not ann_file:
            raise UserError(
                "This config names no data. Add --data DIR, with DIR a VOC, COCO or YOLO folder."
            )
        images = (keys.get("data_prefix") or {}).get("img")
        return cls(
            path=str(Path(root, ann_file)),
            images=None if images is None else str(Path(root, images)),
            split=keys.get("split"),
            classes=named_classes(keys),
            test_mode=keys.get("test_mode", False),
            levels=keys.get("levels") and tuple(keys["levels"]),
        )

    def open(self) -> Dataset:
        return open_dataset(Path(self.path), None if self.images is None else Path(self.images))

    def lies_with(self, keys: Mapping[str, Any]) -> bool:
        """Whether the data set with the config ``keys`` reads the same folder or file."""
        other = Source.from_config(keys)
        return (
            Path(self.path).resolve() == Path(other.path).resolve() and self.images == other.images
        )

    def split_of(self, dataset: Dataset) -> str:
        if self.split is not None:
            return self.split
        if Path(self.path).is_file() and len(dataset.splits) == 1:
            return dataset.splits[0]
        return dataset.report_split if self.test_mode else dataset.train_split

    def load(self) -> Annotations:
        return once(self, self._load)

    def _load(self) -> Annotations:
        dataset = self.open()
        truth = dataset.load(self.split_of(dataset), self.classes)
        return replace(truth, levels=self.levels) if self.levels else truth


class _Category(msgspec.Struct):
    name: Any = None


class _CocoFile(msgspec.Struct):
    categories: list[_Category]


def in_stock_order(file: Path, classes: Sequence[str] | None) -> tuple[str, ...]:
    """Those of ``classes`` that a COCO file has, as MMDetection's ``CocoDataset`` numbers them."""

    def read() -> list[Any]:
        return [c.name for c in read_json(file, _CocoFile, "a COCO annotation file").categories]

    names = remembered("categories in file order", [file], read)
    return tuple(str(name) for name in names if classes is None or name in classes)
