"""A study's config file: which losses, weights, seeds and NMS variants are compared."""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from mmdet_diou.config import catalog
from mmdet_diou.config.load import read_file
from mmdet_diou.errors import UserError, suggest
from mmdet_diou.study.plan import Published

MAX_SEEDS = 1000


class Definition(msgspec.Struct, forbid_unknown_fields=True):
    """The keys of a study's file. docs/studies.md describes each."""

    base: str
    losses: tuple[str, ...] = ("mse", "iou", "giou", "diou", "ciou")
    own_losses: dict[str, dict[str, Any]] = {}
    custom_imports: dict[str, Any] = {}
    weights: dict[str, float] = {}
    seeds: Annotated[int, msgspec.Meta(ge=1, le=MAX_SEEDS)] = 3
    nms: tuple[str, ...] = ("diou",)
    nms_losses: tuple[str, ...] = ("ciou",)
    own_nms: dict[str, dict[str, Any]] = {}
    beta: Annotated[float, msgspec.Meta(gt=0)] = 1.0
    metrics: tuple[Literal["iou", "giou"], ...] = ("iou",)
    test_size: tuple[int, int] | None = None
    protocol: Literal["voc07", "voc12", "coco"] | None = None
    plus_one: bool | None = None
    options: dict[str, Any] = {}
    published: list[Published] = []


def read_definition(name_or_path: str | Path) -> tuple[Path, Definition]:
    """The study's file and its content. A detector's config is a study with default keys."""
    path = catalog.find(str(name_or_path), kind="study").resolve()
    content = read_file(path).to_dict()
    if "model" in content:
        return path, Definition(base=str(path))
    content = {key: value for key, value in content.items() if not key.startswith("_")}
    for key in content:
        if key not in Definition.__struct_fields__:
            raise UserError(
                f"{path}: a study has no key {key!r}. {suggest(key, Definition.__struct_fields__)}"
            )
    try:
        definition = msgspec.convert(content, Definition)
    except msgspec.ValidationError as error:
        raise UserError(f"{path}: {str(error).replace('$.', '')}.") from None
    beside_study = path.parent / definition.base
    if beside_study.is_file():
        definition.base = str(beside_study)
    return path, definition
