"""Point a config at a data folder: its format, its splits, its classes and their number."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config, ConfigDict

from mmdet_diou.annotations import Annotations, open_dataset
from mmdet_diou.annotations.checks import check_for_run
from mmdet_diou.annotations.formats import FORMATS
from mmdet_diou.annotations.images import image_files
from mmdet_diou.config import fitting, stock_data
from mmdet_diou.config.loaders import (
    DATASET_FOR,
    METRIC_FOR,
    METRICS,
    STAGES,
    dataset_configs,
    evaluators,
    innermost,
    is_ours,
    joined_parts,
    keep_own_metric,
    listed_metrics,
    stage_parts,
)
from mmdet_diou.config.nested import parts, walk
from mmdet_diou.config.splits import choose_splits
from mmdet_diou.datasets.source import Source, named_classes
from mmdet_diou.errors import UserError

# What of a data set's config is about training on it, rather than about where it lies.
_PORTABLE_KEYS = ("pipeline", "filter_cfg", "indices")
# What rightly differs between data sets of ours that are joined.
_OWN_METAINFO = ("source", "category_ids", "levels")


def point_at(cfg: Config, folder: Path) -> None:
    """Replace every data set and metric by ours for ``folder``, keeping the pipelines."""
    dataset = open_dataset(folder)
    protocol, masks = FORMATS[dataset.format].protocol, stock_data.needs_masks(cfg)
    for stage in dataset_configs(cfg):
        holder = innermost(cfg[f"{stage}_dataloader"])
        old = joined_parts(holder.dataset)[0]
        place: dict[str, Any] = {
            "type": DATASET_FOR[protocol],
            "data_root": str(folder.expanduser().resolve()),
            "classes": named_classes(old),
        }
        if masks:
            split = dataset.train_split if stage == "train" else dataset.report_split
            place = stock_data.mask_dataset(dataset, split)
            place["metainfo"] = {"classes": named_classes(old) or dataset.classes}
        kept = {key: old[key] for key in _PORTABLE_KEYS if key in old}
        holder.dataset = {**place, "test_mode": stage != "train", **kept}
    for stage, _, _ in evaluators(cfg):
        own = keep_own_metric(cfg, stage)
        if own.type != METRIC_FOR[protocol]:  # another format's conventions do not carry over
            for key in ("protocol", "plus_one"):
                if not cfg.set_by_user(f"{stage}_evaluator.{key}"):
                    own.pop(key, None)
        own.type = METRIC_FOR[protocol]


def add_own_metric(cfg: Config) -> None:
    """Beside a stock config's metrics, add the one that ``metrics.json`` is written from."""
    datasets = dataset_configs(cfg)
    for stage, key, metrics in evaluators(cfg):
        own = next((metric for metric in metrics if metric.get("type") in METRICS), None)
        if own is None:
            protocol = "voc07" if "VOC" in str(metrics[0].get("type")) else "coco"
            cfg[key] = [*metrics, {"type": METRIC_FOR[protocol], "prefix": "mmdet_diou"}]
            own = cfg[key][-1]
        if stage in datasets and stock_data.reads_coco(datasets[stage]):
            own.setdefault("ann_file", Source.from_config(datasets[stage]).path)


def bind(cfg: Config, tuning: bool = False, trained: dict[str, Any] | None = None) -> list[str]:
    """Check the data that ``cfg`` names, and write its splits and classes into ``cfg``.

    Args:
        tuning: Train and score without the reported split.
        trained: The ``meta`` of a checkpoint that is to be scored. Its classes and anchors are
            used instead of the data's, and the training split is not needed.

    Returns:
        What the user should know about the data.
    """
    stages = STAGES if trained is None else ("test",)
    learnt = (trained or {}).get("dataset_meta") or {}
    notes = choose_splits(cfg, stages, tuning)
    staged = stage_parts(cfg, stages)
    everything = [(stage, keys) for stage, each in staged.items() for keys in each]
    ours = [(stage, keys) for stage, keys in everything if is_ours(keys)]
    by_name = [keys for _, keys in everything if keys.get("type") == stock_data.BY_NAME]
    classes = None
    if ours or (by_name and len(by_name) == len(everything)):
        named = (
            named_classes(learnt)
            or named_classes({"classes": cfg.get("classes")})
            or _named_in_data_sets([keys for _, keys in everything])
        )
        classes = named or _classes_of([keys for _, keys in ours])
        for _, keys in ours:
            keys.classes = classes
        notes += _check_files(cfg, ours, named)
        _share_levels([keys for _, keys in ours], learnt.get("levels"))
        _set_class_count(cfg, len(classes))
        _join_by_name(cfg, staged, classes)
    stock_data.align_classes(cfg, classes)

    if cfg.get("fit_to_data") and trained is None and "train" in dict(ours):
        notes.append(fitting.fit(cfg))
    elif cfg.get("fit_to_data") and trained and trained.get("fitted"):
        fitting.apply(cfg, trained["fitted"])
    if trained is None:
        fitting.fill_measures(cfg)
    return notes


