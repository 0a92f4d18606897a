"""The changes that a study makes to its base config, for every run alike."""

from typing import Any

from mmdet_diou.config.load import load_config
from mmdet_diou.config.nested import walk
from mmdet_diou.errors import UserError
from mmdet_diou.study.axes import refuse_reserved
from mmdet_diou.study.spec import Spec


def config_options(spec: Spec) -> dict[str, Any]:
    refuse_reserved(spec.options)
    for rule in ("protocol", "plus_one", "max_detections"):
        key = f"test_evaluator.{rule}"
        if key in spec.options and rule in spec.called_with:
            raise UserError(f"{rule} is set twice, also as {key}. Leave one out.")
    return {**_test_size(spec), **spec.options}


def _test_size(spec: Spec) -> dict[str, Any]:
    if spec.test_size is None:
        return {}
    cfg = load_config(spec.base)
    options = {
        f"{key}.scale": spec.test_size
        for loader in ("val_dataloader", "test_dataloader")
        for key, step in walk(cfg.get(loader), f"{loader}.")
        if isinstance(step, dict) and step.get("type") == "Resize"
    }
    if not options:
        raise UserError(f"test_size needs a Resize step in the test pipeline of {spec.base}.")
    return options
