"""From a config's name and ``--cfg-options`` to the config as written."""

import copy
import importlib
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config, DictAction

from mmdet_diou.config import catalog, typos
from mmdet_diou.errors import UserError


class RunConfig(Config):
    """A config that prints at once: mmengine's runs a formatter, at every checkpoint."""

    @property
    def pretty_text(self) -> str:
        return catalog.render(self.to_dict())

    def copy(self) -> "RunConfig":
        return copy.deepcopy(self)


def parse_options(pairs: Iterable[str]) -> dict[str, Any]:
    """``KEY=VALUE`` words, as MMDetection's ``--cfg-options`` reads them."""
    options = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not key or not equals:
            raise UserError(f"--cfg-options takes KEY=VALUE, and {pair!r} is not that.")
        try:
            options[key] = DictAction._parse_iterable(text)
        except AssertionError as error:
            raise UserError(f"--cfg-options {pair}: {error}") from error
    return options


def read_file(path: Path) -> RunConfig:
    """A config or a study as written, with its bases merged in."""
    if catalog.is_shipped(path):
        return RunConfig(catalog.read_plain(path))
    try:
        read = Config.fromfile(path, import_custom_modules=False)
    except Exception as error:
        raise UserError(f"{path} cannot be read: {type(error).__name__}: {error}") from error
    return RunConfig(read.to_dict())


def _import_custom_modules(cfg: Config, path: Path) -> None:
    imports = (cfg.get("custom_imports") or {}).get("imports") or []
    for name in [imports] if isinstance(imports, str) else imports:
        if name not in sys.modules:
            catalog.allow_imports_beside(path)
        try:
            importlib.import_module(name)
        except ImportError as error:
            if not cfg.custom_imports.get("allow_failed_imports"):
                raise UserError(f"{path}: custom_imports names {name!r}: {error}") from error


def load_config(source: str | Path, options: Mapping[str, Any] | None = None) -> RunConfig:
    """The config that a path or a shipped name stands for, with ``options`` set in it."""
    path = catalog.find(source)
    cfg = read_file(path)
    if "model" not in cfg:
        if "base" in cfg:
            raise UserError(f"{path} is a study, not a config: use `mmdet-diou ablate {path}`.")
        raise UserError(f"{path} has no `model`. `mmdet-diou config NAME` prints a whole config.")
    for key in options or {}:
        typos.check_option(cfg.to_dict(), key)
    cfg.merge_from_dict(dict(options or {}))
    _import_custom_modules(cfg, path)
    typos.check_keys(cfg.to_dict(), path)
    return cfg
