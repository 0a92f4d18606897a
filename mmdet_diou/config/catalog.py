"""Find the shipped configs and studies by name, and read and print them as plain data.

mmengine is not imported here, because that takes seconds and `mmdet-diou config` should not.
"""

import math
import runpy
import sys
from collections.abc import Mapping
from keyword import iskeyword
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, Literal

from mmdet_diou.errors import UserError, suggest

Kind = Literal["config", "study"]

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the folder inside the package; a checkout has it beside the package.
ROOT = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
_FOLDERS = {"config": ("yolov3", "ssd", "faster_rcnn"), "study": ("studies",)}
_LINE_WIDTH = 100


def shipped(kind: Kind = "config") -> dict[str, Path]:
    return {
        path.stem: path
        for folder in _FOLDERS[kind]
        for path in sorted((ROOT / folder).glob("[!_]*.py"))
    }


def is_shipped(path: Path) -> bool:
    """Whether ``path`` was found by name, and so keeps to what :func:`read_plain` can read."""
    return path.parent.parent == ROOT


def find(name_or_path: str | Path, kind: Kind = "config") -> Path:
    """The file that a path or a shipped name stands for."""
    path = Path(name_or_path).expanduser()
    if path.is_file():
        return path
    known = shipped(kind)
    name = str(name_or_path).removesuffix(".py")
    if name in known:
        return known[name]
    other: Kind = "study" if kind == "config" else "config"
    if name in shipped(other):
        command = "ablate" if other == "study" else "train"
        raise UserError(f"{name} is a {other}, not a {kind}: use `mmdet-diou {command} {name}`.")
    neighbours = [str(file) for file in path.parent.glob("*.py")]
    hint = suggest(str(name_or_path), [*known, *neighbours])
    raise UserError(f"There is no file or shipped {kind} named {str(name_or_path)!r}. {hint}")


def allow_imports_beside(path: Path) -> None:
    """A user's own modules lie beside their config or study, or in the folder that they work in."""
    folders = (str(path.resolve().parent), str(Path.cwd()))
    sys.path += [folder for folder in dict.fromkeys(folders) if folder not in sys.path]


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        if isinstance(value, dict):
            inherited = base.get(key)
            if value.get("_delete_") or not isinstance(inherited, dict):
                inherited = {}
            value = _merged(inherited, {k: v for k, v in value.items() if k != "_delete_"})
        merged[key] = value
    return merged


def read_plain(path: Path) -> dict[str, Any]:
    """A shipped config with its relative ``_base_`` files merged in, as mmengine merges them."""
    variables = runpy.run_path(str(path))
    bases = variables.pop("_base_", [])
    inherited: dict[str, Any] = {}
    for base in [bases] if isinstance(bases, str) else bases:
        read = read_plain(path.parent / base)
        if twice := sorted(read.keys() & inherited.keys()):
            raise UserError(f"{path}: two of its bases set {', '.join(twice)}.")
        inherited |= read
    own = {
        name: value
        for name, value in variables.items()
        if not name.startswith("__") and not isinstance(value, ModuleType | FunctionType)
    }
    return _merged(inherited, own)


def _is_keyword_argument(key: object) -> bool:
    # Python normalises other letters in a name, which would change the key.
    return isinstance(key, str) and key.isascii() and key.isidentifier() and not iskeyword(key)


def _rendered(value: Any, indent: int, lead: int) -> str:
    """``value`` as source, on one line if that fits after ``lead`` characters of its own line."""
    if isinstance(value, Mapping):
        if all(map(_is_keyword_argument, value)):
            opening, items, closing = "dict(", [(f"{k}=", v) for k, v in value.items()], ")"
        else:
            opening, items, closing = "{", [(f"{k!r}: ", v) for k, v in value.items()], "}"
    elif isinstance(value, list | tuple):
        opening, closing = "[]" if isinstance(value, list) else "()"
        items = [("", item) for item in value]
    elif isinstance(value, float):
        return repr(float(value)) if math.isfinite(value) else f"float('{value}')"
    else:
        return repr(value)
    inner = indent + 4
    parts = [key + _rendered(item, inner, inner + len(key)) for key, item in items]
    lone_comma = "," if isinstance(value, tuple) and len(parts) == 1 else ""
    one_line = f"{opening}{', '.join(parts)}{lone_comma}{closing}"
    if "\n" not in one_line and lead + len(one_line) < _LINE_WIDTH:
        return one_line
    body = "".join(f"{' ' * inner}{part},\n" for part in parts)
    return f"{opening}\n{body}{' ' * indent}{closing}"


def render(config: Mapping[str, Any]) -> str:
    """A self-contained config file that holds ``config``."""
    return "".join(
        f"{name} = {_rendered(value, 0, len(name) + 3)}\n" for name, value in config.items()
    )
