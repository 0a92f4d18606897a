"""Run a formula on stand-ins, to get its graph.

Options are inputs of the graph, so that changing one compiles nothing. Python's ``if`` on an option
still works: the formula is run once for each way through it, and the results are joined by
``where``. A way that ends in a ValueError is a refusal of those options.
"""

import functools
import itertools
import operator
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from mmdet_diou.errors import UserError
from mmdet_diou.formulas.graph import MOST_OPERATIONS, Graph
from mmdet_diou.formulas.options import Option
from mmdet_diou.formulas.pair import Box, Pair
from mmdet_diou.formulas.tape import Tape
from mmdet_diou.formulas.values import USE_OUR_FUNCTIONS, Untraceable, Value, where

_MOST_BRANCHES = 64
_MEMBERS: dict[type, str] = {
    Box: "x1 y1 x2 y2 w h cx cy area scaled",
    Pair: "pred target enclosing intersection union iou dx dy distance",
}


@dataclass(frozen=True)
class Trace:
    loss: Graph
    # For each of the messages, a condition on the options under which they are refused.
    refusals: Graph
    messages: tuple[str, ...]


class _BranchingTape(Tape):
    def __init__(self, run: Callable[[Tape], Value]) -> None:
        super().__init__()
        self._run = run
        self._answers: dict[int, bool] = {}  # to the conditions met on this way, by position
        self._branches = 0
        self.refusals: list[tuple[Value, str]] = []

    def decide(self, condition: Value) -> bool:
        condition = self.as_condition(condition)
        if condition.known is not None:
            return bool(condition.known)
        if condition.position not in self._answers:
            self._branches += 1
            if self._branches > _MOST_BRANCHES:
                raise Untraceable(
                    f"A formula can branch on its options {_MOST_BRANCHES} times at most, so a "
                    "loop cannot depend on one."
                )
        return self._answers.setdefault(condition.position, True)

    def explore(self, answers: Mapping[int, bool]) -> Value | None:
        """The result over all ways that begin with ``answers``; None if each is refused."""
        way = self._answers = dict(answers)
        try:
            result = self._run(self)
        except (ValueError, AssertionError) as error:
            if not way:
                raise
            held = [self.values[at] if yes else ~self.values[at] for at, yes in way.items()]
            message = str(error) or traceback.extract_tb(error.__traceback__)[-1].line or "refused"
            self.refusals.append((functools.reduce(operator.and_, held), message))
            result = None
        steps = list(way.items())
        for depth in reversed(range(len(answers), len(steps))):
            position = steps[depth][0]
            other = self.explore({**dict(steps[:depth]), position: False})
            if result is None or other is None:
                result = other if result is None else result
            else:
                result = where(self.values[position], result, other)
        return result


def trace(function: Callable[..., Any], defaults: Mapping[str, Option]) -> Trace:
    def run(tape: Tape) -> Value:
        result = function(Pair.on(tape), **_stand_ins(tape, defaults))
        if not isinstance(result, Value):
            raise Untraceable(f"It must return the loss of the pair, not {result!r}.")
        return tape.as_number(result)

    tape = _BranchingTape(run)
    try:
        loss = tape.explore({})
    except Exception as error:
        raise UserError(_explained(function, error)) from error
    graph = tape.graph([0 if loss is None else loss])
    if not graph.has("pred"):
        cause = tape.refusals[0][1] if loss is None else "It does not depend on pair.pred."
        raise UserError(f"The formula {function.__name__} gives no loss. {cause}")
    if len(graph.nodes) > MOST_OPERATIONS:
        raise UserError(
            f"The formula {function.__name__} has {len(graph.nodes):,} operations, and the most "
            f"is {MOST_OPERATIONS:,}."
        )
    refusals = tape.graph(condition for condition, _ in tape.refusals)
    return Trace(graph, refusals, tuple(message for _, message in tape.refusals))


def _stand_ins(tape: Tape, defaults: Mapping[str, Option]) -> dict[str, Any]:
    leaves = (tape.leaf("option", number) for number in itertools.count())
    return {
        name: tuple(next(leaves) for _ in value) if isinstance(value, tuple) else next(leaves)
        for name, value in defaults.items()
    }


def _explained(function: Callable[..., Any], error: Exception) -> str:
    """Names the last line that ran in the formula's own file, and the cure."""
    code = function.__code__
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename == code.co_filename]
    line, text = (own[-1].lineno, own[-1].line) if own else (code.co_firstlineno, "")
    cure = str(error)
    owner = type(getattr(error, "obj", None))
    if isinstance(error, AttributeError) and owner in _MEMBERS:
        cure = f"A {owner.__name__.lower()} has no {error.name!r}. It has {_MEMBERS[owner]}."
    elif not isinstance(error, Untraceable | UserError):
        cure = f"{type(error).__name__}: {cure.splitlines()[0] if cure else ''}"
        if isinstance(error, TypeError) or owner is Value:
            cure += f"\n{USE_OUR_FUNCTIONS}"
    quoted = f"\n    {text}\n" if text else " "
    return f"{code.co_filename}, line {line}, in the formula {function.__name__}:{quoted}{cure}"
