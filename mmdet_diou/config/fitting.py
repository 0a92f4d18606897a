"""What a config takes from its training data: input size, anchors, caps and formulas' options."""

from typing import Any, NamedTuple

import numpy as np
from mmengine.config import Config, ConfigDict

from mmdet_diou import formulas
from mmdet_diou.annotations.checks import trainable_boxes
from mmdet_diou.annotations.images import image_files
from mmdet_diou.config import loaders, stock_data
from mmdet_diou.config.caps import raise_caps
from mmdet_diou.config.nested import walk
from mmdet_diou.datasets.source import Source

_STRIDE = 32
_SMALLEST_INPUT = 96  # batch norm needs more than one cell on the coarsest map
_SMALLEST_SIZE_SPAN = 4.0  # levels' anchors must differ, even where all objects are alike
# These fit together, so one that the user sets leaves the others as written too.
_ANCHOR_SIZE_KEYS = ("base_sizes", "scales", "min_sizes", "max_sizes")
_RESIZING_STEPS = ("Resize", "mmdet_diou.SideJitter")


class _Sample(NamedTuple):
    """The training data's sizes, in the pixels of its files."""

    image_sizes: np.ndarray  # (I, 2)
    sides: np.ndarray  # (N, 2), of the boxes that are trained on
    image_indices: np.ndarray  # (N,)


def _training_sample(cfg: Config) -> _Sample:
    sizes: list[tuple[int, int]] = []
    sides, indices = [], []
    for keys in loaders.stage_parts(cfg, ("train",))["train"]:
        is_ours = loaders.is_ours(keys)
        truth = Source.from_config(keys).load() if is_ours else stock_data.stock_truth(cfg, keys)
        images = image_files(truth)
        boxes, usable = trainable_boxes(truth, images)
        usable &= ~truth.ignored
        sides.append((boxes[:, 2:] - boxes[:, :2])[usable])
        indices.append(truth.image_indices[usable] + len(sizes))
        sizes += [(image.width, image.height) for image in images]
    return _Sample(np.array(sizes, float), np.concatenate(sides), np.concatenate(indices))


def fit(cfg: Config) -> str:
    """Do what ``cfg.fit_to_data`` asks, and say what was done."""
    sample = _training_sample(cfg)
    input_size = _users_input_size(cfg) or _input_size(sample, **cfg.fit_to_data)
    apply(cfg, _measure(sample, np.array(input_size)))
    return "fit_to_data fitted the anchors, where not given, to an input of {}×{}.".format(
        *input_size
    )


def _resizing_steps(cfg: Config) -> list[tuple[str, ConfigDict]]:
    steps = ((key, part) for key, part in walk(cfg._cfg_dict) if isinstance(part, dict))
    return [(key, part) for key, part in steps if part.get("type") in _RESIZING_STEPS]


def _users_input_size(cfg: Config) -> tuple[int, ...] | None:
    """The training size, if the user set it. A size for testing alone is theirs, and only that."""
    for key, step in _resizing_steps(cfg):
        if key.startswith("train_dataloader.") and cfg.set_by_user(f"{key}.scale"):
            return _pair(step.scale)
    return None


def _pair(scale: Any) -> tuple[int, ...]:
    return (scale, scale) if isinstance(scale, int) else tuple(scale)


def _input_size(sample: _Sample, input_pixels: int) -> tuple[int, ...]:
    sizes = sample.image_sizes
    aspect = np.exp(np.median(np.log(sizes[:, 0] / sizes[:, 1])))
    # Enlarging an image adds work and no detail.
    pixels = min(input_pixels, np.median(sizes.prod(axis=1)))
    ideal = np.sqrt(pixels * np.array([aspect, 1 / aspect]))
    size = np.maximum(np.round(ideal / _STRIDE) * _STRIDE, _SMALLEST_INPUT)
    return tuple(size.astype(int).tolist())


def _measure(sample: _Sample, input_size: np.ndarray) -> dict[str, Any]:
    """The sizes and shapes that objects have in the input."""
    sides = sample.sides * input_size / sample.image_sizes[sample.image_indices]
    log_width, log_height = np.log(sides).T
    span = np.quantile((log_width + log_height) / 2, [0.02, 0.98])
    span += np.array([-0.5, 0.5]) * max(0.0, np.log(_SMALLEST_SIZE_SPAN) - np.ptp(span))
    ratios = np.quantile(log_height - log_width, [0.1, 0.5, 0.9])
    return {
        "input_size": tuple(input_size.astype(int).tolist()),
        "object_sizes": _rounded(np.exp(span)),
        "height_over_width": _rounded(np.exp(ratios)),
        "most_objects": int(np.bincount(sample.image_indices).max()),
    }


