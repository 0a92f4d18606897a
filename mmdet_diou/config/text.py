"""Write a config as a file of plain values, and read such a file without running it."""

import ast
import math
from collections.abc import Callable, Mapping
from keyword import iskeyword
from pathlib import PurePath
from typing import Any

_LINE_WIDTH = 100
_CALLS: dict[str, Callable[..., Any]] = {"dict": dict, "float": float, "range": range}


def _is_keyword_argument(key: object) -> bool:
    # Python normalises other letters in a name, which would change the key.
    return isinstance(key, str) and key.isascii() and key.isidentifier() and not iskeyword(key)


def _rendered(value: Any, indent: int, lead: int) -> str:
    """``value`` as source, on one line if that fits after ``lead`` characters of its own line."""
    if hasattr(value, "tolist"):  # numpy's arrays and numbers
        value = value.tolist()
    if isinstance(value, Mapping):
        if all(map(_is_keyword_argument, value)):
            opening, items, closing = "dict(", [(f"{k}=", v) for k, v in value.items()], ")"
        else:
            opening, items, closing = (
                "{",
                [(f"{_rendered(k, 0, 0)}: ", v) for k, v in value.items()],
                "}",
            )
    elif isinstance(value, list | tuple):
        opening, closing = "[]" if isinstance(value, list) else "()"
        items = [("", item) for item in value]
    elif isinstance(value, float):
        return repr(float(value)) if math.isfinite(value) else f"float('{value}')"
    elif isinstance(value, str | PurePath):
        # mmengine fills in `{{...}}` before it parses a file, even inside a string.
        return repr(str(value)).replace("{{", r"{\x7b")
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


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Call(ast.Name(name), args, keywords) if name in _CALLS:
            named = {each.arg: _value(each.value) for each in keywords if each.arg}
            if len(named) == len(keywords):
                return _CALLS[name](*map(_value, args), **named)
        case ast.Dict(keys, values) if None not in keys:
            return {_value(k): _value(v) for k, v in zip(keys, values, strict=True) if k}
        case ast.List(items):
            return list(map(_value, items))
        case ast.Tuple(items):
            return tuple(map(_value, items))
    return ast.literal_eval(node)


def parse(text: str) -> dict[str, Any]:
    """What :func:`render` was given.

    Raises:
        ValueError: If ``text`` does anything but give plain values to names.
    """
    try:
        statements = ast.parse(text).body
    except SyntaxError as error:
        raise ValueError(f"line {error.lineno}: {error.msg}") from error
    config: dict[str, Any] = {}
    for statement in statements:
        try:
            match statement:
                case ast.Assign(targets) if all(isinstance(each, ast.Name) for each in targets):
                    config |= {ast.unparse(each): _value(statement.value) for each in targets}
                case _:
                    raise ValueError
        except (TypeError, ValueError) as error:
            raise ValueError(f"line {statement.lineno} is code, not a plain value") from error
    if "_base_" in config:
        raise ValueError("it has a _base_")
    return config
