"""Refuse, before anything is written, settings that a run could not obey."""

import logging
from typing import Any

from mmdet_diou.config.check import check_components
from mmdet_diou.config.nested import at
from mmdet_diou.errors import UserError

# Each with its least value. numpy takes seeds of 32 bits.
_WHOLE_NUMBERS = {"threads": 0, "randomness.seed": 0, "train_cfg.val_interval": 1}
_LARGEST = 2**32 - 1


def check_for_test(cfg: Any) -> None:
    for key in ("test_dataloader", "test_evaluator", "test_cfg"):
        if cfg.get(key) is None:
            raise UserError(f"The config has no {key}, so it cannot be scored.")
    if cfg.test_dataloader.get("drop_last"):
        raise UserError("test_dataloader.drop_last would leave images unscored. Remove it.")
    for key, least in _WHOLE_NUMBERS.items():
        value = at(cfg, key)
        if value is not None and not (isinstance(value, int) and least <= value <= _LARGEST):
            raise UserError(
                f"{key} must be a whole number from {least} to {_LARGEST}, not {value!r}."
            )
    level = cfg.get("log_level", "INFO")
    if isinstance(level, str) and not isinstance(logging.getLevelName(level), int):
        raise UserError(f"log_level is DEBUG, INFO, WARNING or ERROR, not {level!r}.")
    for name in ("checkpoint", "logger") if cfg.get("train_cfg") else ("logger",):
        if at(cfg, f"default_hooks.{name}.out_dir"):
            raise UserError(
                f"default_hooks.{name}.out_dir would write outside the run's folder, where runs "
                "can replace each other's files. Name that place with --work-dir."
            )


def check_for_training(cfg: Any) -> None:
    for key in ("train_dataloader", "train_cfg", "optim_wrapper"):
        if not cfg.get(key):
            raise UserError(f"The config has no {key}, so it cannot be trained.")
    check_for_test(cfg)
    if cfg.get("amp") not in (True, False, None, "auto"):
        raise UserError(f'amp is True, False or "auto", not {cfg.amp!r}.')
    check_components(cfg)
