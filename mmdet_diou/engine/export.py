"""Write a run's config and weights for a colleague who has plain MMDetection."""

import io
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from mmengine.config import ConfigDict
from mmengine.registry import MODELS, DefaultScope

from mmdet_diou.config import load, text
from mmdet_diou.config.nested import parts
from mmdet_diou.engine import inference, run_folder, stock_config
from mmdet_diou.engine.weights import load_weights
from mmdet_diou.errors import UserError
from mmdet_diou.files import atomic_writer, write_text
from mmdet_diou.output import OutputFolder

CONFIG, WEIGHTS = "config.py", "weights.pth"

# An import statement would make mmengine read the file as a config of its other, lazy kind.
_SSD_REPAIR = """
# In mmdet 3.3.0, SSDHead cannot predict: its base class reads a `loss_cls` that it lacks.
__import__("importlib").import_module("mmdet.models").SSDHead.loss_cls = None
"""
# Of a checkpoint's `meta`: the fitted anchors, and the digests of the images that the weights saw.
_KEPT_META = ("fitted", "seen_images", "validation_images")


@dataclass(frozen=True)
class Export:
    config: Path
    weights: Path
    notes: list[str]  # what had no stock equal, and what took its place


def export(run: str | Path, out: str | Path | None = None) -> Export:
    """Write ``config.py`` and ``weights.pth`` to ``out``, by default ``export/`` in the run.

    Args:
        run: A run's folder, or a checkpoint in it.
    """
    source = Path(run_folder.find_checkpoint(run))
    if not (out or source.is_file()):
        raise UserError(f"{run} is in no folder of this machine. Name one with --out.")
    folder = OutputFolder(out or source.parent / "export", "export", [CONFIG, WEIGHTS])
    folder.check([CONFIG, WEIGHTS])

    checkpoint = inference.read_run_checkpoint(run)
    stored, meta = inference.stored_config(run, checkpoint).to_dict(), checkpoint["meta"]
    dataset_meta = _dataset_meta(meta, source)
    config, notes = _plain_config(stored, dataset_meta["classes"])
    weights = _weights_of_stock_model(config, checkpoint, source)
    notes += stock_config.cut_absolute_paths({"model": config["model"], "steps": _pipeline(config)})
    notes += stock_config.reading_notes(meta["dataset_meta"].get("levels"))

    config_text = _config_text(config, notes)
    plain_meta = {key: meta[key] for key in _KEPT_META if meta.get(key)}
    plain_meta |= {"dataset_meta": dataset_meta, "cfg": config_text}
    buffer = io.BytesIO()  # torch reports a full disk as an obscure RuntimeError
    torch.save({"meta": plain_meta, "state_dict": weights}, buffer)
    with folder:
        folder.clear()
        with atomic_writer(folder.path / WEIGHTS) as stream:
            stream.write(buffer.getbuffer())
        write_text(folder.path / CONFIG, config_text)
    return Export(folder.path / CONFIG, folder.path / WEIGHTS, notes)


def _dataset_meta(meta: dict[str, Any], source: Path) -> dict[str, Any]:
    """Without what says where the data lay."""
    trained = meta.get("dataset_meta") or {}
    if not trained.get("classes"):
        raise UserError(f"{source} names no classes: use a run that `mmdet-diou train` wrote.")
    keys = "classes", "category_ids", "levels"
    return {key: tuple(trained[key]) for key in keys if trained.get(key)} | {"palette": "random"}


def _pipeline(config: dict[str, Any]) -> list[dict[str, Any]]:
    """The test images' pipeline, also from inside data sets that wrap or join others."""
    return next(part["pipeline"] for part in parts(config["test_dataloader"]) if "pipeline" in part)


def _plain_config(
    stored: dict[str, Any], classes: tuple[str, ...]
) -> tuple[dict[str, Any], list[str]]:
    notes = stock_config.translate_model(stored["model"])
    config = stock_config.for_testing(
        stored["model"], _pipeline(stored), stored["test_dataloader"], classes
    )
    stock_config.refuse_what_is_ours(config)
    config["default_scope"] = stored.get("default_scope", "mmdet")

    modules = [name for name in load.custom_modules(stored) if name.split(".")[0] != "mmdet_diou"]
    foreign = stock_config.foreign_types([config["model"], *_pipeline(config)]) if modules else []
    if foreign:
        config["custom_imports"] = {"imports": modules}
        load.import_custom_modules(config)
        notes.append(
            f"mmdet has no {', '.join(foreign)}. The config imports {', '.join(modules)}: "
            "send that code along."
        )
    return config, notes


def _weights_of_stock_model(
    config: dict[str, Any], checkpoint: dict[str, Any], source: Path
) -> dict[str, torch.Tensor]:
    """Through the model itself, so that what is written is known to build and to fit."""
    with DefaultScope.overwrite_default_scope(config["default_scope"]):
        model = MODELS.build(ConfigDict(config["model"]))
    load_weights(model, checkpoint, source)
    return model.state_dict()


def _config_text(config: dict[str, Any], notes: list[str]) -> str:
    paragraphs = [
        f"For testing and inference with {WEIGHTS}. To test, put your own COCO data in both "
        "`ann_file` and in `data_prefix`.",
        *notes,
    ]
    header = "".join(f"# {line}\n" for each in paragraphs for line in textwrap.wrap(each, 98))
    has_ssd = any(str(part.get("type")).endswith("SSDHead") for part in parts(config))
    return header + text.render(config) + _SSD_REPAIR * has_ssd
