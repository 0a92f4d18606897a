"""Tell what a user wrote from what their config inherits from us or from MMDetection.

What the user wrote is obeyed or refused. What is inherited may give way to the data, to the length
of the run, or to another loss.
"""

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmdet_diou.config import find
from mmdet_diou.config.nested import at
from mmdet_diou.errors import UserError

_ABSENT = object()
_DETECTOR_OF_HEAD = {
    "mmdet_diou.YOLOV3Head": "yolov3",
    "mmdet_diou.SSDHead": "ssd",
    "mmdet_diou.Shared2FCBBoxHead": "faster_rcnn",
}


@dataclass(frozen=True)
class Authorship:
    """Of one file, with its bases.

    Attributes:
        inherited: The config before the user's changes.
        keys: The dotted keys of the values that the user set.
        is_copy: The file holds a whole config of its own, as `mmdet-diou config` prints one. So
            not all that stands in it was chosen by the user.
        unused: The top-level names that the user's files set and never use.
        presets: The names of the shipped configs that the file is, or names as its bases.
    """

    inherited: Mapping[str, Any]
    keys: frozenset[str] = frozenset()
    is_copy: bool = False
    unused: frozenset[str] = frozenset()
    presets: tuple[str, ...] = ()


def changed_keys(before: Any, after: Any, key: str = "") -> Iterator[str]:
    """The dotted keys at which ``after`` has a value that ``before`` has not."""
    if isinstance(after, Mapping) and after:
        for name, value in after.items():
            old = before.get(name, _ABSENT) if isinstance(before, Mapping) else _ABSENT
            if name not in ("_scope_", "_delete_"):
                yield from changed_keys(old, value, f"{key}.{name}" if key else str(name))
    elif isinstance(after, list) and after and all(isinstance(item, Mapping) for item in after):
        # To add one step, a user copies a whole pipeline. The other steps are still not theirs.
        olds = [old for old in before if isinstance(old, Mapping)] if type(before) is list else []
        changes = []
        for index, item in enumerate(after):
            alike = [old for old in olds if old.get("type") == item.get("type")] or [{}]
            against_each = [list(changed_keys(old, item, f"{key}.{index}")) for old in alike]
            changes += sorted(against_each, key=len)[0]
        yield from changes or [key] * (len(olds) != len(after))
    elif after != before:
        yield key


def _written_keys(key: str, value: ast.expr) -> Iterator[str]:
    """The keys that a ``dict(...)`` spells out, even with the very values that it inherits."""
    if isinstance(value, ast.Call) and ast.unparse(value.func) == "dict":
        for each in value.keywords:
            if each.arg and each.arg != "_delete_":
                yield from _written_keys(f"{key}.{each.arg}", each.value)
    else:
        try:
            if not isinstance(literal := ast.literal_eval(value), dict):
                yield key
            elif literal:
                yield from changed_keys(_ABSENT, literal, key)
        except (TypeError, ValueError):
            pass


def _files(path: Path) -> tuple[list[Path], list[Path]]:
    """The user's files from which ``path`` is made, and the packaged ones that those inherit."""
    if find.is_packaged(path):
        return [], [path]
    users: list[Path] = [path]
    packaged: list[Path] = []
    for base in Config._get_base_files(str(path)):
        more_users, more_packaged = _files(Path(Config._get_cfg_path(base, str(path))[0]))
        users, packaged = users + more_users, packaged + more_packaged
    return users, packaged


def _read(path: Path) -> dict[str, Any]:
    return Config.fromfile(path, import_custom_modules=False).to_dict()


def _nearest_preset(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """The shipped config of which ``config`` may be an edited print."""
    head = at(config, "model.roi_head.bbox_head.type") or at(config, "model.bbox_head.type")
    folder = find.ROOT / _DETECTOR_OF_HEAD.get(head, "")
    presets = [*folder.glob("*_mse_*.py"), *folder.glob("*_lite.py")]  # one of each preset
    return min(
        map(_read, filter(find.is_packaged, sorted(presets))),
        key=lambda preset: len(list(changed_keys(preset, config))),
        default={},
    )


def authorship(path: Path, config: Mapping[str, Any]) -> Authorship:
    """``config`` is what was read from ``path``."""
    try:
        users, packaged = _files(path)
    except (OSError, NameError, UserError):  # a `_base_` that only mmengine's templates complete
        users, packaged = [path], []
    presets = tuple(each.stem for each in packaged if find.ROOT.resolve() in each.resolve().parents)
    if not users:
        return Authorship(config, presets=presets)
    sources = [each.read_text("utf-8-sig") for each in users if each.suffix == ".py"]
    trees = list(map(ast.parse, sources))
    assigned = [
        (target.id, statement.value)
        for tree in trees
        for statement in tree.body
        if isinstance(statement, ast.Assign)
        for target in statement.targets
        if isinstance(target, ast.Name)
    ]
    used = {
        node.id
        for tree in trees
        for node in ast.walk(tree)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
    }
    used.update(re.findall(r"_base_\.(\w+)", "\n".join(sources)))
    unused = frozenset(name for name, _ in assigned if name in config and name not in used)

    inherited = {key: value for base in packaged for key, value in _read(base).items()}
    is_copy = "model" not in inherited
    if is_copy:
        inherited = {**_nearest_preset(config), **inherited}
    keys = set(changed_keys(inherited, config))
    if not is_copy:
        written = (key for name, value in assigned for key in _written_keys(name, value))
        keys.update(key for key in written if at(config, key) is not None)
    return Authorship(inherited, frozenset(keys), is_copy, unused, presets)
