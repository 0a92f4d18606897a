"""Walk the dicts and lists of a config."""

from collections.abc import Iterator, Mapping
from typing import Any


def walk(node: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Every value below ``node``, with its dotted key."""
    if isinstance(node, Mapping | list):
        for key, value in node.items() if isinstance(node, Mapping) else enumerate(node):
            yield f"{path}{key}", value
            yield from walk(value, f"{path}{key}.")


def parts(node: Any) -> list[Any]:
    """Every dict below ``node``, listed first so that each may be changed."""
    return [value for _, value in walk(node) if isinstance(value, dict)]


def at(node: Any, key: str) -> Any:
    """The value under a dotted key, or ``None``."""
    for name in key.split("."):
        if isinstance(node, list | tuple):
            node = node[int(name)] if name.isdigit() and int(name) < len(node) else None
        else:
            node = node.get(name) if hasattr(node, "get") else None
    return node


def is_under(key: str, place: str) -> bool:
    """Whether the dotted ``key`` is ``place`` or lies below it."""
    return key == place or key.startswith(f"{place}.")
