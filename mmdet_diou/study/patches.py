"""The difference between two configs, carried over to a third."""

import copy
from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any

from mmdet_diou.errors import UserError

Place = tuple[Any, ...]  # keys and list indices, from the top of a config down
ABSENT: Any = object()


def place_of(key: str) -> Place:
    return tuple(int(part) if part.isdecimal() else part for part in key.split("."))


def value_at(node: Any, place: Place) -> Any:
    try:
        return reduce(lambda inner, key: inner[key], place, node)
    except (KeyError, IndexError, TypeError):
        return ABSENT


def difference(old: Any, new: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    """Each smallest part of ``new`` that ``old`` has otherwise, or ``ABSENT`` for one it lacks."""
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in {**old, **new}:
            yield from difference(old.get(key, ABSENT), new.get(key, ABSENT), (*place, key))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (before, after) in enumerate(zip(old, new, strict=True)):
            yield from difference(before, after, (*place, index))
    elif old != new:
        yield place, new


def patched(cfg: Any, patch: Mapping[Place, Any]) -> Any:
    """A copy of ``cfg``."""
    cfg = cfg.copy()
    for place, value in patch.items():
        parent = value_at(cfg, place[:-1])
        if value_at(parent, place[-1:]) == value:
            continue
        try:
            if value is ABSENT:
                parent.pop(place[-1])
            else:
                parent[place[-1]] = copy.deepcopy(value)
        except (IndexError, TypeError):
            raise UserError(
                f"The config that the study stored has no place for {'.'.join(map(str, place))}. "
                "Give another --work-dir."
            ) from None
    return cfg


def between(old: Any, new: Any) -> dict[Place, Any]:
    return dict(difference(old.to_dict(), new.to_dict()))
