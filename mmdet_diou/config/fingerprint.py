"""What ties a score to its data, config and code, in parts that say what must be done again."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from mmdet_diou import formulas
from mmdet_diou.annotations.content import digests
from mmdet_diou.config import code
from mmdet_diou.config.load import custom_modules
from mmdet_diou.config.loaders import own_sources
from mmdet_diou.config.splits import chooser
from mmdet_diou.config.stage_data import Sample, stage_samples

if TYPE_CHECKING:
    from mmengine.config import Config

# The top-level keys that the Runner reads, and that bear on the weights. A config's other
# variables matter only through the places that they were copied to.
_TRAINING_KEYS = """amp auto_scale_lr channels_last compile custom_hooks data_preprocessor
    default_hooks efficient_conv_bn_eval load_from model model_wrapper_cfg optim_wrapper
    param_scheduler randomness sync_bn total_batch_size train_cfg train_dataloader
    """.split()  # noqa: SIM905
# Where the data lies and how it is fetched. What it holds is in the digests.
_FREE_NAMES = frozenset(
    """ann_file backend_args data_prefix data_root num_workers outfile_prefix persistent_workers
    pin_memory prefetch_factor split""".split()  # noqa: SIM905
)
_IDLE_HOOKS = ("checkpoint", "logger", "timer", "visualization")
_VALIDATION_TIMES = ("train_cfg.val_interval", "train_cfg.val_begin", "train_cfg.dynamic_intervals")
# Weights that a run started from need not be kept for it to go on.
_GONE = "a file that is gone"
_FINGERPRINT_BYTES = 1 << 15


class Fingerprint(msgspec.Struct, frozen=True):
    """Each part maps a config's key, or words such as "the training images", to text."""

    training: dict[str, str]  # a change calls for new weights
    detecting: dict[str, str]  # for new detections, with the same weights
    scoring: dict[str, str]  # for a new score, of the same detections


def fingerprint(cfg: "Config", samples: Mapping[str, list[Sample]] | None = None) -> Fingerprint:
    """Of a resolved config. It stays the same when the data, the run or the code is moved.

    Args:
        samples: what :func:`samples_by_stage` gave, where the caller needs that too.
    """
    samples = samples or samples_by_stage(cfg)
    whole = cfg.to_dict()
    trains = {key: whole[key] for key in _TRAINING_KEYS if key in whole}
    trains["model"] = {**whole["model"], "test_cfg": None}
    trains["default_hooks"] = {**whole.get("default_hooks", {}), **dict.fromkeys(_IDLE_HOOKS)}
    inference = {"model.test_cfg": whole["model"].get("test_cfg")}
    detects = {**inference, **{key: whole.get(key) for key in ("test_dataloader", "test_cfg")}}
    scores = {"test_evaluator": whole.get("test_evaluator")}
    if chooses := "val" in samples:
        trains |= {**inference, **{key: whole[key] for key in ("val_dataloader", "val_evaluator")}}
        trains["default_hooks.checkpoint.save_best"] = _save_best(cfg)

    training = _part(trains, code.used_code(trains, custom_modules(whole)))
    if not chooses:
        training = {k: v for k, v in training.items() if not k.startswith(_VALIDATION_TIMES)}
    for stage, name in (("train", "training"), ("val", "validation"))[: 1 + chooses]:
        # Sorted, since renaming the files makes no other data of them.
        pairs = sorted(zip(_images(samples[stage]), _labels(samples[stage]), strict=True))
        training[f"the {name} images"] = digest([image for image, _ in pairs])
        training[f"the {name} labels"] = digest([labels for _, labels in pairs])
    detecting = _part(detects, code.used_code(detects))
    detecting["the reported images"] = digest(_images(samples["test"]))
    scoring = _part(scores, code.used_code(scores))
    scoring["the reported labels"] = digest(_labels(samples["test"]))
    return Fingerprint(training, detecting, scoring)


def samples_by_stage(cfg: "Config") -> dict[str, list[Sample]]:
    """Validation is among them only where its scores choose something."""
    stages = ["train", "test", *(["val"] if chooser(cfg) and cfg.get("val_dataloader") else [])]
    return {stage: stage_samples(cfg, stage) for stage in stages}


def changes(then: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """How one part of two fingerprints differs, in phrases such as "amp was True and is False"."""
    found = []
    for key in sorted(then.keys() | now.keys()):
        before, after = then.get(key, "not set"), now.get(key, "not set")
        if before != after and _GONE not in (before, after):
            is_digest = key.startswith("the ")
            found.append(f"{key} changed" if is_digest else f"{key} was {before} and is {after}")
    # Other images have other labels, which goes without saying.
    implied = {text.replace(" images ", " labels ") for text in found if " images " in text}
    return [text for text in found if text not in implied]


def digest(part: Mapping[str, str] | Sequence[str]) -> str:
    return hashlib.sha256(json.dumps(part, sort_keys=True).encode()).hexdigest()[:16]


def _save_best(cfg: "Config") -> Any:
    return (cfg.get("default_hooks", {}).get("checkpoint") or {}).get("save_best")


def _images(samples: Sequence[Sample]) -> list[str]:
    return [sample.image or os.path.basename(sample.path) for sample in samples]


def _labels(samples: Sequence[Sample]) -> list[str]:
    return [sample.labels for sample in samples]


def _part(settings: Mapping[str, Any], modules: Mapping[str, str]) -> dict[str, str]:
    own_code = {f"the code of {name}": value for name, value in modules.items()}
    return {**dict(_flattened(settings)), **own_code}


def _flattened(node: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """A key that is ``None`` equals one that is absent, and a tuple equals a list."""
    if isinstance(node, Mapping):
        for key, value in node.items():
            if key == "kind" and isinstance(value, Mapping):
                yield f"the formula of {path}", formulas.lookup(value).digest
            elif key not in _FREE_NAMES:
                yield from _flattened(value, f"{path}.{key}" if path else str(key))
    elif isinstance(node, list | tuple):
        if all(isinstance(item, int | float | str) for item in node):
            yield path, repr(list(node))
        else:
            yield from _flattened(dict(enumerate(node)), path)
    elif isinstance(node, str) and path.endswith(("load_from", ".checkpoint")):
        yield f"the weights of {path}", _weights(node)
    elif node is not None:
        yield path, repr(node)


def _weights(name: str) -> str:
    if "://" in name:
        return name
    path = Path(name).expanduser()
    files = sorted(path.glob("*.pth")) if path.is_dir() else [path]
    found = [each for each in digests(files) if each]
    return digest(found) if found else _GONE


def data_fingerprint(cfg: "Config") -> str:
    """What runs and studies of format version 1 stored of their data, to check those alone."""
    summed = hashlib.sha256()
    for source in dict.fromkeys(own_sources(cfg).values()):
        truth = source.load()
        summed.update(repr((truth.classes, truth.image_ids)).encode())
        for array in (truth.boxes, truth.labels, truth.image_indices, truth.ignored, truth.areas):
            summed.update(array.tobytes())
        for path in filter(None, truth.image_paths):
            with path.open("rb") as image:
                size = image.seek(0, os.SEEK_END)
                image.seek(max(0, size - _FINGERPRINT_BYTES))
                summed.update(b"%d %b" % (size, image.read()))
    return summed.hexdigest()
