"""Finding the formula that ``my_losses:edge`` or ``folder/my_losses.py:edge`` names."""

import importlib
import sys
import traceback
from pathlib import Path
from types import ModuleType

from mmdet_diou.errors import UserError, suggest
from mmdet_diou.formulas.record import Formula

# The text of each file as it last ran, and the module that it made.
_loaded: dict[Path, tuple[bytes, ModuleType]] = {}


def formula_in(module_name: str, name: str) -> Formula:
    members = vars(_module(module_name))
    found = {key: value for key, value in members.items() if isinstance(value, Formula)}
    if name in found:
        return found[name]
    cure = "Put @formula above it." if callable(members.get(name)) else suggest(name, found)
    raise UserError(f"{module_name} has no formula {name!r}. {cure}")


def _module(name: str) -> ModuleType:
    path = Path(name if name.endswith(".py") else f"{name.replace('.', '/')}.py").resolve()
    in_package = "." in name and not name.endswith(".py")
    folder = str(Path.cwd() if in_package else path.parent)
    sys.path.insert(0, folder)  # for the module, and for what it imports from beside it
    importlib.invalidate_caches()
    try:
        return _from_file(path) if path.is_file() and not in_package else _imported(name, path)
    except UserError:
        raise
    except Exception as error:
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f[0] == str(path)]
        place = f", line {lines[-1]}" if lines else ""
        raise UserError(f"{name}{place} fails: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(folder)


def _imported(name: str, path: Path) -> ModuleType:
    parts = name.split(".")
    if all(map(str.isidentifier, parts)) and not name.endswith(".py"):
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if error.name not in [".".join(parts[: end + 1]) for end in range(len(parts))]:
                raise
    raise UserError(f"There is no module {name!r}: it is not installed, and {path} does not exist.")


def _from_file(path: Path) -> ModuleType:
    """Runs the file again once it is edited, so that a notebook never trains an old formula."""
    source, imported = path.read_bytes(), sys.modules.get(path.stem)
    is_same_file = Path(getattr(imported, "__file__", None) or "").resolve() == path
    if path not in _loaded and imported and is_same_file:
        _loaded[path] = source, imported
    if path not in _loaded or _loaded[path][0] != source:
        module = ModuleType(path.stem)
        module.__file__ = str(path)
        # Registered, so that a config's custom_imports does not run it a second time.
        sys.modules.setdefault(path.stem, module)
        try:
            exec(compile(source, str(path), "exec"), vars(module))
        except BaseException:
            if sys.modules[path.stem] is module:
                del sys.modules[path.stem]
            raise
        _loaded[path] = source, module
    return _loaded[path][1]
