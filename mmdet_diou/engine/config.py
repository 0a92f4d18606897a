"""From a config's name, ``--data`` and ``--cfg-options`` to the whole config of one run."""

import copy
import hashlib
import importlib
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from mmcv import ops
from mmengine.config import Config, ConfigDict, DictAction
from mmengine.registry import MODELS, DefaultScope

from mmdet_diou.annotations import Annotations
from mmdet_diou.datasets import binding
from mmdet_diou.engine import catalog, typos
from mmdet_diou.errors import UserError
from mmdet_diou.nested import walk

_FINGERPRINT_BYTES = 1 << 15


class RunConfig(Config):
    """A config that prints at once: mmengine's runs a formatter, at every checkpoint."""

    @property
    def pretty_text(self) -> str:
        return catalog.render(self.to_dict())

    def copy(self) -> "RunConfig":
        return copy.deepcopy(self)


def parse_options(pairs: Iterable[str]) -> dict[str, Any]:
    """``KEY=VALUE`` words, as MMDetection's ``--cfg-options`` reads them."""
    options = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not key or not equals:
            raise UserError(f"--cfg-options takes KEY=VALUE, and {pair!r} is not that.")
        try:
            options[key] = DictAction._parse_iterable(text)
        except AssertionError as error:
            raise UserError(f"--cfg-options {pair}: {error}") from error
    return options


def read_file(path: Path) -> RunConfig:
    """A config or a study as written, with its bases merged in."""
    if catalog.is_shipped(path):
        return RunConfig(catalog.read_plain(path))
    try:
        read = Config.fromfile(path, import_custom_modules=False)
    except Exception as error:
        raise UserError(f"{path} cannot be read: {type(error).__name__}: {error}") from error
    return RunConfig(read.to_dict())


def _import_custom_modules(cfg: Config, path: Path) -> None:
    imports = (cfg.get("custom_imports") or {}).get("imports") or []
    for name in [imports] if isinstance(imports, str) else imports:
        if name not in sys.modules:
            catalog.allow_imports_beside(path)
        try:
            importlib.import_module(name)
        except ImportError as error:
            if not cfg.custom_imports.get("allow_failed_imports"):
                raise UserError(f"{path}: custom_imports names {name!r}: {error}") from error


def load_config(source: str | Path, options: Mapping[str, Any] | None = None) -> RunConfig:
    """The config that a path or a shipped name stands for, with ``options`` set in it."""
    path = catalog.find(source)
    cfg = read_file(path)
    if "model" not in cfg:
        if "base" in cfg:
            raise UserError(f"{path} is a study, not a config: use `mmdet-diou ablate {path}`.")
        raise UserError(f"{path} has no `model`. `mmdet-diou config NAME` prints a whole config.")
    for key in options or {}:
        typos.check_option(cfg.to_dict(), key)
    cfg.merge_from_dict(dict(options or {}))
    _import_custom_modules(cfg, path)
    typos.check_keys(cfg.to_dict(), path)
    return cfg


def _has_fast_bfloat16() -> bool:
    return torch.cuda.is_available() or torch.cpu._is_avx512_bf16_supported()


def _add_safeguards(cfg: Config) -> None:
    """Give any config, a stock one too, what the shipped ones have for a run that loses nothing."""
    hooks = cfg.setdefault("default_hooks", {})
    checkpoint = hooks.setdefault("checkpoint", {"type": "CheckpointHook", "interval": 1})
    if checkpoint and checkpoint.get("type", "CheckpointHook") == "CheckpointHook":
        cfg.default_hooks.checkpoint.type = "mmdet_diou.CheckpointHook"
    repeatable = {"type": "mmdet_diou.RepeatableEpochsHook"}
    if repeatable not in (custom := list(cfg.get("custom_hooks") or [])):
        cfg.custom_hooks = [*custom, repeatable]
    for stage in binding.dataset_configs(cfg):
        # Workers that outlive an epoch carry random state that no checkpoint holds.
        cfg[f"{stage}_dataloader"].pop("persistent_workers", None)
    if (cfg.get("randomness") or {}).get("seed") is None:
        cfg.randomness = {**(cfg.get("randomness") or {}), "seed": 0}
    if cfg.get("amp") == "auto":
        cfg.amp = _has_fast_bfloat16()
    binding.add_own_metric(cfg)


