"""The gradient that training uses, for a box given as centre and size."""

from mmdet_diou.formulas import Formula, Value, programs
from mmdet_diou.formulas.tape import Tape


def true_gradient(tape: Tape, formula: Formula) -> list[Value]:
    """The loss's slopes in ``cx, cy, w, h``."""
    # These boxes have a size near 1 as they are.
    graph = programs.loss_and_gradient(formula)
    _, x1, y1, x2, y2 = programs.substituted(tape, graph, {("scale", 0): 1})
    return [x1 + x2, y1 + y2, 0.5 * (x2 - x1), 0.5 * (y2 - y1)]
