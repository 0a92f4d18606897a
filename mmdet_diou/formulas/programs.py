"""What is derived from a formula's graph: its overlap, its gradient, and the terms of its state.

A program's options are ``Bound.values``: the formula's own numbers, then its running means.
"""

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING

from mmdet_diou.formulas import proofs, units
from mmdet_diou.formulas.derivative import gradient
from mmdet_diou.formulas.graph import Graph, Node
from mmdet_diou.formulas.pair import Pair
from mmdet_diou.formulas.tape import Tape
from mmdet_diou.formulas.values import Number, Value, where

if TYPE_CHECKING:
    from mmdet_diou.formulas.record import Formula


def substituted(tape: Tape, graph: Graph, leaves: Mapping[Node, Number]) -> list[Value]:
    """The outputs of ``graph`` on ``tape``, with other values for some of its leaves."""
    return tape.replay(graph, lambda node, _: leaves.get(node))


def without_state(graph: Graph, options: int) -> tuple[Graph, list[Graph]]:
    """The graph with each running mean as one more option, and each mean's three arguments."""
    tape, means = Tape(), []

    def as_option(node: Node, operands: list[Value]) -> Value | None:
        if node[0] != "mean":
            return None
        means.append(tape.graph(operands))
        return tape.leaf("option", options + len(means) - 1)

    return tape.graph(map(tape.as_number, tape.replay(graph, as_option))), means


def _without_detach(graph: Graph) -> Graph:
    tape = Tape()
    return tape.graph(tape.replay(graph, lambda node, a: a[0] if node[0] == "detach" else None))


@functools.cache
def swapped(graph: Graph) -> Graph:
    """The same, with the target as its first box and the prediction as its second."""
    other = {"pred": "target", "target": "pred"}
    return Graph(
        tuple((other.get(name, name), *rest) for name, *rest in graph.nodes), graph.outputs
    )


@functools.cache
def value_of(graph: Graph) -> Graph:
    """The first output alone, for boxes with their corners in order and their ``scale``."""
    first = Graph.needed_for(graph.nodes, graph.outputs[:1])
    return units.on_scaled_boxes(_without_detach(first))


@functools.cache
def overlap(formula: "Formula", beta: bool = False) -> Graph:
    """1 − the loss, for boxes with their corners in order. It does not use ``scale``.

    The ones cancel before anything is computed. In floating point 1 − (1 − IoU) is not IoU, and a
    tie at a threshold would fall differently.

    Args:
        beta: takes ``pair.distance`` to the power of one more option, as DIoU-NMS does.
    """
    tape = Tape()
    pair = Pair.on(tape)
    exponent = tape.leaf("option", len(formula.defaults.values))

    def powered(node: Node, operands: list[Value]) -> Value | None:
        is_distance = node[0] == "div" and tape.apply("div", *operands) is pair.distance
        return pair.distance**exponent if beta and is_distance else None

    (loss,) = tape.replay(_without_detach(formula.loss), powered)
    terms = proofs.summands(loss, pair.iou)
    total = tape.lift(1 - sum(sign * term.known for sign, term in terms if term.known is not None))
    for sign, term in terms:
        if term.known is None:
            total = total - sign * term
    return tape.graph([total])


@functools.cache
def loss_and_gradient(formula: "Formula", side: str = "pred") -> Graph:
    """The loss, and its slopes in the four coordinates of ``side``: ``"pred"`` or ``"target"``.

    It takes boxes with their corners in either order, and their ``scale``.
    """
    tape = Tape()
    pair = Pair.on(tape)
    (loss,) = tape.replay(formula.loss)
    slopes = gradient(loss, getattr(pair, side).corners)
    in_order = _without_detach(tape.graph([loss, *slopes]))

    tape = Tape()
    given = Pair.on(tape)
    ordered = Pair(given.pred.in_order(), given.target.in_order())
    loss, *slopes = substituted(tape, in_order, ordered.as_leaves())
    box = getattr(given, side)
    inverted = box.x1 > box.x2, box.y1 > box.y2
    slopes = [where(inverted[i % 2], slopes[(i + 2) % 4], slopes[i]) for i in range(4)]
    return units.on_scaled_boxes(tape.graph([loss, *slopes]))
