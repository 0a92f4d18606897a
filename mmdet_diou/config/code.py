"""The user's own code behind a config, known by what it does and not by how it is laid out."""

import ast
import hashlib
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any, NamedTuple

from mmdet_diou.config.nested import walk

# Never the user's, even where they are installed from a clone.
_FRAMEWORKS = frozenset({"mmdet_diou", "mmdet", "mmcv", "mmengine", "torch", "torchvision"})
_FORMULAS = "mmdet_diou.formulas"
_HAVE_DOCSTRINGS = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


class _Module(NamedTuple):
    digest: str
    imports: list[str]


def used_code(settings: Mapping[str, Any], modules: Iterable[str] = ()) -> dict[str, str]:
    """A digest for each of the user's modules that ``settings`` depend on.

    Those are the modules that define a ``type`` in it, with all that they import. The imported
    ``modules`` count too, since they may change anything, except those that are there to register
    other components. A formula is in the config itself.
    """
    registered, named = _registered(), _type_names(settings)
    used = {module for name, module in registered if name in named}
    idle = {module for _, module in registered} - used
    found = _with_imports(modules, idle) | _with_imports(used)
    return dict(sorted(found.items()))


def defining_modules(settings: Mapping[str, Any]) -> list[str]:
    """What another process must import to build the components that ``settings`` name."""
    named = _type_names(settings)
    return sorted({module for name, module in _registered() if name in named} - {"__main__"})


def current_code(names: Iterable[str], folders: Sequence[str] = ()) -> dict[str, str]:
    """The digests of these modules as they are on disk now. Nothing is imported."""
    specs = {name: _find(name, folders) for name in names}
    return {name: _read(name, spec).digest for name, spec in specs.items() if spec and spec.origin}


def folders_of(names: Iterable[str]) -> list[str]:
    """Where to look for these modules from another working folder."""
    folders = set()
    for name in names:
        spec = _find(name.partition(".")[0])
        for place in (spec.submodule_search_locations or [spec.origin or ""]) if spec else ():
            if place and not _is_installed(place):
                folders.add(str(Path(place).absolute().parent))
    return sorted(folders)


def _type_names(settings: Mapping[str, Any]) -> set[str]:
    """Without their scopes. ``ema_type`` and its kin name components as ``type`` does."""
    return {
        getattr(value, "__name__", str(value)).rpartition(".")[2]
        for key, value in walk(settings)
        if key.endswith(("type", "constructor"))
    }


def _registered() -> list[tuple[str, str]]:
    """The name and the module of each component that the user has registered."""
    from mmengine.registry import Registry, root  # not above, since a report does without it

    registries = [each for each in vars(root).values() if isinstance(each, Registry)]
    found = []
    while registries:
        registry = registries.pop()
        registries += registry.children.values()
        for name, component in registry.module_dict.items():
            module = getattr(component, "__module__", None) or "torch"
            # mmengine also registers the optimisers of whatever packages happen to be installed.
            if module.partition(".")[0] not in _FRAMEWORKS:
                found.append((name, module))
    return found


def _with_imports(starts: Iterable[str], idle: Collection[str] | None = None) -> dict[str, str]:
    """``starts`` and the user's modules that they import, at any depth."""
    waiting = list(starts)
    # A package of the user's that pip has installed is theirs all the same.
    packages = {name.partition(".")[0] for name in waiting}
    found: dict[str, str] = {}
    seen = set(idle or ())
    while waiting:
        name = waiting.pop()
        package = name.partition(".")[0]
        if name in seen or package in _FRAMEWORKS:
            continue
        seen.add(name)
        spec = _find(name)
        if not (spec and spec.has_location and spec.origin):
            continue
        if package in packages or not _is_installed(spec.origin):
            module = _read(name, spec)
            if idle is None or not any(each.startswith(_FORMULAS) for each in module.imports):
                found[name] = module.digest
                waiting += module.imports
    return found


def _is_installed(path: str) -> bool:
    places = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    return any(Path(path).resolve().is_relative_to(Path(place).resolve()) for place in places)


def _find(name: str, folders: Sequence[str] = ()) -> ModuleSpec | None:
    """Unlike ``importlib.util.find_spec``, this runs no package's ``__init__``."""
    parent, _, leaf = name.rpartition(".")
    if not folders and (file := getattr(sys.modules.get(name), "__file__", None)):
        return importlib.util.spec_from_file_location(name, file) if Path(file).is_file() else None
    if parent:
        inside = getattr(_find(parent, folders), "submodule_search_locations", None)
        return PathFinder.find_spec(leaf, list(inside)) if inside else None
    try:
        return PathFinder.find_spec(name, list(folders)) or importlib.util.find_spec(name)
    except ValueError:  # a notebook's `__main__`, which has no file
        return None


def _read(name: str, spec: ModuleSpec) -> _Module:
    source = Path(spec.origin or "").read_bytes()
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # a compiled module, or one that is being edited
        return _Module(hashlib.sha256(source).hexdigest()[:16], [])
    for node in ast.walk(tree):
        if isinstance(node, _HAVE_DOCSTRINGS) and ast.get_docstring(node) is not None:
            node.body = node.body[1:]
        if isinstance(node, _HAVE_DOCSTRINGS):
            node.body = [line for line in node.body if not isinstance(line, ast.Pass)]
    package = name if spec.submodule_search_locations is not None else name.rpartition(".")[0]
    # As text, since the tree's own fields change from one Python to the next.
    digest = hashlib.sha256(ast.unparse(tree).encode(errors="backslashreplace")).hexdigest()
    return _Module(digest[:16], list(_imports(tree, package)))


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                for parts in (alias.name.split(".") for alias in names):
                    yield from (".".join(parts[: end + 1]) for end in range(len(parts)))
            case ast.ImportFrom(module=module, names=names, level=level) if package or not level:
                above = package.split(".")[: package.count(".") + 2 - level] if level else []
                origin = ".".join(filter(None, [*above, module]))
                for member in (f"{origin}.{alias.name}" for alias in names):
                    yield member if member.startswith(_FORMULAS) or _find(member) else origin
            case ast.Call(func=function, args=[ast.Constant(value=str(target)), *_]):
                if ast.unparse(function).endswith(("import_module", "__import__")):
                    yield package + target if target.startswith(".") else target
