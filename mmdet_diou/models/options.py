"""The message for a config key that a component does not take."""

import inspect
from collections.abc import Iterable, Mapping

from mmdet_diou.errors import UserError, suggest


def refuse_stray_keys(
    component: object, stray: Iterable[str], left_by: Mapping[str, str], options: Iterable[str] = ()
) -> None:
    """``left_by`` names, for keys that a base config may leave behind, what they belong to.

    ``options`` are keys that the component takes beside the arguments of its class.
    """
    for key in stray:
        owners = type(component).__mro__
        known = {name for owner in owners for name in inspect.getfullargspec(owner).args[1:]}
        cure = suggest(key, {*known, *options})
        if key in left_by:
            cure = (
                f"It is left over from {left_by[key]}: remove it or, if it comes from a base "
                "config, add _delete_=True beside the new type."
            )
        raise UserError(f"mmdet_diou.{type(component).__name__} takes no {key!r}. {cure}")
