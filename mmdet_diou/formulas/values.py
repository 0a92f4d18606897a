"""What a formula computes with: stand-ins for numbers, which record what is done to them."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from mmdet_diou.formulas.graph import CONDITIONS, arguments

if TYPE_CHECKING:
    from mmdet_diou.formulas.tape import Tape

Number: TypeAlias = "Value | float"

USE_OUR_FUNCTIONS = (
    "A formula cannot call numpy, torch or math on a box or an option. Use + - * / ** abs, and "
    "exp, log, sqrt, atan2, minimum, maximum, where and detach from mmdet_diou.formulas."
)
_USE_WHERE = (
    "Python's if, and, or, not, min and max cannot depend on a box, since a formula is run once "
    "for all pairs. Use where(condition, a, b), minimum and maximum from mmdet_diou.formulas, and "
    "& | ~ to join conditions."
)


class Untraceable(TypeError):
    """A formula did something that cannot be recorded. The message is the cure."""


def _operator(operation: str, reflected: bool = False) -> Callable[[Value, Number], Value]:
    def method(self: Value, other: Number) -> Value:
        return self.tape.apply(operation, *((other, self) if reflected else (self, other)))

    return method


class Value:
    """A number or a condition, for any one pair of boxes."""

    def __init__(self, tape: Tape, position: int) -> None:
        self.tape, self.position = tape, position
        self.node = tape.nodes[position]
        self.operation: str = self.node[0]
        self.arguments: list[Value] = [tape.values[each] for each in arguments(self.node)]
        self.is_condition = self.operation in CONDITIONS
        self.reads_boxes: bool = self.operation in ("pred", "target", "mean") or any(
            each.reads_boxes for each in self.arguments
        )
        # Its value, where that follows from constants alone.
        self.known: float | None = None

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", reflected=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", reflected=True)
    __le__, __ge__ = _operator("le"), _operator("le", reflected=True)
    __and__ = __rand__ = _operator("and")
    __or__ = __ror__ = _operator("or")
    __eq__: Any = _operator("eq")
    __ne__: Any = _operator("ne")

    def __truediv__(self, other: Number) -> Value:
        return self.tape.apply("div", self, self.tape.apply("divisor", other))

    def __rtruediv__(self, other: Number) -> Value:
        return self.tape.lift(other) / self

    def __neg__(self) -> Value:
        return self.tape.apply("neg", self)

    def __pos__(self) -> Value:
        return self

    def __abs__(self) -> Value:
        return self.tape.apply("abs", self)

    def __invert__(self) -> Value:
        return self.tape.apply("not", self)

    def __bool__(self) -> bool:
        if self.reads_boxes:
            raise Untraceable(_USE_WHERE)
        return self.tape.decide(self)

    def __repr__(self) -> str:
        return "<a value for each pair>" if self.reads_boxes else "<an option>"

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Untraceable(USE_OUR_FUNCTIONS)

    __float__ = __int__ = __array__ = __array_function__ = _refuse
    # This makes numpy leave ``np.float32(2) * value`` to us, and refuse ``np.exp(value)``.
    __array_ufunc__ = None


def _apply(operation: str, *operands: Any) -> Any:
    for operand in operands:
        if isinstance(operand, Value):
            return operand.tape.apply(operation, *operands)
    from mmdet_diou.formulas.tape import Tape

    result = Tape().apply(operation, *operands).known
    if result is None:
        raise Untraceable(f"{operation} of {', '.join(map(str, operands))} is not a finite number.")
    return result


def exp(x: Number) -> Value:
    return _apply("exp", x)


def log(x: Number) -> Value:
    """The natural logarithm: −inf at 0, so write ``log(maximum(x, 1e-6))`` where x can be 0."""
    return _apply("log", x)


def sqrt(x: Number) -> Value:
    """The square root. Its gradient at 0 is 0."""
    return _apply("sqrt", x)


def atan2(y: Number, x: Number) -> Value:
    """The angle of the point (x, y), from −π to π; 0 at the origin. atan(t) is atan2(t, 1)."""
    return _apply("atan2", y, x)


def minimum(a: Number, b: Number) -> Value:
    """The smaller. Where they are equal each gets half of the gradient, as in torch."""
    return _apply("minimum", a, b)


def maximum(a: Number, b: Number) -> Value:
    """The larger. Where they are equal each gets half of the gradient, as in torch."""
    return _apply("maximum", a, b)


def where(condition: Number, a: Number, b: Number) -> Value:
    """``a`` where the condition holds, else ``b``. A NaN in the side not taken does no harm."""
    return _apply("where", condition, a, b)


def detach(x: Number) -> Value:
    """``x``, held constant in the gradient."""
    return _apply("detach", x)


def running_mean(x: Value, momentum: Number, start: float = 1.0) -> Value:
    """The mean of ``x`` over the pairs seen in training, which has no gradient.

    Each optimiser step moves it by the share ``momentum`` towards that step's mean. A registered
    loss keeps it, and saves it in checkpoints. Anywhere else it is ``start``.
    """
    if not (isinstance(x, Value) and x.reads_boxes and isinstance(start, Real)):
        raise Untraceable("running_mean takes a value of the boxes, and a plain number as start.")
    if x.tape.lift(momentum).reads_boxes:
        raise Untraceable("running_mean's momentum is a number or an option, not a box's value.")
    return _apply("mean", x, momentum, start)
