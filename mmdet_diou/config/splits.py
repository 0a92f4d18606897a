"""Give each data set of a config its split, so that no reported image trains or chooses."""

import copy

from mmengine.config import Config, ConfigDict

from mmdet_diou.annotations.content import digests
from mmdet_diou.annotations.release1 import SUFFIX
from mmdet_diou.config import loaders
from mmdet_diou.config.nested import parts
from mmdet_diou.datasets.source import Source
from mmdet_diou.errors import UserError

# The keys that say which images a data set holds.
_PLACE_KEYS = ("type", "data_root", "ann_file", "data_prefix", "split", "indices")
_SWEEP = "A sweep"
_STEERED_BY_VALIDATION = ("EarlyStoppingHook", "ReduceOnPlateau")


def choose_splits(cfg: Config, stages: tuple[str, ...], tuning: bool) -> list[str]:
    """Write the splits into ``cfg``. With ``tuning``, validation data stands in for the test's."""
    staged = loaders.stage_parts(cfg, stages)
    unnamed = [keys for keys in staged.get("train", ()) if keys.get("split") is None]
    for keys in filter(loaders.is_ours, (keys for each in staged.values() for keys in each)):
        source = Source.from_config(keys)
        keys.split = source.split_of(source.open())
    if "train" not in staged or "test" not in staged:
        return []
    who = _SWEEP if tuning else chooser(cfg)
    notes = []
    if who and "val" in staged:
        notes = _set_validation_apart(cfg, staged, who, unnamed)
    elif tuning:
        raise UserError("A sweep needs validation data, and the config has no val_dataloader.")
    held_out = staged["test"] + (staged.get("val", []) if who else [])
    for keys in staged["train"]:
        _leave_out_copies(keys, held_out)
    if tuning:
        test, val = (loaders.dataset_configs(cfg)[stage] for stage in ("test", "val"))
        _move(test, to=val)
        loaders.keep_own_metric(cfg, "test")
    return notes


def chooser(cfg: Config) -> str | None:
    """What, if anything, decides by the validation score."""
    for part in parts([cfg.get("custom_hooks"), cfg.get("param_scheduler")]):
        if any(name in str(part.get("type")) for name in _STEERED_BY_VALIDATION):
            return str(part["type"])
    checkpoint = (cfg.get("default_hooks") or {}).get("checkpoint") or {}
    return "save_best" if checkpoint.get("save_best") else None


def _set_validation_apart(
    cfg: Config, staged: dict[str, list[ConfigDict]], who: str, unnamed: list[ConfigDict]
) -> list[str]:
    train, val, test = staged["train"][0], staged["val"][0], staged["test"][0]
    if not all(map(loaders.is_ours, (train, val, test))):
        return _check_stock_validation(staged, who)
    trained, chosen_by, reported = map(_content, (train, val, test))
    if chosen_by - reported and not chosen_by <= trained:
        _leave_out_copies(val, [test])
        chosen_by = _content(val)
    if chosen_by.isdisjoint(reported) and not chosen_by <= trained:
        return []

    # A saved config has the reported split here because we put it there. An option means it.
    is_asked_for = "val_dataloader.dataset.split" in cfg.option_keys and not val.split.endswith(
        SUFFIX
    )
    if is_asked_for and who != _SWEEP:
        raise UserError(
            f"{who} would go by the split {val.split!r}, whose images are reported or trained on. "
            "Name another as val_dataloader.dataset.split, or leave that out."
        )
    source = Source.from_config(train)
    dataset = source.open()
    is_default = any(train is keys for keys in unnamed) or train.split == _default_train(source)
    _move(val, to=train)
    val.pop("indices", None)
    if is_default and len(dataset.splits) > 1:
        train.split, val.split = dataset.tuning_splits
    else:
        _leave_out_copies(train, [test])
        train.split, val.split = f"{train.split}-fit", f"{train.split}-holdout"
    loaders.keep_own_metric(cfg, "val")
    return [f"{who} goes by the split {val.split!r}, so that no reported image has a say."]


def _default_train(source: Source) -> str | None:
    try:
        return source.open().train_split
    except UserError:  # its splits have names of the user's own
        return None


def _check_stock_validation(staged: dict[str, list[ConfigDict]], who: str) -> list[str]:
    """MMDetection's own data sets cannot be divided, so they need a file for validation."""
    val, test = ({Source.from_config(k).path for k in staged[stage]} for stage in ("val", "test"))
    if val.isdisjoint(test):
        return []
    cure = "Give val_dataloader an ann_file of its own, or name the data with --data DIR."
    if who == "save_best":  # it leaves the last weights, which are the ones scored, alone
        return [f"save_best goes by the reported images, so its pick has no fair score. {cure}"]
    raise UserError(f"{who} would go by the reported images. {cure}")


def _content(keys: ConfigDict) -> set[str]:
    source = Source.from_config(keys)
    return set(filter(None, digests(source.open().read(keys.split).image_paths)))


def _leave_out_copies(keys: ConfigDict, others: list[ConfigDict]) -> None:
    """Within one data set. Copies across two are left out of the score, by the run's record."""
    if not loaders.is_ours(keys):
        return
    source = Source.from_config(keys)
    beside = [o.split for o in others if loaders.is_ours(o) and source.lies_with(o)]
    if beside:
        keys.split = source.open().apart(keys.split, *dict.fromkeys(beside))


def _move(keys: ConfigDict, to: ConfigDict) -> None:
    for key in (*_PLACE_KEYS, "datasets"):
        keys.pop(key, None)
        if key in to:
            keys[key] = copy.deepcopy(to[key])
