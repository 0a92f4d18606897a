"""From a config's name and ``--cfg-options`` to the config that the user means."""

import importlib
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmengine.config import Config, DictAction

from mmdet_diou.config import length, places, sizes, suiting, text, typos
from mmdet_diou.config.authorship import authorship, changed_keys
from mmdet_diou.config.find import find, shipped
from mmdet_diou.config.nested import parts, walk
from mmdet_diou.config.run_config import RunConfig
from mmdet_diou.errors import UserError


def parse_options(pairs: Iterable[str]) -> dict[str, Any]:
    """``KEY=VALUE`` words, as MMDetection's ``--cfg-options`` reads them."""
    options = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not key or not equals:
            raise UserError(f"--cfg-options takes KEY=VALUE, and {pair!r} is not that.")
        try:
            options[key] = DictAction._parse_iterable(value)
        except AssertionError as error:
            raise UserError(f"--cfg-options {pair}: {error}") from error
    return options


def parse_stored(source: str, name: object = "The stored config") -> RunConfig:
    """A config that a run wrote, as data: nothing in it is run, filled in, checked or imported."""
    try:
        config = text.parse(source)
        if "model" not in config:
            raise ValueError("it has no `model`")
    except ValueError as error:
        raise UserError(
            f"{name} is not as a run writes it ({error}). Restore it, or undo the edit."
        ) from error
    return RunConfig(config)


def read_stored(path: Path) -> RunConfig:
    """A run's ``config.py``. See :func:`parse_stored`."""
    try:
        return parse_stored(path.read_text("utf-8-sig"), path)
    except (OSError, UnicodeError) as error:
        raise UserError(f"{path} cannot be read: {error}") from error


def _saved_with_braces(path: Path) -> dict[str, Any] | None:
    """A config of a run in which ``{{...}}`` is a name or a path, and no template.

    Runs of version 0.1 wrote the braces as they are; :func:`text.render` escapes them.
    """
    source = path.read_text("utf-8-sig")
    with suppress(ValueError):
        config = text.parse(source) if "{{" in source else {}
        names = [value for key, value in walk(config) if key.endswith(".classes")]
        if config and (path.with_name("run.json").exists() or "{{" in repr(names)):
            return config
    return None


def read_file(path: Path) -> RunConfig:
    """A config or a study as written, with its bases merged in."""
    try:
        saved = _saved_with_braces(path)
        return RunConfig(saved or Config.fromfile(path, import_custom_modules=False).to_dict())
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    except RecursionError as error:
        raise UserError(f"{path} cannot be read: its _base_ files inherit in a circle.") from error
    except UnicodeError as error:
        raise UserError(f"{path} cannot be read: save it and its bases as UTF-8.") from error
    except Exception as error:
        raise UserError(f"{path} cannot be read: {type(error).__name__}: {error}") from error


def custom_modules(config: Any) -> list[str]:
    """The modules that a config's or a study's ``custom_imports`` names."""
    section = config.get("custom_imports") or {}
    names = (section.get("imports") or []) if isinstance(section, Mapping) else None
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, list | tuple) or not all(n and isinstance(n, str) for n in names):
        raise UserError(f'Write custom_imports = dict(imports=["my_module"]), not {section!r}.')
    return list(names)


def allow_imports_beside(path: Path | None) -> None:
    """A user's own modules lie beside their config or study, or in the folder that they work in."""
    folders = [str(folder) for folder in (path and path.resolve().parent, Path.cwd()) if folder]
    sys.path += [folder for folder in dict.fromkeys(folders) if folder not in sys.path]


def import_custom_modules(config: Any, beside: Path | None = None) -> None:
    """Import :func:`custom_modules`, which may lie beside the file ``beside``."""
    for name in custom_modules(config):
        if name not in sys.modules:
            allow_imports_beside(beside)
        try:
            importlib.import_module(name)
        except (ImportError, SyntaxError) as error:
            if not config.get("custom_imports").get("allow_failed_imports"):
                where = f"{beside}: " if beside else ""
                raise UserError(f"{where}custom_imports names {name!r}: {error}") from error


def _set_options(cfg: RunConfig, options: Mapping[str, Any]) -> frozenset[str]:
    """Set ``options`` where the detector reads them, and return the keys that they set."""
    options = places.placed_options(cfg.model, options)
    for key in options:
        typos.check_option(cfg.to_dict(), key)
    for key, value in options.items():
        try:
            cfg.merge_from_dict({key: value})
        except (AttributeError, KeyError, TypeError) as error:
            raise UserError(f"--cfg-options cannot set {key}: {error}") from error
    return frozenset(
        key for name, value in options.items() for key in changed_keys(NotImplemented, value, name)
    )


def load_config(source: str | Path, options: Mapping[str, Any] | None = None) -> RunConfig:
    """The config that a path or a name stands for, with ``options`` set in it.

    Each of the user's settings stands where the detector reads it, or is refused. The heads suit
    their losses, and the schedule suits the run's length.
    """
    path = find(source)
    cfg = read_file(path)
    if not isinstance(cfg.get("model"), dict):
        if "base" in cfg:
            raise UserError(f"{path} is a study, not a config: use `mmdet-diou ablate {path}`.")
        raise UserError(f"{path} has no `model`. `mmdet-diou config NAME` prints a whole config.")
    author = authorship(path, cfg.to_dict())
    file_keys = places.move_to_their_places(cfg.model, author.keys)
    notes = [] if author.is_copy else length.rescale(cfg, author.inherited, file_keys)
    before_options = cfg.to_dict()
    option_keys = _set_options(cfg, options or {})
    kept = option_keys if author.is_copy else option_keys | file_keys
    notes += length.rescale(cfg, before_options, kept)
    cfg.set_attributes(
        user_keys=file_keys | option_keys,
        option_keys=option_keys,
        presets=author.presets,
        reading_notes=tuple(notes),
    )
    for part in parts(cfg._cfg_dict):
        part.pop("_delete_", None)  # mmengine leaves it where there was nothing to delete

    sizes.set_longer_side(cfg)
    import_custom_modules(cfg, path)
    typos.check_keys(cfg.to_dict(), path)
    typos.check_variables(cfg.to_dict(), author, path)
    places.check_outside_model(cfg)
    if cfg.set_by_user("model"):  # packaged configs are right as they are, and this may be slow
        before = before_options if author.is_copy else author.inherited
        suiting.suit_heads_to_losses(cfg, before, kept)
        places.check_model(cfg)
    return cfg


def config_text(source: str | Path) -> str:
    """A config or a study as one self-contained file."""
    is_study = str(source) in shipped("study") and not Path(source).is_file()
    path = find(source, "study" if is_study else "config")
    written = read_file(path)
    return (
        written if "base" in written and "model" not in written else load_config(path)
    ).pretty_text
