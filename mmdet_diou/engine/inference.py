"""Run a trained model: on any images, and with several kinds of NMS on one forward pass."""

import importlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from mmcv.transforms import Compose
from mmengine.config import ConfigDict
from mmengine.dataset import pseudo_collate
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, DefaultScope
from mmengine.structures import InstanceData
from mmengine.utils import apply_to
from torch import nn

from mmdet_diou.annotations.images import ImageFile
from mmdet_diou.config.build_errors import explained_build_errors
from mmdet_diou.config.load import allow_imports_beside, custom_modules, parse_stored, read_stored
from mmdet_diou.config.loaders import joined_parts
from mmdet_diou.config.nested import parts
from mmdet_diou.datasets.loading import with_cached_loading
from mmdet_diou.engine import released, run_folder
from mmdet_diou.engine.runner import suit_to_device
from mmdet_diou.engine.weights import Checkpoint, load_weights, read_checkpoint
from mmdet_diou.errors import UserError

# Each variant's `nms` config by name. None stands for the model's own.
NmsConfigs = Mapping[str, Mapping[str, Any] | None]


def _is_of_its_folder(checkpoint: Checkpoint, file: str) -> bool:
    own = run_folder.record_beside(file).get("run")
    return own is None or checkpoint["meta"].get("run", own) == own


def read_run_checkpoint(path: Any) -> Checkpoint:
    """A checkpoint, or the last of a run's folder, which must then be that run's own."""
    file = run_folder.find_checkpoint(path)
    checkpoint = read_checkpoint(file)
    if Path(path).is_dir() and not _is_of_its_folder(checkpoint, file):
        raise UserError(f"{file} is the checkpoint of another run. To use it, name the file.")
    released.with_stored_levels(checkpoint["meta"])
    return checkpoint


def build_model(cfg: Any, checkpoint: Checkpoint, name: object, device: str) -> nn.Module:
    with DefaultScope.overwrite_default_scope(cfg.get("default_scope")), explained_build_errors():
        model = revert_sync_batchnorm(MODELS.build(cfg.copy().model))
    load_weights(model, checkpoint, name)
    model.dataset_meta = checkpoint["meta"].get("dataset_meta", {})
    suit_to_device(model, cfg, device)
    return model.to(device).eval()


def stored_config(path: str | Path, checkpoint: Checkpoint) -> Any:
    """The config that goes with the checkpoint of ``path``. Its modules can then be imported."""
    file = run_folder.find_checkpoint(path)
    config = (Path(path) if Path(path).is_dir() else Path(file).parent) / run_folder.CONFIG
    if config.with_name(run_folder.RECORD).is_file() and config.is_file():
        is_beside = _is_of_its_folder(checkpoint, file)
    else:  # a checkpoint that was copied out of its run may lie beside any config.py
        is_beside = config.is_file() and "cfg" not in checkpoint["meta"]
    if not is_beside and "cfg" not in checkpoint["meta"]:
        raise UserError(f"{config} is missing: name the folder that `mmdet-diou train` wrote.")
    cfg = read_stored(config) if is_beside else parse_stored(checkpoint["meta"]["cfg"], file)

    allow_imports_beside(config)
    run_folder.allow_imports_of(file)
    return cfg


def load_run(path: str | Path, device: str = "cpu") -> tuple[nn.Module, Any]:
    """The model and the config of a run, from its folder or from one of its checkpoints."""
    checkpoint = read_run_checkpoint(path)
    cfg, failures = stored_config(path, checkpoint), []
    for module in custom_modules(cfg):
        try:
            importlib.import_module(module)
        except Exception as error:
            failures.append(f" The run's module {module!r} cannot be imported: {error}.")
    try:
        return build_model(_for_inference(cfg), checkpoint, path, device), cfg
    except UserError as error:
        cure = " Put it in the working folder." * bool(failures)
        raise UserError(f"{error}{''.join(failures)}{cure}") from error


