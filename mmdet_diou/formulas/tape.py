"""Builds a graph: each operation is simplified, and recorded once however often it is asked for."""

import contextlib
import math
import operator
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any

from mmdet_diou.formulas.graph import CONDITIONS, LEAVES, LOGIC, NEGLIGIBLE, Graph, Node
from mmdet_diou.formulas.values import USE_OUR_FUNCTIONS, Number, Untraceable, Value

_COMMUTATIVE = frozenset({"add", "mul", "minimum", "maximum", "eq", "ne", "and", "or"})
# Whole powers up to this are written as products.
_LONGEST_PRODUCT = 16
_ON_CONSTANTS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs")},
    **{name: getattr(operator, name) for name in ("lt", "le", "eq", "ne")},
    **{name: getattr(math, name) for name in ("exp", "log", "sqrt", "pow", "atan2")},
    "div": operator.truediv,
    "minimum": min,
    "maximum": max,
    "sign": lambda x: (x > 0) - (x < 0),
    "divisor": lambda x: x if abs(x) > NEGLIGIBLE else math.inf,
    "detach": lambda x: x,
    "and": lambda a, b: a and b,
    "or": lambda a, b: a or b,
    "not": operator.not_,
}

# Given a node and its arguments on the new tape: what takes its place, or None to keep it.
Replacement = Callable[[Node, list[Value]], "Number | None"]


class Tape:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.values: list[Value] = []
        self._positions: dict[Node, int] = {}

    def graph(self, outputs: Iterable[Number]) -> Graph:
        return Graph.needed_for(self.nodes, [self.lift(each).position for each in outputs])

    def replay(self, graph: Graph, replace: Replacement = lambda node, _: None) -> list[Value]:
        """Record ``graph`` here, and return its outputs."""
        values: list[Value] = []
        for node in graph.nodes:
            operands = [] if node[0] in LEAVES else [values[each] for each in node[1:]]
            value = replace(node, operands)
            if value is None:
                value = self.apply(node[0], *operands) if operands else self.leaf(*node)
            values.append(self.lift(value))
        return [values[each] for each in graph.outputs]

    def decide(self, condition: Value) -> bool:
        """The answer to Python's ``if`` on a value that depends on no box."""
        raise NotImplementedError("Only a formula that is being traced can branch.")

    def leaf(self, operation: str, argument: float = 0) -> Value:
        value = self._record((operation, argument))
        if operation == "constant":
            value.known = argument
        return value

    def lift(self, value: Any) -> Value:
        if isinstance(value, Value):
            if value.tape is not self:
                raise Untraceable("A formula cannot keep a value from one call to the next.")
            return value
        if not isinstance(value, Real):
            kind = type(value).__name__
            raise Untraceable(f"A number is needed here, not a {kind}. {USE_OUR_FUNCTIONS}")
        if not math.isfinite(value):
            raise Untraceable(f"A formula's constants must be finite, and one is {value}.")
        return self.leaf("constant", float(value) + 0.0)  # Adding 0 turns −0 into 0.

    def as_number(self, value: Any) -> Value:
        value = self.lift(value)
        return self.apply("where", value, 1, 0) if value.is_condition else value

    def as_condition(self, value: Any) -> Value:
        value = self.lift(value)
        return value if value.is_condition else self.apply("ne", value, 0)

    def apply(self, operation: str, *given: Any) -> Value:
        conditions = len(given) if operation in LOGIC else int(operation == "where")
        operands = [*map(self.as_condition, given[:conditions])]
        operands += map(self.as_number, given[conditions:])
        known = _fold(operation, operands)
        if known is not None and operation not in CONDITIONS:
            return self.lift(known)
        if (simpler := self._simplified(operation, *operands)) is not None:
            return self.lift(simpler)
        node = (operation, *(each.position for each in operands))
        if operation in _COMMUTATIVE and (operation, node[2], node[1]) in self._positions:
            node = (operation, node[2], node[1])
        value = self._record(node)
        value.known = known
        return value

    def _record(self, node: Node) -> Value:
        if node not in self._positions:
            self._positions[node] = len(self.nodes)
            self.nodes.append(node)
            self.values.append(Value(self, len(self.values)))
        return self.values[self._positions[node]]

    def _simplified(self, operation: str, a: Value, *others: Value) -> "Number | None":
        """Something cheaper with the same result for finite numbers, if there is one."""
        if operation == "neg" and a.operation == "neg":
            return a.arguments[0]
        if operation == "where":
            if a.known is not None or others[0] is others[1]:
                return others[0] if a.known else others[1]
            return None
        if len(others) != 1:
            return None
        (b,) = others
        if operation in ("add", "sub"):
            return _simpler_sum(a, b, operation == "sub")
        if operation in ("and", "or"):
            for fixed, other in ((a, b), (b, a)):
                if fixed.known is not None:
                    return other if bool(fixed.known) == (operation == "and") else fixed
        if operation == "mul":
            for fixed, other in ((a, b), (b, a)):
                if fixed.known == 0:
                    return fixed
                if fixed.known in (1, -1):
                    return other if fixed.known == 1 else -other
                if fixed.operation == "neg":
                    return -(fixed.arguments[0] * other)
        if operation == "div" and (a.known == 0 or b.known == 1):
            return a
        if operation == "pow" and b.known is not None:
            return _simpler_power(a, b.known)
        return None


def _fold(operation: str, operands: list[Value]) -> float | None:
    if operation in _ON_CONSTANTS and all(each.known is not None for each in operands):
        with contextlib.suppress(ArithmeticError, ValueError):
            result = float(_ON_CONSTANTS[operation](*(each.known for each in operands)))
            return result if math.isfinite(result) else None
    return None


def _simpler_sum(a: Value, b: Value, subtract: bool) -> Value | None:
    if b.known == 0:
        return a
    if a.known == 0:
        return -b if subtract else b
    if b.operation == "neg":
        return a + b.arguments[0] if subtract else a - b.arguments[0]
    if a.operation == "neg":
        return -(a.arguments[0] + b) if subtract else b - a.arguments[0]
    return None


def _simpler_power(base: Value, exponent: float) -> "Number | None":
    if exponent < 0:
        return 1 / base**-exponent
    if exponent == 0.5:
        return base.tape.apply("sqrt", base)
    if exponent in (0, 1):
        return base if exponent else 1
    if exponent.is_integer() and exponent <= _LONGEST_PRODUCT:
        root = base ** (exponent // 2)
        return root * root * base if exponent % 2 else root * root
    return None
