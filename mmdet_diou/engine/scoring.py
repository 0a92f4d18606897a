"""Score weights on the images that they have not seen, and store the outcome."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine import dist
from mmengine.evaluator import Evaluator
from mmengine.registry import DefaultScope

from mmdet_diou.annotations import Detections, write_coco_results
from mmdet_diou.annotations.content import marks
from mmdet_diou.config import code
from mmdet_diou.config.load import custom_modules
from mmdet_diou.config.loaders import listed_metrics, stage_parts
from mmdet_diou.config.stage_data import Sample, stage_samples
from mmdet_diou.datasets.metrics import from_instances, in_image_order, own_metric
from mmdet_diou.datasets.source import named_classes
from mmdet_diou.engine import device as devices
from mmdet_diou.engine import held_out, inference, limits, released, run_folder
from mmdet_diou.engine.checks import check_for_test
from mmdet_diou.engine.hooks.watch import OnProgress, WatchHook
from mmdet_diou.engine.runner import Runner, join_process_group, open_runner, using_threads
from mmdet_diou.engine.weights import load_weights, read_checkpoint
from mmdet_diou.errors import UserError
from mmdet_diou.files import write_json, write_text


@dataclass(frozen=True)
class Scoring:
    """Which of the reported images are scored, and what is said beside the score."""

    left_out: set[str]
    notes: list[str]
    held_out: bool = True

    @classmethod
    def of(
        cls, cfg: Any, reported: Sequence[Sample], seen: set[str], train_split: str | None
    ) -> "Scoring":
        exports = any(m.get("format_only") for m in listed_metrics(cfg.test_evaluator))
        known = set() if exports else held_out.seen_among(reported, seen)
        if not known:
            return cls(known, [])
        # To see how well a model fits what it has learnt, one names that split outright.
        is_named = any(k.startswith("test_") and k.endswith(".split") for k in cfg.user_keys)
        if is_named and held_out.split_name(cfg, "test") == train_split:
            return cls(set(), ["These are training images: the score is not held out."], False)
        held_out.refuse_if_none_is_left(cfg, reported, known)
        note = f"{held_out.left_out_note(len(known), len(reported))}, such as {min(known)}."
        return cls(known, [note])

    def save(
        self, cfg: Any, evaluator: Evaluator, folder: Path, more_notes: Iterable[str] = ()
    ) -> dict[str, Any]:
        """Write the detections, then the scores, whose presence marks the work as finished."""
        metric = own_metric(evaluator)
        if metric.truth is None or metric.detections is None:  # not rank 0
            return {}
        truth = metric.truth
        write_coco_results(folder / run_folder.DETECTIONS, metric.detections, truth)
        images = list(zip(truth.image_ids, marks(truth.image_paths), strict=True))
        seed = cfg.get("randomness", {}).get("seed")
        scored = {"seed": seed, "images": images, "left_out": marks(sorted(self.left_out))}
        write_json(folder / run_folder.SCORED, scored)
        notes = [*self.notes, *more_notes, *limits.notes(cfg, truth)]
        metrics = {**metric.scores, "held_out": self.held_out}
        metrics["notes"] = [*notes, *metric.scores.get("notes", ())]
        for stage in ("train", "test") if cfg.get("train_dataloader") else ("test",):
            metrics[f"{stage}_split"] = held_out.split_name(cfg, stage)
        write_json(folder / run_folder.METRICS, metrics)
        return metrics


def data_places(cfg: Any) -> list[Path]:
    """The folders among whose files nothing may be written."""
    places = [
        Path(keys.get("data_root") or "", (keys.get("data_prefix") or {}).get("img") or "")
        for datasets in stage_parts(cfg).values()
        for keys in datasets
    ]
    return [place for place in places if place.parts]


def write_config(cfg: Any, folder: Path) -> None:
    """With the user's modules that it needs, and without what ties it to these processes."""
    cfg = cfg.copy()
    for key in ("work_dir", "launcher", "data_notes", "device"):
        cfg.pop(key, None)
    listed = custom_modules(cfg)
    if more := [name for name in code.defining_modules(cfg.to_dict()) if name not in listed]:
        cfg.custom_imports = {**(cfg.get("custom_imports") or {}), "imports": [*listed, *more]}
    write_text(folder / run_folder.CONFIG, cfg.pretty_text)