def resolve(
    source: str | Path,
    data: Path | None = None,
    options: Mapping[str, Any] | None = None,
    tuning: bool = False,
    trained: dict[str, Any] | None = None,
) -> RunConfig:
    """The whole config of a run, its data checked. See :func:`datasets.binding.bind`.

    ``cfg.data_notes`` holds what the user should be told about the data.
    """
    cfg = load_config(source, options)
    # What `options` say outright wins over what is found in the data.
    explicit = {
        key: value
        for key, value in (options or {}).items()
        if key != "fit_to_data" and not key.startswith("fit_to_data.")
    }
    if data is not None:
        binding.point_at(cfg, Path(data))
        cfg.merge_from_dict(
            {k: v for k, v in explicit.items() if "_dataloader." in k or "_evaluator." in k}
        )
    cfg.data_notes = binding.bind(cfg, tuning, trained)
    cfg.merge_from_dict(
        {k: v for k, v in explicit.items() if k.startswith("model.") or "pipeline" in k}
    )
    _add_safeguards(cfg)
    return cfg


def _final_head(cfg: Config) -> ConfigDict:
    head = (cfg.model.get("roi_head") or cfg.model).get("bbox_head")
    return head[-1] if isinstance(head, list) else head or ConfigDict()


def box_loss(cfg: Config) -> ConfigDict:
    """The config of the loss on the final boxes, to read or to change."""
    head = _final_head(cfg)
    if "loss_bbox" not in head:
        raise UserError(
            f"{head.get('type', 'The model')} has no loss_bbox to swap. For YOLOv3 and SSD, use "
            "mmdet_diou.YOLOV3Head or mmdet_diou.SSDHead and give it one."
        )
    return head.loss_bbox


def set_box_loss(cfg: Config, loss: Mapping[str, Any]) -> None:
    old, head = box_loss(cfg), _final_head(cfg)
    if not str(head.get("type")).startswith("mmdet_diou."):
        from mmdet_diou.engine.stock_heads import prepare_for_loss  # imports all of mmdet

        prepare_for_loss(head, loss, cfg.get("default_scope"))
    old.clear()
    old.update(loss)


def describe_box_loss(cfg: Config) -> str:
    loss = _final_head(cfg).get("loss_bbox")
    return (
        f"{loss.get('type')}, weight {loss.get('loss_weight', 1.0):g}" if loss else "the head's own"
    )


def test_settings(cfg: Config) -> ConfigDict:
    """The part of the config that holds the final ``nms``, to read or to change."""
    return cfg.model.test_cfg.get("rcnn", cfg.model.test_cfg)


def check_components(cfg: Config) -> None:
    """Refuse now what would otherwise fail only after the first epochs, or in a worker."""
    epochs = (cfg.get("train_cfg") or {}).get("max_epochs", 1)
    if not isinstance(epochs, int) or epochs < 1:
        raise UserError(f"train_cfg.max_epochs must be a whole number from 1, not {epochs!r}.")
    with DefaultScope.overwrite_default_scope(cfg.get("default_scope")):
        with typos.explained_build_errors():
            if loss := _final_head(cfg).get("loss_bbox"):
                MODELS.build(loss)
        for key, nms in walk(cfg.model.get("test_cfg")):
            if key.rpartition(".")[2] == "nms" and isinstance(nms, dict):
                ops.batched_nms(
                    torch.tensor([[0.0, 0, 1, 1]]), torch.ones(1), torch.zeros(1).long(), nms
                )


def reported_truth(cfg: Config) -> Annotations:
    sources = binding.own_sources(cfg, ("test",))
    if not sources:
        raise UserError("This needs one of mmdet_diou's data sets: name the data with --data DIR.")
    return sources["test"].load()


def data_fingerprint(cfg: Config) -> str:
    """Changes when the annotations or the images do, and not when their folder is moved."""
    digest = hashlib.sha256()
    for source in dict.fromkeys(binding.own_sources(cfg).values()):
        truth = source.load()
        digest.update(repr((truth.classes, truth.image_ids)).encode())
        for array in (truth.boxes, truth.labels, truth.image_indices, truth.ignored, truth.areas):
            digest.update(array.tobytes())
        for path in filter(None, truth.image_paths):
            # The size and the end stand for a file: COCO's images are 19 GB.
            with path.open("rb") as image:
                size = image.seek(0, os.SEEK_END)
                image.seek(max(0, size - _FINGERPRINT_BYTES))
                digest.update(b"%d %b" % (size, image.read()))
    return digest.hexdigest()
