"""What can be proved of a formula from its graph, for the shortcuts that rely on it.

Trying sample boxes would miss a ``where`` that none of them meets. A proof can fail for a formula
that has the property, which costs only the shortcut.
"""

import math
from collections.abc import Callable
from typing import Any

from mmdet_diou.formulas import units
from mmdet_diou.formulas.graph import LEAVES, Graph, Node
from mmdet_diou.formulas.pair import Pair
from mmdet_diou.formulas.tape import Tape
from mmdet_diou.formulas.values import Value

Bounds = tuple[float, float]
_ANY, _NOT_NEGATIVE = (-math.inf, math.inf), (0.0, math.inf)
# A constant up to this, added to a length or compared with it, is there only to keep it from 0.
_LARGEST_EPSILON = 1e-5


def needs_pixels(graph: Graph) -> bool:
    """Whether the unit of length may matter by more than an epsilon."""
    tape = Tape()

    def without_epsilon(node: Node, operands: list[Value]) -> Value | None:
        if node[0] not in ("add", "sub", "minimum", "maximum", "lt", "le"):
            return None
        tiny = (each.known is not None and abs(each.known) <= _LARGEST_EPSILON for each in operands)
        return tape.apply(node[0], *(0 if t else v for t, v in zip(tiny, operands, strict=True)))

    return units.depends_on_unit(tape.graph(tape.replay(graph, without_epsilon)))


def symmetric(graph: Graph) -> bool:
    """Whether swapping prediction and target leaves the output as it is."""
    numbers: dict[Any, int] = {}

    def signed_form(swap: dict[str, str]) -> tuple[int, int]:
        """A sign and a number, which are equal for expressions that differ only in order."""
        forms: list[tuple[int, int]] = []
        for operation, *rest in graph.nodes:
            if operation in LEAVES:
                sign, form = 1, (swap.get(operation, operation), *rest)
            else:
                sign, form = _normal_form(operation, [forms[each] for each in rest])
            forms.append((sign, numbers.setdefault(form, len(numbers))))
        return forms[graph.outputs[0]]

    return signed_form({}) == signed_form({"pred": "target", "target": "pred"})


def _normal_form(operation: str, operands: list[tuple[int, int]]) -> tuple[int, Any]:
    signs, forms = zip(*operands, strict=True)
    if operation in ("add", "sub"):
        second = -signs[1] if operation == "sub" else signs[1]
        terms = sorted([(forms[0], signs[0]), (forms[1], second)])
        return terms[0][1], ("add", terms[0][0], terms[1][0], terms[0][1] * terms[1][1])
    if operation in ("mul", "div"):
        return signs[0] * signs[1], (operation, *(sorted(forms) if operation == "mul" else forms))
    if operation in ("neg", "divisor", "detach", "sign", "atan2"):
        return signs[0], (operation, forms[0], *operands[1:])
    if operation == "abs":
        return 1, (operation, *forms)
    if operation in ("minimum", "maximum", "eq", "ne", "and", "or"):
        operands = sorted(operands)
    return 1, (operation, *operands)


def summands(value: Value, iou: Value) -> list[tuple[int, Value]]:
    """``value`` as a sum of signed terms, taken apart as far as constants and ``iou`` lie."""
    sums: dict[int, list[tuple[int, Value]]] = {}
    signs = {"add": (1, 1), "sub": (1, -1), "neg": (-1,)}
    for step in value.tape.values[: value.position + 1]:
        terms = [
            (outer * inner, term)
            for outer, operand in zip(signs.get(step.operation, ()), step.arguments, strict=False)
            for inner, term in sums[operand.position]
        ]
        apart = any(term is iou or term.known is not None for _, term in terms)
        # A sum that reuses its own parts could otherwise double in length at each step.
        sums[step.position] = terms if apart and len(terms) <= 64 else [(1, step)]
    return sums[value.position]


