"""Run a trained model: on any images, and with several kinds of NMS on one forward pass."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from mmcv.transforms import Compose
from mmengine.config import Config, ConfigDict
from mmengine.dataset import pseudo_collate
from mmengine.device import get_device
from mmengine.logging import MMLogger
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, DefaultScope
from mmengine.runner import CheckpointLoader
from mmengine.structures import InstanceData
from mmengine.utils import apply_to
from torch import nn

from mmdet_diou.annotations.images import ImageFile
from mmdet_diou.config.binding import dataset_configs
from mmdet_diou.config.load import RunConfig, load_config
from mmdet_diou.config.typos import explained_build_errors
from mmdet_diou.datasets.loading import with_cached_loading
from mmdet_diou.engine import run_folder
from mmdet_diou.errors import UserError


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    quiet = MMLogger("checkpoint", log_level="ERROR")
    try:
        return CheckpointLoader.load_checkpoint(run_folder.find_checkpoint(path), "cpu", quiet)
    except (EOFError, RuntimeError) as error:
        raise UserError(f"{path} is not a whole checkpoint: {error}") from error


def load_weights(model: nn.Module, checkpoint: Mapping[str, Any], name: object) -> None:
    """Unlike mmengine, refuse a checkpoint that leaves part of the model at random."""
    weights = checkpoint.get("state_dict", checkpoint)
    weights = {key.removeprefix("module."): value for key, value in weights.items()}
    try:
        missing = model.load_state_dict(weights, strict=False).missing_keys
        reason = f"it has no {missing[0]}" if missing else None
    except RuntimeError as error:
        reason = str(error).splitlines()[1].strip()
    if reason:
        raise UserError(f"{name} does not fit this config's model: {reason}")


def load_model(cfg: Config, path: str | Path) -> nn.Module:
    checkpoint = read_checkpoint(path)
    with DefaultScope.overwrite_default_scope(cfg.get("default_scope")), explained_build_errors():
        model = revert_sync_batchnorm(MODELS.build(cfg.model))
    load_weights(model, checkpoint, path)
    model.dataset_meta = checkpoint.get("meta", {}).get("dataset_meta", {})
    if cfg.get("channels_last"):
        model.to(memory_format=torch.channels_last)
    return model.to(get_device()).eval()


def load_run(path: str | Path) -> tuple[nn.Module, RunConfig]:
    """The model and the config of a run, from its folder or from a checkpoint in it."""
    config = Path(run_folder.find_checkpoint(path)).parent / run_folder.CONFIG
    if not config.is_file():
        raise UserError(f"{config} is missing: name the folder that `mmdet-diou train` wrote.")
    cfg = load_config(config)
    return load_model(cfg, path), cfg


def image_batch(cfg: Config, images: Sequence[ImageFile]) -> dict[str, Any]:
    """``images`` through the test pipeline."""
    with DefaultScope.overwrite_default_scope(cfg.get("default_scope")):
        pipeline = Compose(dataset_configs(cfg)["test"].pipeline)
    pipeline.transforms = with_cached_loading(pipeline.transforms, keep=False)
    return pseudo_collate(
        [
            pipeline({"img_id": index, "img_path": str(image.path), "image_file": image})
            for index, image in enumerate(images)
        ]
    )


@torch.no_grad()
def predict_variants(
    model: Any, batch: dict[str, Any], nms_variants: Mapping[str, Mapping[str, Any]]
) -> dict[str, list[InstanceData]]:
    """Each image's detections under each named ``nms`` config. The network runs once."""
    owner = getattr(model, "roi_head", None) or model
    head: Any = (
        owner.bbox_head[-1] if isinstance(owner.bbox_head, nn.ModuleList) else owner.bbox_head
    )
    settings = head.test_cfg if owner is model else owner.test_cfg
    decode = head.predict_by_feat
    found: dict[str, list[InstanceData]] = {}

    def decode_with_each(*args: Any, **kwargs: Any) -> list[InstanceData]:
        for name, nms in nms_variants.items():
            settings["nms"] = ConfigDict(nms)
            # Some stock heads decode in place. This copies `settings` too, for a RoI head.
            own_args, own_kwargs = apply_to((args, kwargs), torch.is_tensor, torch.clone)
            found[name] = decode(*own_args, **own_kwargs)
        return found[name]

    own_nms = settings["nms"]
    try:
        with patch.object(head, "predict_by_feat", decode_with_each):
            samples = model.test_step(batch)
    finally:
        settings["nms"] = own_nms
    # With no proposal at all, the RoI head is not asked.
    return found or {name: [sample.pred_instances for sample in samples] for name in nms_variants}