def without_training(cfg: Any) -> Any:
    cfg = cfg.copy()
    for key in ("train_dataloader", "train_cfg", "optim_wrapper", "param_scheduler", "load_from"):
        cfg[key] = None
    hooks = cfg.get("custom_hooks") or []  # this one insists on a training loop
    cfg.custom_hooks = [hook for hook in hooks if "EarlyStopping" not in str(hook.get("type"))]
    cfg.resume = False
    return cfg


def score_weights(
    cfg: Any,
    checkpoint: Mapping[str, Any],
    scoring: Scoring,
    folder: Path,
    device: str,
    on_progress: OnProgress | None,
) -> Evaluator:
    with open_runner(without_training(cfg), folder, device) as runner:
        load_weights(runner.bare_model, checkpoint, "The checkpoint")
        own_metric(runner.test_evaluator).left_out = scoring.left_out
        runner.register_hook(WatchHook(on_progress))
        runner.test()
        return runner.test_evaluator


def plan_test(cfg: Any, meta: Mapping[str, Any], trained: Any = None) -> Scoring:
    """``trained`` is the checkpoint's own config, where the caller has found its data."""
    check_for_test(without_training(cfg))
    learnt = named_classes(meta.get("dataset_meta") or {})
    if "classes" in cfg.option_keys and learnt not in (None, named_classes(cfg)):
        raise UserError(
            f"The checkpoint's classes are {', '.join(learnt or ())}. To score a part of them, use "
            "`mmdet-diou eval --classes` on its detections."
        )
    seen = held_out.seen_by(meta, trained)
    trained = trained or released.config_of(meta)
    train_split = held_out.split_name(trained, "train") if trained else None
    scoring = Scoring.of(cfg, stage_samples(cfg, "test"), seen or set(), train_split)
    if seen is None:
        scoring.notes.append(
            "The checkpoint does not say which images it was trained on, so they could not be "
            "kept out of this score."
        )
    return scoring


def test(
    cfg: Any,
    checkpoint: Mapping[str, Any],
    work_dir: Path,
    on_progress: OnProgress | None = None,
    device: str | None = None,
    scoring: Scoring | None = None,
) -> dict[str, Any]:
    """Score what :func:`read_checkpoint` gave, into a folder that the caller holds."""
    cfg, folder = cfg.copy(), Path(work_dir)
    device = devices.choose(devices.asked(device, cfg))
    join_process_group(cfg, device)
    scoring = scoring or plan_test(cfg, checkpoint["meta"])
    evaluator = score_weights(cfg, checkpoint, scoring, folder, device, on_progress)
    cfg = without_training(cfg)
    if dist.is_main_process():
        write_config(cfg, folder)
    cfg.randomness = {"seed": checkpoint["meta"].get("seed")}  # that of the weights
    return scoring.save(cfg, evaluator, folder)


def detect(
    cfg: Any, work_dir: Path, nms_variants: inference.NmsConfigs, device: str | None = None
) -> dict[str, Detections]:
    """The last checkpoint's detections on :func:`held_out.scored_truth`, under each ``nms``."""
    device = devices.choose(devices.asked(device, cfg))
    checkpoint = read_checkpoint(work_dir)
    model = inference.build_model(cfg, checkpoint, work_dir, device)
    rows: dict[str, dict[Any, Any]] = {name: {} for name in nms_variants}
    scope = DefaultScope.overwrite_default_scope(cfg.get("default_scope"))
    with scope, using_threads(cfg), devices.using(device):
        # Without a sampler, which would share the images out among the ranks.
        for batch in Runner.build_dataloader({**cfg.test_dataloader, "sampler": None}):
            image_ids = [sample.img_id for sample in batch["data_samples"]]
            for name, found in inference.predict_variants(model, batch, nms_variants).items():
                rows[name].update(zip(image_ids, map(from_instances, found), strict=True))
    truth = held_out.scored_truth(cfg, held_out.seen_by(checkpoint["meta"], cfg))
    return {name: in_image_order(by_image, truth.image_ids) for name, by_image in rows.items()}
