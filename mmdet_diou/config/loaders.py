"""Find the data sets and metrics of a config, inside whatever wraps or joins them."""

from collections.abc import Iterator
from typing import Any

from mmengine.config import Config, ConfigDict

from mmdet_diou.datasets.source import Source

STAGES = ("train", "val", "test")
# By default protocol. Either data set reads any format. The metrics also differ in their export.
DATASET_FOR = {"voc07": "mmdet_diou.VOCDataset", "coco": "mmdet_diou.CocoDataset"}
METRIC_FOR = {"voc07": "mmdet_diou.VOCMetric", "coco": "mmdet_diou.CocoMetric"}
METRICS = tuple(METRIC_FOR.values())


def innermost(loader: ConfigDict) -> ConfigDict:
    """The holder of the data set inside wrappers such as ``RepeatDataset``."""
    while "dataset" in loader.dataset:
        loader = loader.dataset
    return loader


def dataset_configs(cfg: Config, stages: tuple[str, ...] = STAGES) -> dict[str, ConfigDict]:
    loaders = {stage: cfg.get(f"{stage}_dataloader") for stage in stages}
    return {stage: innermost(loader).dataset for stage, loader in loaders.items() if loader}


def joined_parts(dataset: ConfigDict) -> list[ConfigDict]:
    """The data sets that read files: ``dataset`` itself, or those that it wraps or joins."""
    inner = [dataset["dataset"]] if "dataset" in dataset else dataset.get("datasets")
    return [part for each in inner for part in joined_parts(each)] if inner else [dataset]


def stage_parts(cfg: Config, stages: tuple[str, ...] = STAGES) -> dict[str, list[ConfigDict]]:
    return {stage: joined_parts(keys) for stage, keys in dataset_configs(cfg, stages).items()}


def is_ours(keys: ConfigDict) -> bool:
    return keys.get("type") in DATASET_FOR.values()


def own_sources(cfg: Config, stages: tuple[str, ...] = STAGES) -> dict[str, Source]:
    """The stages that read one split, through this package."""
    return {
        stage: Source.from_config(keys)
        for stage, keys in dataset_configs(cfg, stages).items()
        if is_ours(keys)
    }


def listed_metrics(metrics: Any) -> list[ConfigDict]:
    metrics = metrics.get("metrics", metrics) if isinstance(metrics, dict) else metrics
    return [metrics] if isinstance(metrics, dict) else list(metrics)


def evaluators(cfg: Config) -> Iterator[tuple[str, str, list[ConfigDict]]]:
    """Each stage that is scored, with its evaluator's key and metrics."""
    for stage in STAGES[1:]:
        if cfg.get(key := f"{stage}_evaluator"):
            yield stage, key, listed_metrics(cfg[key])


def keep_own_metric(cfg: Config, stage: str) -> ConfigDict:
    """Drop what ties a stage's evaluator to an annotation file, since its data set has changed."""
    key = f"{stage}_evaluator"
    metrics = listed_metrics(cfg.get(key) or [])
    own = next((m for m in metrics if m.get("type") in METRICS), {"type": METRIC_FOR["coco"]})
    cfg[key] = {name: value for name, value in own.items() if name != "ann_file"}
    return cfg[key]
