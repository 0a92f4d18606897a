"""Turn a mistyped key or registered name in a config into a message with the nearest match."""

import difflib
import inspect
import re
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from mmengine.registry import Registry

from mmdet_diou.config.nested import walk
from mmdet_diou.errors import UserError, suggest

# What mmengine's Runner, MMDetection's tools and this package read at the top of a config.
_TOP_LEVEL_KEYS = frozenset(
    """activation_checkpointing amp auto_scale_lr channels_last classes compile custom_hooks
    custom_imports data_preprocessor default_hooks default_scope efficient_conv_bn_eval env_cfg
    experiment_name find_unused_parameters fit_to_data launcher load_from log_level log_processor
    model model_wrapper_cfg optim_wrapper param_scheduler randomness resume sync_bn test_cfg
    test_dataloader test_evaluator threads total_batch_size train_cfg train_dataloader tta_model
    tta_pipeline val_cfg val_dataloader val_evaluator visualizer work_dir""".split()  # noqa: SIM905
)
# Heads read these with `.get`, so a mistyped one is never refused by a constructor.
_TEST_KEYS = frozenset(
    {"conf_thr", "final_score_thr", "score_thr", "max_per_img", "min_bbox_size"}
    | {"nms", "nms_pre", "nms_pre_per_class"}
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
    test_keys = _TEST_KEYS | {"max_per_image"} if "panoptic_fusion_head" in model else _TEST_KEYS
    for section, known, cutoff in (
        (config, _TOP_LEVEL_KEYS | {"train_pipeline", "test_pipeline"}, 0.9),
        (test_cfg.get("rcnn", test_cfg), test_keys, 0.85),
    ):
        for key in section.keys() - known:
            meant = _near_miss(key, known, cutoff)
            if meant and not key.startswith(f"{meant}_") and not key.endswith(f"_{meant}"):
                raise UserError(f"{source}: nothing reads the key {key!r}. Did you mean {meant!r}?")


def check_option(config: Mapping[str, Any], option: str) -> None:
    """Refuse a ``--cfg-options`` key that would set something which nothing reads."""
    node: Any = config
    parts = option.split(".")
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


def _registered_names(registry: Registry) -> Iterator[str]:
    from mmdet_diou import registry as ours

    root = registry.root
    for own in vars(ours).values():
        if isinstance(own, Registry) and own.parent is root:
            own.import_from_location()
    yield from root.module_dict
    for scope, child in root.children.items():
        prefix = "" if scope == "mmdet" else f"{scope}."
        yield from (prefix + name for name in child.module_dict)


def _accepted_arguments(component: Any) -> set[str]:
    classes = inspect.getmro(component) if inspect.isclass(component) else ()
    signatures = [inspect.signature(vars(c)["__init__"]) for c in classes if "__init__" in vars(c)]
    return {name for signature in signatures for name in signature.parameters} - {
        "self",
        "args",
        "kwargs",
    }


def _explain(error: Exception) -> str | None:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    builds = [f.f_locals for f in frames if f.f_code.co_name == "build_from_cfg"]
    if not builds:
        return None
    build = builds[-1]
    name = build.get("obj_type")
    if isinstance(name, str) and build.get("obj_cls") is None:
        known = list(_registered_names(build["registry"]))
        hint = suggest(name, [n for n in known if n.endswith(f".{name}")] or known)
        return f"type={name!r} is not registered. {hint}"
    if name is None:
        return f"A part of the config has no `type`: the one with {', '.join(build['cfg'])}."
    if stray := re.search(r"unexpected keyword argument '(\w+)'", str(error)):
        hint = suggest(stray[1], _accepted_arguments(build["obj_cls"]))
        return f"{name} takes no key {stray[1]!r}. {hint}"
    return f"{name} cannot be built from this config: {type(error).__name__}: {error}"


@contextmanager
def explained_build_errors() -> Iterator[None]:
    """Report what goes wrong while components are built from a config as the config's fault."""
    try:
        yield
    except UserError:
        raise
    except (AssertionError, KeyError, TypeError, ValueError) as error:
        explanation = _explain(error)
        if explanation is None:
            raise
        raise UserError(explanation) from error
