"""A study.json of format version 1, as today's plan. Its runs keep their folders."""

import hashlib
import importlib.util
import re
import shlex
from collections.abc import Callable, Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any

import msgspec

from mmdet_diou import formulas
from mmdet_diou.study.plan import (
    PLAIN_NMS,
    WEIGHT,
    Defaults,
    Inference,
    Plan,
    Published,
    ReleasedCode,
    Row,
    Run,
    Scoring,
    Setup,
    Training,
    Tuning,
    by_run,
    row_label,
    row_name,
)

ReadRecord = Callable[[Run, Inference], dict[str, Any] | None]


def migrated(old: dict[str, Any], read_record: ReadRecord) -> Plan:
    losses, seeds, plain = old["losses"], len(old["seeds"]), old["plain_nms"]
    with_variants = [loss for loss in losses if loss["name"] in old["nms_losses"]]
    tried: dict[str, dict[float, dict[str, Any]]] = {}
    for run in old["weight_sweep"]:
        loss = run["loss"]
        tried.setdefault(loss["name"], {})[loss["config"]["loss_weight"]] = loss
    tuning_seeds = 1 + max((run["seed"] for run in old["weight_sweep"]), default=0)

    def row(loss: dict[str, Any], nms: dict[str, Any], tuning: bool = False) -> Row:
        name, weight = loss["name"], loss["config"]["loss_weight"]
        variant = None if nms["name"] == PLAIN_NMS else nms["name"]
        ours = formulas.DELTA_LOSSES.get(name) or formulas.shipped().get(name)
        return Row(
            name=row_name(name, variant),
            label=row_label(ours.label if ours else name, variant),
            loss_label=ours.label if ours else name,
            colour=ours.colour if ours else None,
            variant=variant,
            training=Training(name, loss["config"], loss["modules"]),
            inference=Inference(nms["name"], nms["config"]),
            seeds=tuning_seeds if tuning else seeds,
            tuned={WEIGHT: weight} if weight in tried.get(name, ()) else {},
            tuning=tuning,
        )

    rows = [
        row(loss, nms)
        for loss in losses
        for nms in [plain, *(old["nms"] if loss in with_variants else [])]
    ]
    trials = [row(loss, plain, True) for each in tried.values() for loss in each.values()]
    values = {f"{name}.{WEIGHT}": list(map(repr, weights)) for name, weights in tried.items()}
    scoring = _scoring(rows + trials, read_record)

    def setup(stored: dict[str, str]) -> Setup:
        notes = old["data_notes"]
        return Setup(config=stored["config"], released_data=stored["data"], data_notes=notes)

    return Plan(
        **{key: old[key] for key in ("name", "base", "data", "command", "threads", "processes")},
        rows=rows,
        trials=trials,
        nms_sweep=[row((with_variants or losses)[-1], nms) for nms in old["nms_sweep"]],
        metrics=old["metrics"],
        scoring=scoring,
        published=msgspec.convert(old["published"], list[Published]),
        setup=setup(old["setup"]),
        tuning_setup=old["tuning_setup"] and setup(old["tuning_setup"]),
        tuning=Tuning(values, tuning_seeds, {name: name for name in tried}) if values else None,
        defaults=_defaults(old["command"], losses, tried),
        released_code={loss["name"]: ReleasedCode(loss["modules"]) for loss in losses},
    )


def _defaults(command: str, losses: list[dict[str, Any]], tried: Mapping[str, Any]) -> Defaults:
    weights = {loss["name"]: loss["config"]["loss_weight"] for loss in losses}
    names = [] if typed_after("--losses", command) else list(weights)
    swept = " ".join(typed_after("--sweep-weights", command)).replace(",", " ").split()
    factors = [float(each[1:]) for each in swept if each[0] in "xX×"]
    for name in tried.keys() & weights.keys():
        del weights[name]  # it is the tuned one
        if factors and len(factors) == len(swept):
            weights[name] = float(f"{min(tried[name]) / min(factors):.6g}")
    given = re.split("[=, ]", " ".join(typed_after("--weights", command)).casefold())
    return Defaults(
        names, {k: weight for k, weight in weights.items() if k.casefold() not in given}
    )


def _scoring(rows: list[Row], read_record: ReadRecord) -> Scoring:
    """That version kept the rules only beside each run's scores."""
    for run, own in by_run(rows):
        if record := read_record(run, own[0].inference):
            return msgspec.convert(record["scores"]["iou"], Scoring)
    return Scoring()


def typed_after(option: str, command: str) -> list[str]:
    """The words that ``command`` gave to ``option``: all that tells what the user had asked."""
    words = [part for word in shlex.split(command) for part in _split_option(word)]
    starts = [index + 1 for index, word in enumerate(words) if word == option]
    return [
        word
        for start in starts
        for word in takewhile(lambda word: not word.startswith("--"), words[start:])
    ]


def _split_option(word: str) -> list[str]:
    return word.split("=", 1) if word.startswith("--") else [word]


def is_unedited(modules: Mapping[str, str]) -> bool:
    """Whether each module has the very bytes that it had."""
    for name, digest in modules.items():
        try:
            source = Path(importlib.util.find_spec(name).origin).read_bytes()  # type: ignore[union-attr, arg-type]
        except (AttributeError, ImportError, OSError, TypeError):
            return False
        if hashlib.sha256(source).hexdigest() != digest:
            return False
    return True
