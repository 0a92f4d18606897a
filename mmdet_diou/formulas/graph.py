"""A traced formula as plain data: a list of operations, each on the results of earlier ones."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

# ``(operation, *arguments)``. An argument is the position of an earlier node, except in a leaf.
Node = tuple[Any, ...]

# A leaf's one argument is the number of a coordinate or an option, or the constant itself.
# ``scale`` is explained in :mod:`mmdet_diou.formulas.units`.
LEAVES = frozenset({"pred", "target", "option", "constant", "scale"})
COMPARISONS = frozenset({"lt", "le", "eq", "ne"})
LOGIC = frozenset({"and", "or", "not"})
CONDITIONS = COMPARISONS | LOGIC
# ``divisor`` is its argument, or infinity where that vanishes, so that a quotient there is 0.
# Adding an epsilon instead would make the result depend on the unit of length.
# ``mean`` is the running mean of its first argument; the others are its momentum and its start.
ARITY = {
    **dict.fromkeys(("neg", "abs", "sign", "exp", "log", "sqrt", "divisor", "detach", "not"), 1),
    **dict.fromkeys(("add", "sub", "mul", "div", "pow", "atan2", "minimum", "maximum"), 2),
    **dict.fromkeys((*COMPARISONS, "and", "or"), 2),
    **dict.fromkeys(("where", "mean"), 3),
}
# A divisor no larger than this vanishes.
NEGLIGIBLE = 2.0**-100
# The shipped formulas have about 100. Compiling takes longer for each one.
MOST_OPERATIONS = 2000


def arguments(node: Node) -> Node:
    """The positions of the nodes that ``node`` reads."""
    return () if node[0] in LEAVES else node[1:]


@dataclass(frozen=True)
class Graph:
    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]

    def __hash__(self) -> int:
        return hash(self.text)

    @classmethod
    def needed_for(cls, nodes: Sequence[Node], outputs: Iterable[int]) -> "Graph":
        """The nodes that the outputs need, depth first, whatever order they were made in."""
        outputs = tuple(outputs)
        places: dict[int, int] = {}
        kept: list[Node] = []
        stack = list(reversed(outputs))
        while stack:
            node = nodes[stack[-1]]
            if waiting := [each for each in arguments(node) if each not in places]:
                stack.extend(reversed(waiting))
            elif (position := stack.pop()) not in places:
                places[position] = len(kept)
                kept.append(node if node[0] in LEAVES else (node[0], *map(places.get, node[1:])))
        return cls(tuple(kept), tuple(places[each] for each in outputs))

    def has(self, operation: str) -> bool:
        return any(node[0] == operation for node in self.nodes)

    @cached_property
    def text(self) -> str:
        """Such as ``pred 0; target 0; sub 0 1; return 2``. It is parsed, and never run."""
        steps = (*self.nodes, ("return", *self.outputs))
        return "; ".join(" ".join(map(str, step)) for step in steps)

    @classmethod
    def from_text(cls, text: str, options: int) -> "Graph":
        """The graph of a formula with so many numbers as options. Other text is a ValueError."""
        *steps, (last, *outputs) = (step.split() for step in text.split(";"))
        if last != "return" or len(steps) > MOST_OPERATIONS:
            raise ValueError("its graph is cut short, or too long")
        inputs = {"pred": 4, "target": 4, "option": options}
        nodes: list[Node] = []
        for operation, *words in steps:
            if operation == "constant" and len(words) == 1 and math.isfinite(float(words[0])):
                nodes.append((operation, float(words[0])))
            elif len(words) == (1 if operation in inputs else ARITY.get(operation)):
                nodes.append((operation, *_below(inputs.get(operation, len(nodes)), words)))
            else:
                raise ValueError(f"{' '.join([operation, *words])!r} is not an operation")
        return cls(tuple(nodes), _below(len(nodes), outputs))


def _below(limit: int, words: list[str]) -> tuple[int, ...]:
    numbers = tuple(map(int, words))
    if not all(0 <= number < limit for number in numbers):
        raise ValueError("its graph reads a value that it does not have")
    return numbers
