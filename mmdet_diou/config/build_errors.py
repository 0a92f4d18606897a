"""Say which part of a config could not be built, and what was probably meant."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import wrapt
from mmengine.registry import Registry

from mmdet_diou.errors import UserError, suggest

_CONFIG_ERRORS = (AssertionError, FileNotFoundError, ImportError, KeyError, TypeError, ValueError)
_EXPLANATION = "mmdet_diou_explanation"


def _registered_names(registry: Registry) -> Iterator[str]:
    from mmdet_diou import registry as ours

    root = registry.root
    for own in vars(ours).values():
        if isinstance(own, Registry) and own.parent is root:
            own.import_from_location()
    yield from root.module_dict
    for scope, child in root.children.items():
        prefix = "" if scope == "mmdet" else f"{scope}."
        yield from (prefix + name for name in child.module_dict)


def _accepted_arguments(component: Any) -> set[str]:
    classes = inspect.getmro(component) if inspect.isclass(component) else ()
    signatures = [inspect.signature(vars(c)["__init__"]) for c in classes if "__init__" in vars(c)]
    return {name for signature in signatures for name in signature.parameters} - {
        "self",
        "args",
        "kwargs",
    }


def _explain(error: Exception, registry: Registry, part: Mapping[str, Any]) -> str:
    if (name := part.get("type")) is None:
        return f"A part of the config has no `type`: the one with {', '.join(part)}."
    component = registry.get(name) if isinstance(name, str) else name
    if component is None:
        known = list(_registered_names(registry))
        hint = suggest(name, [n for n in known if n.endswith(f".{name}")] or known)
        return f"type={name!r} is not registered. {hint}"
    if stray := re.search(r"unexpected keyword argument '(\w+)'", str(error)):
        return (
            f"{name} takes no key {stray[1]!r}. {suggest(stray[1], _accepted_arguments(component))}"
        )
    return f"{name} cannot be built from this config: {type(error).__name__}: {error}"


def _build(build: Callable[..., Any], registry: Registry, args: tuple, kwargs: dict) -> Any:
    """``Registry.build``, which notes on an error what was wrong with the innermost part."""
    try:
        return build(*args, **kwargs)
    except UserError:
        raise
    except Exception as error:
        part = args[0] if args else kwargs.get("cfg")
        # mmdet raises RuntimeError for a package that is not installed.
        is_the_configs = isinstance(error, _CONFIG_ERRORS) or "install" in str(error)
        if is_the_configs and isinstance(part, Mapping) and _EXPLANATION not in vars(error):
            part = {**(kwargs.get("default_args") or {}), **part}
            with registry.switch_scope_and_registry(part.get("_scope_")) as scoped:
                vars(error)[_EXPLANATION] = _explain(error, scoped, part)
        raise


wrapt.wrap_function_wrapper(Registry, "build", _build)


@contextmanager
def explained_build_errors() -> Iterator[None]:
    """Report what goes wrong while components are built from a config as the config's fault."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if _EXPLANATION not in vars(error):
            raise
        raise UserError(vars(error)[_EXPLANATION]) from error
