"""Find a config or a study by its path, its shipped name, or its place in a package."""

import importlib.util
import re
from pathlib import Path
from typing import Literal

from mmdet_diou.errors import UserError, suggest

Kind = Literal["config", "study"]

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the folder inside the package; a checkout has it beside the package.
ROOT = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
_FOLDERS = {"config": ("yolov3", "ssd", "faster_rcnn"), "study": ("studies",)}
# In a checkout, users keep configs of their own beside these.
_LEAF_NAME = re.compile(
    r"(yolov3|ssd|faster_rcnn)_(mse|smoothl1|[gdc]?iou)(_diounms)?_(mini|lite|small|voc|coco)"
)


def shipped(kind: Kind = "config") -> dict[str, Path]:
    return {
        path.stem: path
        for folder in _FOLDERS[kind]
        for path in sorted((ROOT / folder).glob("[!_]*.py"))
    }


def configs_of(package: str) -> Path | None:
    """The folder in which an installed package keeps its configs. The package is not imported."""
    if package == "mmdet_diou":
        return ROOT
    spec = importlib.util.find_spec(package) if package.isidentifier() else None
    folder = Path(spec.origin).parent / ".mim" / "configs" if spec and spec.origin else None
    return folder if folder and folder.is_dir() else None


def is_packaged(path: Path) -> bool:
    """Whether ``path`` came with this package or with one of OpenMMLab's, and so is no user's."""
    path, mmdet = path.resolve(), configs_of("mmdet")
    if path.parent.parent == ROOT.resolve():
        return path.parent.name == "_base_" or bool(_LEAF_NAME.fullmatch(path.stem))
    return ".mim" in path.parts or bool(mmdet and path.is_relative_to(mmdet.resolve()))


def _in_package(name: str) -> Path:
    """The file that ``mmdet::atss/atss_r50_fpn_1x_coco.py`` stands for."""
    package, _, inside = name.partition("::")
    folder = configs_of(package)
    if folder is None:
        raise UserError(f"{name}: no installed package named {package!r} has configs.")
    file = f"{inside.removesuffix('.py')}.py"
    if (folder / file).is_file():
        return folder / file
    known = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*.py")}
    if len(same_name := [path for path in known.values() if path.name == file]) == 1:
        return same_name[0]
    hint = suggest(f"{package}::{file}", [f"{package}::{each}" for each in known])
    raise UserError(f"{package} has no config {inside!r}. {hint}")


def find(name_or_path: str | Path, kind: Kind = "config") -> Path:
    """The file that a path, a shipped name or ``PACKAGE::PATH`` stands for."""
    path = Path(name_or_path).expanduser()
    if path.is_file():
        return path
    if "::" in str(name_or_path):
        return _in_package(str(name_or_path))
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