def _for_inference(cfg: Any) -> Any:
    """``cfg`` with a stand-in for each box loss whose module is not at hand. None is called."""
    cfg = cfg.copy()
    with DefaultScope.overwrite_default_scope(cfg.get("default_scope")):
        for part in parts(cfg.model):
            for key in part.keys() & {"loss_bbox", "loss_iou"}:
                with MODELS.switch_scope_and_registry(cfg.get("default_scope")) as registry:
                    if part[key] and registry.get(part[key]["type"]) is None:
                        part[key] = {"type": "mmdet_diou.GIoULoss"}
    return cfg


def image_batch(cfg: Any, images: Sequence[ImageFile]) -> dict[str, Any]:
    """``images`` through the test pipeline."""
    steps = joined_parts(cfg.test_dataloader.dataset)[0]["pipeline"]
    with DefaultScope.overwrite_default_scope(cfg.get("default_scope")), explained_build_errors():
        pipeline = Compose([step for step in steps if "Annotations" not in str(step["type"])])
    pipeline.transforms = with_cached_loading(pipeline.transforms, keep=False)
    return pseudo_collate(
        [
            pipeline({"img_id": index, "img_path": str(image.path), "image_file": image})
            for index, image in enumerate(images)
        ]
    )


@torch.no_grad()
def predict_variants(
    model: Any, batch: dict[str, Any], nms_variants: NmsConfigs
) -> dict[str, list[InstanceData]]:
    """Each image's detections under each named ``nms`` config.

    Where the last box head's output is the detector's, the network runs once and only that head's
    decoding is repeated. Any other detector, such as one that goes on to masks, runs for each.
    """
    final = [(name, part) for name, part in model.named_modules() if "rpn" not in name]
    settings: list[Any] = [getattr(part, "test_cfg", None) for _, part in final]
    settings = [each for each in settings if isinstance(each, dict) and each.get("nms")]
    heads = [p for name, p in final if "bbox_head" in name and hasattr(p, "predict_by_feat")]
    others = {name: nms for name, nms in nms_variants.items() if nms}
    if others and not settings:
        raise UserError(f"{type(model).__name__} has no NMS to replace.")
    others = {name: nms for name, nms in others.items() if nms != settings[0]["nms"]}

    def whole_pass() -> list[InstanceData]:
        return [sample.pred_instances for sample in model.test_step(batch)]

    found: dict[str, list[InstanceData]] = {}
    decoded: list[list[InstanceData]] = []

    def decode_with_each(*args: Any, **kwargs: Any) -> list[InstanceData]:
        decode = type(heads[-1]).predict_by_feat
        for name, nms in others.items():
            with _using_nms(settings, nms):
                # Some stock heads decode in place. This copies a RoI head's settings too.
                own_args, own_kwargs = apply_to((args, kwargs), torch.is_tensor, torch.clone)
                found[name] = decode(heads[-1], *own_args, **own_kwargs)
        results = decode(heads[-1], *args, **kwargs)
        decoded.append([{key: value.clone() for key, value in _columns(one)} for one in results])
        return results

    if others and heads:
        heads[-1].predict_by_feat = decode_with_each
    try:
        own = whole_pass()
    finally:
        if others and heads:
            del heads[-1].predict_by_feat
    if len(decoded) != 1 or not all(map(_is_unchanged, decoded[0], own)):
        for name, nms in others.items():
            with _using_nms(settings, nms):
                found[name] = whole_pass()
    return {name: found.get(name, own) for name in nms_variants}


def _columns(found: Any) -> list[tuple[str, torch.Tensor]]:
    return [(key, found[key]) for key in ("bboxes", "scores", "labels")]


def _is_unchanged(decoded: Any, final: InstanceData) -> bool:
    # A detector with masks rescales its boxes later, which at a scale of 1 changes nothing.
    return "masks" not in final and all(torch.equal(decoded[k], v) for k, v in _columns(final))


@contextmanager
def _using_nms(settings: list[Any], nms: Mapping[str, Any]) -> Iterator[None]:
    before = [each["nms"] for each in settings]
    for each in settings:
        each["nms"] = ConfigDict(nms)
    try:
        yield
    finally:
        for each, own in zip(settings, before, strict=True):
            each["nms"] = own
