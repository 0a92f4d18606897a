"""Point a config at a data folder: its format, its splits, its classes and their number."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmengine.config import Config, ConfigDict

from mmdet_diou.annotations import Annotations, Dataset, open_dataset
from mmdet_diou.annotations.checks import check_for_training
from mmdet_diou.annotations.images import image_files
from mmdet_diou.config import fitting
from mmdet_diou.config.nested import parts
from mmdet_diou.datasets.source import Source, named_classes
from mmdet_diou.errors import UserError

STAGES = ("train", "val", "test")
_PREFIXES = {"voc": "mmdet_diou.VOC", "coco": "mmdet_diou.Coco"}
_DATASETS = [f"{prefix}Dataset" for prefix in _PREFIXES.values()]
METRICS = [f"{prefix}Metric" for prefix in _PREFIXES.values()]
# What of a data set's config is about training on it, rather than about where it lies.
_PORTABLE_KEYS = ("pipeline", "filter_cfg", "indices")


def _innermost(loader: ConfigDict) -> ConfigDict:
    """The holder of the data set inside wrappers such as ``RepeatDataset``."""
    while "dataset" in loader.dataset:
        loader = loader.dataset
    return loader


def dataset_configs(cfg: Config, stages: tuple[str, ...] = STAGES) -> dict[str, ConfigDict]:
    loaders = {stage: cfg.get(f"{stage}_dataloader") for stage in stages}
    return {stage: _innermost(loader).dataset for stage, loader in loaders.items() if loader}


def own_sources(cfg: Config, stages: tuple[str, ...] = STAGES) -> dict[str, Source]:
    """The stages that read their data through this package."""
    return {
        stage: Source.from_config(keys)
        for stage, keys in dataset_configs(cfg, stages).items()
        if keys.get("type") in _DATASETS
    }


def listed_metrics(metrics: Any) -> list[ConfigDict]:
    metrics = metrics.get("metrics", metrics) if isinstance(metrics, dict) else metrics
    return [metrics] if isinstance(metrics, dict) else list(metrics)


def _evaluators(cfg: Config) -> Iterator[tuple[str, str, list[ConfigDict]]]:
    for stage in STAGES[1:]:
        if cfg.get(key := f"{stage}_evaluator"):
            yield stage, key, listed_metrics(cfg[key])


def point_at(cfg: Config, folder: Path) -> None:
    """Replace every data set and metric by ours for ``folder``, keeping the pipelines."""
    prefix = _PREFIXES[open_dataset(folder).format]
    for stage in dataset_configs(cfg):
        holder = _innermost(cfg[f"{stage}_dataloader"])
        old = holder.dataset.get("datasets", [holder.dataset])[0]
        holder.dataset = {
            "type": f"{prefix}Dataset",
            "data_root": str(folder.expanduser().resolve()),
            "classes": named_classes(old),
            "test_mode": stage != "train",
            **{key: old[key] for key in _PORTABLE_KEYS if key in old},
        }
    for _, key, metrics in _evaluators(cfg):
        own = next((m for m in metrics if m.get("type") in METRICS), ConfigDict())
        own.pop("ann_file", None)
        if own.get("type") != f"{prefix}Metric":  # another format's conventions do not carry over
            own.pop("protocol", None)
            own.pop("plus_one", None)
        cfg[key] = {**own, "type": f"{prefix}Metric"}


def add_own_metric(cfg: Config) -> None:
    """Beside a stock config's metrics, add the one that ``metrics.json`` is written from."""
    datasets = dataset_configs(cfg)
    for stage, key, metrics in _evaluators(cfg):
        if any(metric.get("type") in METRICS for metric in metrics):
            continue
        stock = metrics[0]
        own = {"type": METRICS["VOC" not in str(stock.get("type"))], "prefix": "mmdet_diou"}
        if datasets[stage].get("type") == "CocoDataset":
            own["ann_file"] = Source.from_config(datasets[stage]).path
        cfg[key] = [*metrics, own]


def _choose_splits(cfg: Config, dataset: Dataset, tuning: bool) -> None:
    """Keep the reported split out of anything that is chosen by a score."""
    picks_best = (cfg.get("default_hooks", {}).get("checkpoint") or {}).get("save_best")
    if not (tuning or picks_best):
        return
    train, validation = dataset.tuning_splits
    splits = {"train": train, "val": validation, "test": validation if tuning else None}
    for stage, keys in dataset_configs(cfg).items():
        if tuning or not (keys.get("split") or keys.get("ann_file")):
            keys.split = splits[stage]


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
    sources = own_sources(cfg, stages)
    if not sources:
        if tuning:
            raise UserError("A sweep needs validation data: name the data set with --data DIR.")
        return []
    places = {(source.path, source.images): source for source in sources.values()}
    opened = {place: source.open() for place, source in places.items()}
    datasets = {stage: opened[source.path, source.images] for stage, source in sources.items()}
    first = next(iter(sources))
    if trained is None:
        _choose_splits(cfg, datasets[first], tuning)
    named = (
        named_classes((trained or {}).get("dataset_meta") or {})
        or named_classes({"classes": cfg.get("classes")})
        or sources[first].classes
    )
    classes = named or datasets[first].classes

    notes: list[str] = []
    configs = dataset_configs(cfg, stages)
    for stage, source in own_sources(cfg, stages).items():
        configs[stage].update(split=source.split_of(datasets[stage]), classes=tuple(classes))
    for dataset in opened.values():
        splits = dict.fromkeys(configs[s].split for s in sources if datasets[s] is dataset)
        notes += check_for_training(dataset, list(splits), named)
    for part in parts(cfg.model):
        if "num_classes" in part:
            part.num_classes = len(classes)

    if cfg.get("fit_to_data"):
        if trained is None:
            truth = datasets[first].load(configs[first].split, classes)
            fitting.apply(cfg, fitting.measure(truth, image_files(truth), **cfg.fit_to_data))
            notes.append(
                "fit_to_data set the anchors, and the input to {}×{}.".format(
                    *cfg.fitted.input_size
                )
            )
        elif trained.get("fitted"):
            fitting.apply(cfg, trained["fitted"])
    return notes


def reported_truth(cfg: Config) -> Annotations:
    sources = own_sources(cfg, ("test",))
    if not sources:
        raise UserError("This needs one of mmdet_diou's data sets: name the data with --data DIR.")
    return sources["test"].load()
