"""Turn a mistyped or idle key of a config into a message with the nearest match."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

from mmdet_diou.config.authorship import Authorship, changed_keys
from mmdet_diou.config.families import TEST_KEYS
from mmdet_diou.config.nested import walk
from mmdet_diou.errors import UserError, suggest

# What mmengine's Runner, MMDetection's tools and this package read at the top of a config.
_TOP_LEVEL_KEYS = frozenset(
    """
    activation_checkpointing amp auto_scale_lr box_loss_weights channels_last classes compile
    custom_hooks custom_imports data_preprocessor default_hooks default_scope device
    efficient_conv_bn_eval env_cfg experiment_name find_unused_parameters fit_to_data launcher
    load_from log_level log_processor longer_side model model_wrapper_cfg optim_wrapper
    param_scheduler randomness resume runner_type sync_bn test_cfg test_dataloader test_evaluator
    threads total_batch_size train_cfg train_dataloader tta_model tta_pipeline val_cfg
    val_dataloader val_evaluator visualizer work_dir
    """.split()  # noqa: SIM905
)
# MMDetection's configs have variables of these names, and users take them for settings.
_TEMPTING_VARIABLES = frozenset(
    """base_lr batch_size data_root img_scale image_size lr max_epochs max_iters num_classes
    num_workers test_pipeline train_pipeline val_interval""".split()  # noqa: SIM905
)


def _near_miss(key: str, known: Iterable[str], cutoff: float) -> str | None:
    return next(iter(difflib.get_close_matches(key, list(known), n=1, cutoff=cutoff)), None)


def check_keys(config: Mapping[str, Any], source: object) -> None:
    """Refuse keys that nothing would read, where they are a slip away from one that is read.

    Other unknown keys pass, since configs keep their own variables at the top level.
    """
    model = config.get("model") or {}
    test_cfg = model.get("test_cfg") or {}
    # MaskFormer's head reads the very spelling that is a slip in any other.
    test_keys = {*TEST_KEYS, *["max_per_image"] * ("panoptic_fusion_head" in model)}
    for section, known, cutoff in (
        (config, _TOP_LEVEL_KEYS | {"train_pipeline", "test_pipeline"}, 0.9),
        (test_cfg, test_keys, 0.85),
        (test_cfg.get("rcnn") or {}, test_keys, 0.85),
    ):
        for key in section.keys() - known:
            meant = _near_miss(key, known, cutoff)
            if meant and not key.startswith(f"{meant}_") and not key.endswith(f"_{meant}"):
                raise UserError(f"{source}: nothing reads the key {key!r}. Did you mean {meant!r}?")


def _idle_variable(config: Mapping[str, Any], name: str) -> str:
    """The message for a top-level variable whose new value reaches nothing."""
    last = "pipeline" if "pipeline" in name else name.removeprefix("base_")
    stage = name.partition("_")[0] if last == "pipeline" else ""
    keys = [
        key
        for key, _ in walk({k: v for k, v in config.items() if k in _TOP_LEVEL_KEYS})
        if key.endswith(f".{last}") and key.startswith(stage)
    ]
    cure = f"Did you mean {keys[0]!r}?" if keys else "Set the keys that were made from it."
    return f"{name} is only a variable, and setting it changes nothing. {cure}"


def check_variables(config: Mapping[str, Any], author: Authorship, source: object) -> None:
    """Refuse ``max_epochs = 50`` or ``train_pipeline = [...]`` in a file that never uses them.

    A base config has made its keys from its own variables before the user's file is read.
    """
    if author.is_copy:
        return
    for name in sorted(author.unused & _TEMPTING_VARIABLES):
        value, inherited = config[name], author.inherited.get(name)
        reaches = any(
            value == each for key, each in walk(config) if "." in key and _named(key, name)
        )
        if not reaches and list(changed_keys(inherited, value, name)):
            raise UserError(f"{source}: {_idle_variable(config, name)}")


def _named(key: str, variable: str) -> bool:
    return variable.endswith(key.rpartition(".")[2])


def check_option(config: Mapping[str, Any], option: str) -> None:
    """Refuse a ``--cfg-options`` key that would set something which nothing reads."""
    node: Any = config
    parts = option.split(".")
    if parts[0] in config and parts[0] in _TEMPTING_VARIABLES:
        raise UserError(f"--cfg-options: {_idle_variable(config, parts[0])}")
    for depth, part in enumerate(parts):
        if isinstance(node, list | tuple):
            if not part.isdigit() or int(part) >= len(node):
                raise UserError(
                    f"--cfg-options {option}: {'.'.join(parts[:depth])} is a list of {len(node)}; "
                    "name an item by its index, from 0."
                )
            node = node[int(part)]
        elif not isinstance(node, Mapping):
            return
        elif part in node:
            node = node[part]
        elif depth == 0 and part in _TOP_LEVEL_KEYS:
            return
        else:
            # A key may be new, as in `nms.beta`, unless it looks like one that exists.
            meant = _near_miss(part, [*node, *(_TOP_LEVEL_KEYS if depth == 0 else ())], 0.8)
            if meant:
                hint = f"Did you mean {'.'.join([*parts[:depth], meant, *parts[depth + 1 :]])!r}?"
            elif depth == 0:
                keys = [key for key, _ in walk(config)]
                hint = suggest(option, [k for k in keys if parts[-1] in k.split(".")[-1]] or keys)
            else:
                return
            raise UserError(f"--cfg-options: the config has no key {option!r}. {hint}")