def never_above_iou(graph: Graph) -> bool:
    """Whether the loss is at least 1 − IoU, by the least that each of its terms can be."""
    tape = Tape()
    pair, (loss,) = Pair.on(tape), tape.replay(graph)
    iou, gap = pair.iou, 1 - pair.iou
    bounds = _bounds(tape, pair)

    def factors(value: Value) -> list[tuple[Value, Bounds]]:
        """Each way to read ``value`` as another value times something within bounds."""
        if value.operation == "mul":
            a, b = value.arguments
            return [(a, bounds[b.position]), (b, bounds[a.position])]
        if value.operation == "pow" and value.arguments[0] is iou:
            return [(iou, (0.0, 1.0))] if bounds[value.arguments[1].position][0] >= 1 else []
        return []

    at_most_iou = {iou.position}
    for value in tape.values:
        if any(v.position in at_most_iou and 0 <= lo <= hi <= 1 for v, (lo, hi) in factors(value)):
            at_most_iou.add(value.position)

    # The loss less (1 − IoU) is at least constant + slope × IoU.
    constant, slope = -1.0, 1.0
    for sign, term in summands(loss, iou):
        if term is iou or (sign < 0 and term.position in at_most_iou):
            slope += sign
        elif sign > 0 and any(v is gap and low >= 1 for v, (low, _) in factors(term)):
            constant, slope = constant + 1, slope - 1
        else:
            constant += min(sign * end for end in bounds[term.position])
    return constant + min(0, slope) >= 0


def _times(a: Bounds, b: Bounds) -> Bounds:
    products = [x * y if x and y else 0.0 for x in a for y in b]
    return min(products), max(products)


def _absolute(a: Bounds) -> Bounds:
    return max(0.0, a[0], -a[1]), max(-a[0], a[1])


def _over(a: Bounds, b: Bounds) -> Bounds:
    return _times(a, (0.0, 1 / b[0] if b[0] else math.inf)) if b[0] >= 0 else _ANY


def _power(base: Bounds, exponent: Bounds) -> Bounds:
    if base[0] < 0:
        return _ANY
    return (0.0, 1.0) if base[1] <= 1 and exponent[0] >= 0 else _NOT_NEGATIVE


_BOUNDS: dict[str, Callable[..., Bounds]] = {
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "sub": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "neg": lambda a: (-a[1], -a[0]),
    "mul": _times,
    "div": _over,
    "divisor": lambda a: a,
    "detach": lambda a: a,
    "abs": _absolute,
    "minimum": lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    "maximum": lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    "where": lambda _, a, b: (min(a[0], b[0]), max(a[1], b[1])),
    "exp": lambda a: (float(a[0] >= 0), 1.0 if a[1] <= 0 else math.inf),
    "sqrt": lambda a: _power(a, (0.5, 0.5)),
    "pow": _power,
    "atan2": lambda y, x: (-math.pi, math.pi),
}


def _bounds(tape: Tape, pair: Pair) -> list[Bounds]:
    """The range of each value on the tape, by interval arithmetic from facts of geometry."""
    sides = [side for box in (pair.pred, pair.target, pair.enclosing) for side in (box.w, box.h)]
    areas = pair.intersection, pair.union, pair.enclosing.area - pair.union
    facts = {value.position: _NOT_NEGATIVE for value in (*sides, *areas)}
    facts |= {value.position: (0.0, 1.0) for value in (pair.iou, pair.distance)}
    bounds: list[Bounds] = []
    for value in tape.values:
        operands = [bounds[each.position] for each in value.arguments]
        if value.operation == "mul" and value.arguments[0] is value.arguments[1]:
            operands = [_absolute(operands[0])] * 2
        found = _BOUNDS[value.operation](*operands) if value.operation in _BOUNDS else _ANY
        if value.known is not None:
            found = value.known, value.known
        bounds.append(facts.get(value.position, found))
    return bounds
