"""Which images a model has seen, so that none of them is scored as held out.

Every checkpoint lists, by content, the images that it was trained on or chosen by, with those of
the checkpoints that it started from.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmdet_diou.annotations import Annotations, release1
from mmdet_diou.annotations.content import MARK_DIGITS, is_unlisted
from mmdet_diou.config.binding import reported_truth
from mmdet_diou.config.fingerprint import samples_by_stage
from mmdet_diou.config.loaders import joined_parts
from mmdet_diou.config.nested import walk
from mmdet_diou.config.splits import chooser
from mmdet_diou.config.stage_data import Sample
from mmdet_diou.engine import released
from mmdet_diou.errors import UserError


def packed(seen: Iterable[str]) -> str:
    """As a checkpoint's ``meta["seen_images"]``."""
    return "".join(sorted(seen))


def content_of(samples: Iterable[Sample]) -> set[str]:
    return {sample.image[:MARK_DIGITS] for sample in samples if sample.image}


def seen_in_a_run(cfg: Any, samples: Mapping[str, list[Sample]] | None = None) -> set[str]:
    """By the last weights of a run of ``cfg``, which ``save_best`` leaves alone."""
    samples = samples or samples_by_stage(cfg)
    steering = samples.get("val", []) if chooser(cfg) != "save_best" else []
    return content_of([*samples["train"], *steering]) | _seen_at_start(cfg)


def seen_by(meta: Mapping[str, Any], trained: Any = None) -> set[str] | None:
    """Where a checkpoint lists none, what its config's data holds today; else ``None``."""
    if "seen_images" in meta:
        # Our checkpoint hook moves the second into the first for a best checkpoint, or drops it.
        text = meta["seen_images"] + meta.get("validation_images", "")
        return {text[start : start + MARK_DIGITS] for start in range(0, len(text), MARK_DIGITS)}
    if trained := trained or released.config_of(meta):
        with suppress(UserError, OSError):
            return seen_in_a_run(trained)
    return None


def _seen_at_start(cfg: Any) -> set[str]:
    """By the local weights that ``cfg`` starts from, as a whole or in a part of the model."""
    parts = [value for key, value in walk(cfg.model) if key.endswith("init_cfg.checkpoint")]
    seen: set[str] = set()
    for name in filter(None, [cfg.get("load_from"), *parts]):
        if "://" not in str(name) and Path(name).expanduser().exists():
            from mmdet_diou.engine.weights import read_checkpoint  # imports mmengine's Runner

            with suppress(UserError):  # whoever loads these weights says what is wrong with them
                seen |= seen_by(read_checkpoint(name)["meta"]) or set()
    return seen


def seen_among(samples: Sequence[Sample], seen: set[str]) -> set[str]:
    """The paths of those samples whose content is among ``seen``."""
    return {each.path for each in samples if each.image and each.image[:MARK_DIGITS] in seen}


def split_name(cfg: Any, stage: str) -> str:
    names = (
        k.get("split") or k.get("ann_file")
        for k in joined_parts(cfg[f"{stage}_dataloader"].dataset)
    )
    return "+".join(dict.fromkeys(str(name).removesuffix(release1.SUFFIX) for name in names))


def refuse_if_none_is_left(cfg: Any, reported: Sequence[Sample], left_out: set[str]) -> None:
    if all(sample.path in left_out for sample in reported):
        raise UserError(
            f"Every image of the reported split ({split_name(cfg, 'test')}) is one that these "
            "weights are trained on, so a score would mean nothing. Score other images."
        )


def left_out_note(left_out: int, reported: int) -> str:
    return (
        f"{left_out:,} of the {reported:,} reported images are left out, since the weights were "
        "trained on them or chosen by them"
    )


def scored_truth(cfg: Any, seen: set[str] | None = None) -> Annotations:
    """The reported split, without the images that a run of ``cfg`` will have seen."""
    truth = reported_truth(cfg)
    if seen is None:
        seen = seen_in_a_run(cfg)
    keep = is_unlisted(truth.image_paths, seen)
    return truth if keep.all() else truth.select_images(keep)
