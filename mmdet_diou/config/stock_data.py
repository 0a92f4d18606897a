"""MMDetection's own data sets in a run of ours, which a detector that learns masks needs."""

from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config, ConfigDict
from mmengine.registry import DATASETS, DefaultScope

from mmdet_diou.annotations import Annotations, Dataset
from mmdet_diou.annotations.forms import box_areas
from mmdet_diou.annotations.reading import clean_name
from mmdet_diou.config import loaders
from mmdet_diou.config.nested import parts
from mmdet_diou.datasets.source import Source, in_stock_order, named_classes
from mmdet_diou.errors import UserError, suggest

_STOCK_COCO = ("CocoDataset", "mmdet.CocoDataset")
BY_NAME = "mmdet_diou.CocoMaskDataset"


def reads_coco(keys: ConfigDict) -> bool:
    return keys.get("type") in (*_STOCK_COCO, BY_NAME)


def needs_masks(cfg: Config) -> bool:
    return any(part.get("with_mask") for part in parts([cfg.get("train_dataloader")]))


def mask_dataset(dataset: Dataset, split: str) -> dict[str, Any]:
    """The keys under which MMDetection's reader, which keeps masks, finds ``split``."""
    truth = dataset.load(split)
    pairs = zip(truth.image_paths, truth.image_names, strict=True)
    folders = {p.as_posix().removesuffix(n) if p and p.match(n) else None for p, n in pairs}
    if truth.format != "coco" or len({*truth.sources}) != 1 or len(folders) != 1 or None in folders:
        raise UserError(
            f"This config trains on masks, so the split {split!r} of {dataset.path} has to be one "
            "COCO file whose file names lead from one folder to its images. For boxes alone, use "
            "a config without a mask head."
        )
    whole = Source(truth.sources[0]).open()
    if len(whole.read(whole.splits[0]).image_ids) != len(truth.image_ids):
        raise UserError(
            f"This config trains on masks, so {truth.sources[0]} cannot be divided: the split "
            f"{split!r} is a part of it. Give training and validation a file each, with no image "
            "in both."
        )
    return {"type": BY_NAME, "ann_file": truth.sources[0], "data_prefix": {"img": folders.pop()}}


def align_classes(cfg: Config, classes: tuple[str, ...] | None) -> None:
    """Make a label mean one class in all of MMDetection's ``CocoDataset``s, and be named rightly.

    That class numbers its labels in the order of its file, whatever order the config gives.

    Args:
        classes: In label order. By default in the order of the first file, as MMDetection has it.
    """
    for stage, staged in loaders.stage_parts(cfg).items():
        for keys in filter(reads_coco, staged):
            file = Path(Source.from_config(keys).path)
            if not file.is_file():  # `test` needs no training data
                continue
            named = classes or named_classes(keys) or _stock_classes()
            in_file = in_stock_order(file, named)
            if not in_file:
                known = in_stock_order(file, None)
                raise UserError(
                    f"{file} has none of the config's classes, such as {named[0]!r}. "
                    f"{suggest(named[0], known)} Name them in metainfo, or use --data DIR."
                )
            if classes is None:
                ordered = () if keys.type == BY_NAME else in_file
                classes = tuple(dict.fromkeys((*ordered, *named)))
            if classes[: len(in_file)] != in_file and keys.type != BY_NAME:
                keys.type = BY_NAME
                if stage != "train":  # MMDetection's metric goes by the file's order too
                    loaders.keep_own_metric(cfg, stage)
            if classes != (named_classes(keys) or _stock_classes()):
                keys.metainfo = {**(keys.get("metainfo") or {}), "classes": classes}


def _stock_classes() -> tuple[str, ...]:
    from mmdet.datasets import CocoDataset

    return tuple(CocoDataset.METAINFO["classes"])


def stock_truth(cfg: Config, keys: ConfigDict) -> Annotations:
    """The boxes of one of MMDetection's data sets, under its own image ids and labels."""
    if reads_coco(keys):
        # The file itself, since MMDetection's reader drops areas and the smallest boxes.
        classes = named_classes(keys) or _stock_classes()
        return Source.from_config({**keys, "classes": classes, "split": None}).load()
    with DefaultScope.overwrite_default_scope(cfg.get("default_scope")):
        dataset = DATASETS.build({**keys, "pipeline": [], "indices": None})
    images = [dataset.get_data_info(index) for index in range(len(dataset))]
    objects = [(n, each) for n, image in enumerate(images) for each in image.get("instances", ())]
    boxes = np.array([each["bbox"] for _, each in objects], np.float64).reshape(-1, 4)
    classes = tuple(map(clean_name, dataset.metainfo["classes"]))
    return Annotations(
        format="voc" if "VOC" in keys.type else "coco",
        classes=classes,
        category_ids=tuple(range(1, len(classes) + 1)),
        image_ids=tuple(image["img_id"] for image in images),
        image_paths=tuple(Path(image["img_path"]) for image in images),
        image_sizes=np.array([(i["width"], i["height"]) for i in images], np.int64).reshape(-1, 2),
        boxes=boxes,
        image_indices=np.array([index for index, _ in objects], np.int64),
        labels=np.array([each["bbox_label"] for _, each in objects], np.int64),
        ignored=np.array([each["ignore_flag"] for _, each in objects], np.bool_),
        areas=box_areas(boxes),
        split=Path(keys.get("ann_file") or "test").stem,
        image_names=tuple(Path(image["img_path"]).name for image in images),
        sources=(Source.from_config(keys).path,) * len(images),
    )
