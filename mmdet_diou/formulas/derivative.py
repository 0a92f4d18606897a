"""Reverse-mode differentiation: a gradient, as further operations on the same tape."""

from collections.abc import Callable, Sequence
from typing import Any

from mmdet_diou.formulas.values import Value, log, where


def _quotient(slope: Value, result: Value, _: Value, divisor: Value) -> tuple[Value, Value]:
    # One reciprocal serves every quotient with this divisor.
    by_top = slope * slope.tape.apply("div", 1, divisor)
    return by_top, -(by_top * result)


def _larger(slope: Value, _: Value, a: Value, b: Value) -> tuple[Value, Value]:
    """A tie counts half for each, so that equal boxes have no gradient."""
    share = 0.5 + 0.5 * slope.tape.apply("sign", a - b)
    return slope * share, slope * (1 - share)


def _angle(slope: Value, _: Value, y: Value, x: Value) -> tuple[Value, Value]:
    turn = slope / (x * x + y * y)
    return turn * x, -(turn * y)


def _power(slope: Value, result: Value, base: Value, exponent: Value) -> tuple[Value, Value]:
    return slope * exponent * (result / base), slope * where(base > 0, result * log(base), 0)


# From the slope in an operation's result, that result and its arguments: the slope in each
# argument. Operations that are not listed have none.
_RULES: dict[str, Callable[..., Sequence[Any]]] = {
    "add": lambda slope, result, a, b: (slope, slope),
    "sub": lambda slope, result, a, b: (slope, -slope),
    "neg": lambda slope, result, a: (-slope,),
    "mul": lambda slope, result, a, b: (slope * b, slope * a),
    "div": _quotient,
    "divisor": lambda slope, result, a: (slope,),
    "abs": lambda slope, result, a: (slope * slope.tape.apply("sign", a),),
    "maximum": _larger,
    "minimum": lambda *given: _larger(*given)[::-1],
    "where": lambda slope, result, test, a, b: (0, where(test, slope, 0), where(test, 0, slope)),
    "exp": lambda slope, result, a: (slope * result,),
    "log": lambda slope, result, a: (slope / a,),
    "sqrt": lambda slope, result, a: (0.5 * slope / result,),
    "pow": _power,
    "atan2": _angle,
}
# These can give inf or NaN for finite arguments.
_PARTIAL = frozenset({"exp", "log", "sqrt", "pow"})


def gradient(output: Value, inputs: Sequence[Value]) -> list[Value]:
    """The slope of ``output`` in each of ``inputs``."""
    tape, steps = output.tape, output.tape.values[: output.position + 1]
    ends = {each.position for each in inputs}
    varying, unsafe = set(ends), set()
    for value in steps:
        if value.operation in _RULES and any(a.position in varying for a in value.arguments):
            varying.add(value.position)
        if value.operation in _PARTIAL or any(a.position in unsafe for a in value.arguments):
            unsafe.add(value.position)
    # The side that a `where` did not take gets a slope of 0, and 0 times its NaN would be NaN.
    guarded = any(value.operation == "where" and value.position in unsafe for value in steps)

    varying -= ends
    slopes = {output.position: tape.lift(1)}
    for value in reversed(steps):
        if value.position not in slopes or value.position not in varying:
            continue
        slope = slopes[value.position]
        parts = _RULES[value.operation](slope, value, *value.arguments)
        for argument, part in zip(value.arguments, parts, strict=True):
            if guarded and value.position in unsafe:
                part = where(slope == 0, 0, part)
            slopes[argument.position] = tape.lift(part) + slopes.get(argument.position, 0)
    return [slopes.get(each.position, tape.lift(0)) for each in inputs]