def _rounded(values: np.ndarray) -> list[float]:
    return [float(f"{value:.3g}") for value in values]


def _fit_anchors(generator: ConfigDict, fitted: dict[str, Any]) -> None:
    """Spread the anchors evenly over the sizes that objects have.

    Clustering would spend nearly all of them on the commonest class.
    """
    smallest, largest = fitted["object_sizes"]
    ratios, levels = fitted["height_over_width"], len(generator.strides)

    def centres(count: int) -> np.ndarray:
        return np.geomspace(smallest, largest, 2 * count + 1)[1::2]

    if generator.type == "YOLOAnchorGenerator":  # its levels run from coarse to fine
        # Only one anchor learns each object, so near twins would share out the commonest shape.
        ratios = [min(ratios[0], ratios[1] / 2), ratios[1], max(ratios[2], ratios[1] * 2)]
        generator.base_sizes = [
            [tuple(_rounded(size * np.sqrt([1 / ratio, ratio]))) for ratio in ratios]
            for size in centres(levels)[::-1]
        ]
    elif generator.type == "SSDAnchorGenerator":
        edges = _rounded(np.linspace(smallest, largest, levels))  # as in the SSD paper
        generator.update(min_sizes=edges, max_sizes=[*edges[1:], round(1.5 * edges[-1], 1)])
    else:
        sizes = centres(levels * len(generator.scales)).reshape(levels, -1)
        generator.update(base_sizes=_rounded(sizes[:, 0]), scales=_rounded(sizes[0] / sizes[0, 0]))
        generator.ratios = ratios if len(generator.ratios) > 1 else ratios[1:2]


def apply(cfg: Config, fitted: dict[str, Any]) -> None:
    """Write what was measured into ``cfg``, but for what the user set. It is not fitted again."""
    for key, step in _resizing_steps(cfg):
        if not cfg.set_by_user(f"{key}.scale"):
            step.scale = tuple(fitted["input_size"])
    for key, generator in list(walk(cfg.model, "model.")):
        if key.endswith(".anchor_generator"):
            given = {k: v for k, v in generator.items() if cfg.set_by_user(f"{key}.{k}")}
            if given.keys().isdisjoint(_ANCHOR_SIZE_KEYS):
                _fit_anchors(generator, fitted)
                generator.update(given)
    raise_caps(cfg, fitted.get("most_objects", 0))
    cfg.fit_to_data = None
    cfg.fitted = fitted


def fill_measures(cfg: Config) -> None:
    """Set the formulas' options that come from the data or the input, such as NWD's constant."""
    wanted = [
        (key, part, unset)
        for key, part in walk(cfg.model)
        if isinstance(part, dict) and (unset := formulas.unset_measures(part))
    ]
    if not wanted or not cfg.get("train_dataloader"):
        return
    sample = _training_sample(cfg)
    resized = _resize_factors(cfg, sample.image_sizes)
    for key, part, unset in wanted:
        # Heads scale their boxes back to the original image before the final NMS.
        is_final_nms = key.startswith("test_cfg.") and not key.startswith("test_cfg.rpn")
        factors = np.ones_like(resized) if is_final_nms else resized
        areas = (sample.sides * factors[sample.image_indices]).prod(axis=1)
        measures = {
            "object_size": _rounded(np.sqrt(areas).mean(keepdims=True))[0],
            "input_size": tuple(np.median(sample.image_sizes * factors, axis=0).round().tolist()),
        }
        part.update({option: measures[measure] for option, measure in unset.items()})


def _resize_factors(cfg: Config, sizes: np.ndarray) -> np.ndarray:
    """By how much each image is scaled for training or, where that is at random, for testing."""
    for loader in ("train_dataloader", "test_dataloader"):
        steps = [p for key, p in _resizing_steps(cfg) if key.startswith(loader) and p.get("scale")]
        if steps:
            scale = np.array(_pair(steps[-1].scale))
            if not steps[-1].get("keep_ratio"):
                return scale / sizes
            # mmcv fits the long side to the larger number, and the short side to the smaller.
            return (np.sort(scale) / np.sort(sizes)).min(axis=1, keepdims=True).repeat(2, axis=1)
    return np.ones_like(sizes)
