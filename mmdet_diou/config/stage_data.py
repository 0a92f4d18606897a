"""The images and labels of a stage's data set, ours or any other, without running its pipeline."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import numpy as np

from mmdet_diou.annotations import Annotations
from mmdet_diou.annotations.memory import remembered
from mmdet_diou.config import stock_data
from mmdet_diou.config.loaders import is_ours, joined_parts
from mmdet_diou.datasets.source import Source

if TYPE_CHECKING:
    from mmengine.config import Config


class Sample(NamedTuple):
    path: str  # the data set's `img_path`
    labels: str  # a digest of its objects, with their classes by name


def stage_samples(cfg: "Config", stage: str) -> list[Sample]:
    """Each image of ``stage``, which is ``train``, ``val`` or ``test``, in order."""
    loader, samples = cfg.get(f"{stage}_dataloader"), []
    for keys in joined_parts(loader["dataset"]) if loader else ():
        if is_ours(keys) and keys.get("indices") is None:
            samples += _samples_of(Source.from_config(keys).load())
        else:
            samples += _built_samples(keys, cfg.get("default_scope"))
    return samples


def _digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=8).hexdigest()


def _samples_of(truth: Annotations) -> list[Sample]:
    names = np.array([int(_digest(ascii(name).encode())[:12], 16) for name in truth.classes])
    table = np.column_stack([truth.boxes, names[truth.labels], truth.ignored, truth.areas])
    ends = np.searchsorted(truth.image_indices, np.arange(len(truth.image_paths) + 1)).tolist()
    return [
        Sample(str(path), _digest(table[ends[index] : ends[index + 1]].tobytes()))
        for index, path in enumerate(truth.image_paths)
    ]


def _built_samples(keys: Any, scope: str | None) -> list[Sample]:
    """Only the data set itself knows how it reads, filters and selects its images."""

    def build() -> list[list[str]]:
        from mmengine.registry import DATASETS, DefaultScope

        from mmdet_diou.config.build_errors import explained_build_errors

        with DefaultScope.overwrite_default_scope(scope), explained_build_errors():
            dataset = DATASETS.build(plain)
        encode = msgspec.json.Encoder(enc_hook=ascii).encode
        infos = map(dataset.get_data_info, range(len(dataset)))
        return [
            [str(info.get("img_path")), _digest(encode(info.get("instances")))] for info in infos
        ]

    plain = {**keys, "pipeline": []}
    if not stock_data.reads_coco(keys):  # such a data set depends on its one file alone
        return [Sample(*row) for row in build()]
    file = Path(keys.get("data_root") or "", keys.get("ann_file") or "")
    return [Sample(*row) for row in remembered(f"samples of {plain!a}", [file], build)]
