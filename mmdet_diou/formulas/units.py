"""Rewrite a graph to compute on boxes of a size near 1, so that no area overflows or vanishes.

The leaf ``scale`` is the power of two that takes a pair to that size. Multiplying by it is exact. A
value of degree d (a length has 1, an area 2, a ratio 0) then comes out ``scale ** d`` times too
large, and is put right only where it has to be: as the argument of ``exp``, say, or as an output.
A result that never has to be put right cannot depend on the unit of length, which proves a formula
scale-invariant.
"""

from mmdet_diou.formulas.graph import COMPARISONS, LEAVES, Graph
from mmdet_diou.formulas.tape import Tape
from mmdet_diou.formulas.values import Value, log, where

# A value as a sum of terms, by degree. Sums stay apart as long as they can, so that a formula's
# one term in pixels does not bring the others into pixels. Zero has no terms.
Terms = dict[float, Value]
# In place of a degree: the multiple of log(1 / scale) that a logarithm lacks.
_LOGARITHM = float("inf")
# These commute with scaling, if their arguments have one degree. The first keep that degree.
_KEEPING = frozenset({"abs", "minimum", "maximum", "divisor", "detach"})
_CANCELLING = COMPARISONS | {"sign", "atan2"}


def on_scaled_boxes(graph: Graph) -> Graph:
    """The same outputs, each of which is NaN where ``scale`` is."""
    rewriter = _Rewriter()
    nan = rewriter.scale - rewriter.scale
    return rewriter.tape.graph(
        rewriter.in_pixels(terms) + (0 if any(terms) else nan) for terms in rewriter.outputs(graph)
    )


def depends_on_unit(graph: Graph) -> bool:
    """False only if the outputs are the same in every unit of length."""
    rewriter = _Rewriter(scale_boxes=False)
    return rewriter.tape.graph(map(rewriter.in_pixels, rewriter.outputs(graph))).has("scale")


class _Rewriter:
    def __init__(self, scale_boxes: bool = True) -> None:
        self.tape = Tape()
        self.scale = self.tape.leaf("scale")
        self.unit = self.tape.apply("div", 1, self.scale)
        self._on_boxes = self.scale if scale_boxes else self.tape.lift(1)

    def outputs(self, graph: Graph) -> list[Terms]:
        values: list[Terms] = []
        for operation, *rest in graph.nodes:
            if operation in ("pred", "target"):
                terms: Terms = {1: self.tape.leaf(operation, *rest) * self._on_boxes}
            elif operation in LEAVES:
                terms = {0: self.tape.leaf(operation, *rest)}
            else:
                terms = self._apply(operation, *(values[each] for each in rest))
            values.append({d: t for d, t in terms.items() if t.known != 0 or t.is_condition})
        return [values[each] for each in graph.outputs]

    def in_pixels(self, terms: Terms) -> Value:
        parts = [self._term_in_pixels(degree, term) for degree, term in terms.items()]
        return sum(parts[1:], parts[0]) if parts else self.tape.lift(0)

    def _term_in_pixels(self, degree: float, term: Value) -> Value:
        if degree == _LOGARITHM:
            return term * log(self.unit)
        # A factor at a time, since their product can overflow where the result does not.
        factor = self.unit if degree > 0 else self.scale
        whole, fraction = divmod(abs(degree), 1)
        for _ in range(int(min(whole, 8))):
            term = term * factor
        rest = fraction + max(0, whole - 8)
        return term * factor**rest if rest else term

    def _alike(self, *operands: Terms) -> tuple[float, list[Value]]:
        """The operands as single values of one degree: their own if they share it, else 0."""
        degrees = {degree for terms in operands for degree in terms}
        if len(degrees) == 1 and (degree := degrees.pop()) != _LOGARITHM:
            return degree, [terms.get(degree, self.tape.lift(0)) for terms in operands]
        return 0, [self.in_pixels(terms) for terms in operands]

    def _apply(self, operation: str, *operands: Terms) -> Terms:
        tape = self.tape
        if operation in ("add", "sub", "neg"):
            degrees = dict.fromkeys(degree for terms in operands for degree in terms)
            return {d: tape.apply(operation, *(t.get(d, 0) for t in operands)) for d in degrees}
        if operation == "where":
            test, a, b = operands
            return {d: where(test[0], a.get(d, 0), b.get(d, 0)) for d in a | b}
        if operation in ("mul", "div"):
            return self._product(operation, *operands)
        if operation in _KEEPING or operation in _CANCELLING:
            degree, values = self._alike(*operands)
            return {degree if operation in _KEEPING else 0: tape.apply(operation, *values)}
        degree, (first,) = self._alike(operands[0])
        if operation == "sqrt":
            return {degree / 2: tape.apply(operation, first)}
        if operation == "log":
            return {0: log(first), _LOGARITHM: tape.lift(degree)}
        values = [self.in_pixels(terms) for terms in operands]
        if operation == "pow" and values[1].known is not None:
            return {degree * values[1].known: first ** values[1]}
        return {0: tape.apply(operation, *values)}

    def _product(self, operation: str, a: Terms, b: Terms) -> Terms:
        if operation == "mul" and len(b) > 1:
            a, b = b, a
        degree, (factor,) = self._alike(b)
        if len(b) > 1 or (_LOGARITHM in a and degree):
            own, (value,) = self._alike(a)
            a = {own: value}
        step = degree if operation == "mul" else -degree
        return {own + step: self.tape.apply(operation, term, factor) for own, term in a.items()}
