"""Runs of format version 1 go on with the config and the splits that they stored.

Presets and the drawing of splits have changed since, so the same command now means another run.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmdet_diou.annotations import release1
from mmdet_diou.config.fingerprint import data_fingerprint
from mmdet_diou.config.load import parse_stored
from mmdet_diou.config.loaders import is_ours, stage_parts
from mmdet_diou.config.nested import walk
from mmdet_diou.datasets.source import Source
from mmdet_diou.engine import run_folder
from mmdet_diou.errors import UserError

_PLACE_KEYS = ("data_root", "ann_file", "data_prefix")
# That version did not store which preset was asked for. These tell the presets apart.
_IDENTITY = (
    "model.type",
    "backbone.type",
    "backbone.depth",
    "backbone.base_channels",
    "loss_bbox.type",
    ".nms.type",
)


def is_released(record: Mapping[str, Any] | None) -> bool:
    """Also once such a run has gone on, since its record then keeps that version's digest."""
    return record is not None and "data" in record


def _own_datasets(cfg: Any) -> Iterator[Any]:
    return (keys for each in stage_parts(cfg).values() for keys in each if is_ours(keys))


def _is_released_checkpoint(meta: Mapping[str, Any]) -> bool:
    return "fitted" in meta and meta.keys().isdisjoint({"format_version", "seen_images"})


def with_stored_splits(cfg: Any) -> Any:
    """A copy of a stored config, whose splits hold the images that they held then."""
    cfg = cfg.copy()
    for keys in _own_datasets(cfg):
        if keys.get("split"):
            keys["split"] = release1.stored_split(keys["split"])
    return cfg


def split_options(stored: Any) -> dict[str, str]:
    """The splits of a stored config, as ``--cfg-options``."""
    keys = walk(with_stored_splits(stored).to_dict())
    return {key: split for key, split in keys if "_dataloader." in key and key.endswith(".split")}


def at_new_place(stored: Any, fresh: Any) -> Any:
    """``stored``, with its data where ``fresh`` has it."""
    cfg = with_stored_splits(stored)
    for keys, now in zip(_own_datasets(cfg), _own_datasets(fresh), strict=False):
        for key in _PLACE_KEYS:
            keys.pop(key, None)
        keys.update({key: now[key] for key in _PLACE_KEYS if key in now})
    return cfg


def going_on_with(stored: Any, fresh: Any, folder: Path) -> Any:
    """``stored`` with what the user asks of ``fresh``, and without our changed defaults.

    Whether the run can go on with the outcome is for its fingerprint to say.
    """
    cfg = at_new_place(stored, fresh)
    then, now = dict(walk(cfg.to_dict())), dict(walk(fresh.to_dict()))
    asked = [key for key in now if key in fresh.user_keys]
    asked += [key for key in now if key in then and key.endswith(_IDENTITY)]
    asked += [key for key in now if key.endswith(".classes") and fresh.set_by_user("classes")]
    asked += [
        key for key in now if key in ("val_evaluator", "test_evaluator", "launcher", "device")
    ]
    for key in asked:
        try:
            cfg.merge_from_dict({key: now[key]} if then.get(key) != now[key] else {})
        except (AttributeError, KeyError, TypeError):
            raise UserError(f"The run in {folder} has no {key}. {run_folder.NEW_RUN}") from None
    return with_stored_splits(cfg)


def has_its_data(cfg: Any, record: Mapping[str, Any]) -> bool:
    with suppress(UserError, OSError):
        return data_fingerprint(cfg) == record.get("data")
    return False


def config_of(meta: Mapping[str, Any]) -> Any | None:
    """The config that trained a checkpoint of ours, of any version."""
    if "fitted" not in meta:  # which our hook has always written
        return None
    with suppress(UserError):
        cfg = parse_stored(meta.get("cfg", ""))
        if not cfg.get("train_dataloader"):  # an export's
            return None
        return with_stored_splits(cfg) if _is_released_checkpoint(meta) else cfg
    return None


def with_stored_levels(meta: dict[str, Any]) -> None:
    """That version had one scale for all images of more than 8 bits."""
    if _is_released_checkpoint(meta):
        meta.setdefault("dataset_meta", {}).setdefault("levels", release1.LEVELS)


def trained_config(
    meta: Mapping[str, Any], record: Mapping[str, Any], data: Path | None
) -> tuple[Any | None, bool]:
    """The config of a checkpoint, at ``data`` if that is the run's own, and whether it is."""
    stored = config_of(meta)
    sources = list(map(Source.from_config, _own_datasets(stored))) if stored else []
    if stored is None or not sources or not is_released(record):
        return stored, False
    here = stored.copy()
    for keys in _own_datasets(here) if data else ():
        keys["data_root"] = str(Path(data or "").resolve())
    if has_its_data(here, record):
        return here, data is not None
    source = Source.from_config(next(_own_datasets(here)))
    is_same_place = source.path == sources[0].path and Path(source.path).exists()
    if is_same_place and "seen_images" not in meta and source.open().labelled_split is None:
        raise UserError(
            f"{source.path} has changed since this run drew its splits from it, and the run is too "
            "old to know which images it trained on. Test on a folder of the new images alone."
        )
    return stored, False