def _named_in_data_sets(datasets: list[ConfigDict]) -> tuple[str, ...] | None:
    """All the classes that the training sets name; the first set's come first."""
    trained = [keys for keys in datasets if not keys.get("test_mode")]
    lists = [named_classes(keys) or () for keys in trained or datasets]
    return tuple(dict.fromkeys(name for each in lists for name in each)) or None


def _classes_of(datasets: list[ConfigDict]) -> tuple[str, ...]:
    """Those of every data set, so that none of their boxes is dropped for want of a label."""
    found = (Source.from_config(keys).open().classes for keys in datasets)
    return tuple(dict.fromkeys(name for each in found for name in each))


def _share_levels(datasets: list[ConfigDict], levels: Sequence[float] | None) -> None:
    """Scale all images of more than 8 bits as the training set's are. One folder does so itself."""
    if not levels and datasets:
        first = Source.from_config(datasets[0])
        if not all(map(first.lies_with, datasets)):
            levels = next((i.levels for i in image_files(first.load()) if i.levels), None)
    for keys in datasets if levels else ():
        keys.levels = keys.get("levels") or tuple(levels or ())


def _check_files(
    cfg: Config, datasets: list[tuple[str, ConfigDict]], classes: tuple[str, ...] | None
) -> list[str]:
    uses: dict[Source, dict[str, list[str]]] = {}
    for stage, keys in datasets:
        metrics = listed_metrics(cfg.get(f"{stage}_evaluator") or [])
        is_export = any(metric.get("format_only") for metric in metrics)
        use = "trained" if stage == "train" else "exported" if is_export else "scored"
        source = Source.from_config(keys)
        uses.setdefault(Source(source.path, source.images), {}).setdefault(use, []).append(
            keys.split
        )
    notes = (check_for_run(place.open(), classes=classes, **use) for place, use in uses.items())
    return list(dict.fromkeys(note for each in notes for note in each))


def _set_class_count(cfg: Config, count: int) -> None:
    """In the heads that tell the classes apart: an RPN has one class, and a backbone its own."""
    for key, part in list(walk(cfg.model)):
        names = set(key.split("."))
        is_head = any(name.endswith("head") for name in names) and not (
            names & {"rpn_head", "semantic_head"}
        )
        if is_head and isinstance(part, dict) and "num_classes" in part:
            part["num_classes"] = count


def _join_by_name(
    cfg: Config, staged: dict[str, list[ConfigDict]], classes: tuple[str, ...]
) -> None:
    """Let a ``ConcatDataset`` take our data sets, and give its others the same labels."""
    for stage, datasets in staged.items():
        if stage != "train" and len(datasets) > 1 and any(map(is_ours, datasets)):
            raise UserError(
                f"{stage}_dataloader joins {len(datasets)} data sets, and a score is that of one "
                "split. Name one here, and score each of the others with `mmdet-diou test --data`."
            )
        for keys in datasets:
            if not is_ours(keys) and not stock_data.reads_coco(keys):
                keys.metainfo = {**(keys.get("metainfo") or {}), "classes": classes}
        for part in parts([cfg[f"{stage}_dataloader"]]):
            if "datasets" in part:
                given = part.get("ignore_keys") or []
                given = [given] if isinstance(given, str) else given
                part.ignore_keys = list(dict.fromkeys([*given, *_OWN_METAINFO, "palette"]))


def reported_truth(cfg: Config) -> Annotations:
    """The images that the test loader gives, under its image ids and the model's labels."""
    keys = dataset_configs(cfg)["test"]
    if len(joined_parts(keys)) > 1:
        raise UserError("test_dataloader joins several data sets, and this needs one. Name one.")
    truth = Source.from_config(keys).load() if is_ours(keys) else stock_data.stock_truth(cfg, keys)
    if (indices := keys.get("indices")) is None:
        return truth
    if isinstance(indices, int):  # mmengine's: so many from the start or, if negative, the end
        indices = slice(indices) if indices >= 0 else slice(indices, None)
    keep = np.zeros(len(truth.image_ids), np.bool_)
    keep[indices if isinstance(indices, slice) else list(indices)] = True
    return truth.select_images(keep)
