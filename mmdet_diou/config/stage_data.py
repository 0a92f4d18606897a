"""The images and labels of a stage's data set, ours or any other, without running its pipeline."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import numpy as np
from xxhash import xxh3_64_hexdigest as _digest

from mmdet_diou.annotations import Annotations
from mmdet_diou.annotations.content import digests
from mmdet_diou.annotations.memory import once, remembered
from mmdet_diou.config import stock_data
from mmdet_diou.config.loaders import is_ours, joined_parts
from mmdet_diou.datasets.source import Source

if TYPE_CHECKING:
    from mmengine.config import Config


class Sample(NamedTuple):
    path: str  # the data set's `img_path`
    image: str | None  # the digest of its file, if that can be read
    labels: str  # a digest of its objects, with their classes by name


def stage_samples(cfg: "Config", stage: str) -> list[Sample]:
    """Each image of ``stage``, which is ``train``, ``val`` or ``test``, in order."""
    loader, samples = cfg.get(f"{stage}_dataloader"), []
    for keys in joined_parts(loader["dataset"]) if loader else ():
        question = "samples", ascii({**keys, "pipeline": None})
        samples += once(question, partial(_samples, keys, cfg.get("default_scope")))
    return samples


def _samples(keys: Any, scope: str | None) -> list[Sample]:
    is_a_whole_split = is_ours(keys) and keys.get("indices") is None
    rows = (
        _paths_and_labels(Source.from_config(keys).load())
        if is_a_whole_split
        else _as_built(keys, scope)
    )
    paths, labels = [row[0] for row in rows], [row[1] for row in rows]
    return list(map(Sample, paths, digests(paths), labels))


def _paths_and_labels(truth: Annotations) -> list[Sequence[str]]:
    names = np.array([int(_digest(ascii(name).encode())[:12], 16) for name in truth.classes])
    table = np.column_stack([truth.boxes, names[truth.labels], truth.ignored, truth.areas])
    ends = np.searchsorted(truth.image_indices, np.arange(len(truth.image_paths) + 1)).tolist()
    return [
        (str(path), _digest(table[ends[index] : ends[index + 1]].tobytes()))
        for index, path in enumerate(truth.image_paths)
    ]


def _as_built(keys: Any, scope: str | None) -> list[Sequence[str]]:
    """Only the data set itself knows how it reads, filters and selects its images."""

    def build() -> list[Sequence[str]]:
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
        return build()
    file = Path(keys.get("data_root") or "", keys.get("ann_file") or "")
    return remembered(f"samples of {plain!a}", [file], build)
