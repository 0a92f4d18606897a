"""The record of a formula, from which its loss, overlap, NMS, label and colour are all derived."""

import functools
import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from mmdet_diou.errors import UserError, suggest
from mmdet_diou.formulas import programs, proofs, units
from mmdet_diou.formulas.graph import Graph
from mmdet_diou.formulas.options import MEASURES, Option, checked, checked_defaults, flattened
from mmdet_diou.formulas.pair import Pair
from mmdet_diou.formulas.tape import Tape
from mmdet_diou.formulas.tracing import Trace
from mmdet_diou.formulas.values import Value

FORMULA_LOSS = "mmdet_diou.FormulaLoss"


@dataclass(frozen=True, eq=False)
class Formula:
    """The loss of one pair of boxes. :func:`formula` makes one, and :func:`lookup` finds it."""

    name: str
    label: str
    # Called when the graph is first needed, so that listing the shipped formulas traces none.
    tracer: Callable[[], Trace] = field(repr=False)
    options: Mapping[str, Option] = field(default_factory=dict)  # the defaults
    measures: Mapping[str, str] = field(default_factory=dict)  # by option; see `measured`
    colour: str | None = None
    tex: str | None = None
    loss_type: str = FORMULA_LOSS
    summary: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.isidentifier()):
            raise UserError(f"A formula is a function with a name, not {self.name!r}. Use def.")
        if not (isinstance(self.label, str) and self.label and isinstance(self.tex, str | None)):
            raise UserError(f"{self.name}'s label and tex must be text.")
        if self.colour is not None and not re.fullmatch("#[0-9a-fA-F]{6}", str(self.colour)):
            raise UserError(f"{self.name}'s colour must be like '#0072B2', not {self.colour!r}.")

    @property
    def is_shipped(self) -> bool:
        return self.loss_type != FORMULA_LOSS

    @cached_property
    def trace(self) -> Trace:
        return self.tracer()

    @cached_property
    def _stateless(self) -> tuple[Graph, list[Graph]]:
        return programs.without_state(self.trace.loss, len(flattened(self.options)))

    @property
    def loss(self) -> Graph:
        """The graph, in which running means are further options."""
        return self._stateless[0]

    @property
    def means(self) -> list[Graph]:
        """For each running mean, a graph of three outputs: its term, momentum and start."""
        return self._stateless[1]

    @property
    def has_state(self) -> bool:
        return bool(self.means)

    @cached_property
    def uses_distance(self) -> bool:
        """Whether DIoU-NMS's β, the exponent of ``pair.distance``, has any effect."""
        return programs.overlap(self, beta=True) != programs.overlap(self)

    @cached_property
    def digest(self) -> str:
        """Changes with what is computed, and not with comments, layout, name or label."""
        content = [self.trace.loss.text, list(self.options.items()), sorted(self.measures.items())]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]

    @cached_property
    def defaults(self) -> "Bound":
        return _bound(self, tuple(self.options.values()))

    def bind(self, **options: Any) -> "Bound":
        """The formula with these options in place of its defaults."""
        if not options:
            return self.defaults
        given = self._with_defaults(options)
        for key in options:
            given[key] = checked(f"{self.name}'s {key}", given[key], self.options[key])
        return _bound(self, tuple(given.values()))

    def _with_defaults(self, options: Mapping[str, Any]) -> dict[str, Any]:
        for key in options:
            if key not in self.options:
                hint = suggest(key, self.options) if self.options else "It has no options."
                raise UserError(f"The formula {self.name} takes no {key!r}. {hint}")
        return {**self.options, **options}

    def __call__(self, pair: Pair, **options: Any) -> Value:
        """Its loss inside another formula."""
        if not isinstance(pair, Pair):
            raise UserError(
                f"A formula is called only inside another. For its value on tensors, use "
                f"mmdet_diou.ops.box_loss(pred, target, {self.name!r})."
            )
        numbers = flattened(self._with_defaults(options))
        leaves = pair.as_leaves() | {("option", i): each for i, each in enumerate(numbers)}
        return programs.substituted(pair.pred.x1.tape, self.trace.loss, leaves)[0]

    def __reduce__(self) -> tuple[Any, ...]:
        # A model is copied and pickled with its loss, also to where the function is not defined.
        from mmdet_diou.formulas.table import lookup

        return lookup, (self.name if self.is_shipped else self.to_data(),)

    def config(self, **options: Any) -> dict[str, Any]:
        """The config of its loss. A user's formula is in it, so it needs no import."""
        self.bind(**options)
        kind = {} if self.is_shipped else {"kind": self.to_data()}
        return {"type": self.loss_type, **kind, **options}

    def to_data(self) -> dict[str, Any]:
        """The whole formula as what JSON and a config can hold. It is a ``kind`` anywhere."""
        data = {
            "name": self.name,
            "label": self.label,
            "colour": self.colour,
            "tex": self.tex,
            # Not a dict, since their order matters and some writers sort keys.
            "options": json.loads(json.dumps(list(self.options.items()))),
            "measures": dict(self.measures),
            "graph": self.trace.loss.text,
            "refusals": self.trace.messages and self.trace.refusals.text,
            "messages": list(self.trace.messages),
        }
        return {key: value for key, value in data.items() if value}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Formula":
        try:
            options = checked_defaults(data["name"], dict(data.get("options", ())))
            loss, refusals = (
                Graph.from_text(text, len(flattened(options)))
                for text in (data["graph"], data.get("refusals", "return"))
            )
            trace = Trace(loss, refusals, tuple(map(str, data.get("messages", ()))))
            measures = dict(data.get("measures", {}))
            if (len(loss.outputs), len(refusals.outputs)) != (1, len(trace.messages)) or not all(
                key in options and measure in MEASURES for key, measure in measures.items()
            ):
                raise ValueError("its parts do not fit together")
            looks = data.get("colour"), data.get("tex")
            found = cls(data["name"], data["label"], lambda: trace, options, measures, *looks)
            found.bind()
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise UserError(
                f"The formula stored as `kind` is damaged: {cause}. Name it in its place, as in "
                "kind='my_losses:edge'."
            ) from None
        return found


class Bound:
    """A formula with a value for each option. What it says of itself is proved, or False."""

    def __init__(self, formula: Formula, given: tuple[Option, ...]) -> None:
        self.formula = formula
        self.options = dict(zip(formula.options, given, strict=True))
        numbers = tuple(map(float, flattened(self.options)))
        self._leaves = {("option", i): number for i, number in enumerate(numbers)}
        refusals = self._known(formula.trace.refusals)
        for refused, message in zip(refusals, formula.trace.messages, strict=True):
            if refused:
                raise UserError(f"{formula.name} refuses the options {self.options}: {message}")
        means = [self._known(graph)[1:] for graph in formula.means]
        if not all(m is not None and 0 <= m <= 1 and start is not None for m, start in means):
            raise UserError(f"{formula.name}'s momentum must be from 0 to 1.")
        self.momenta: tuple[float, ...] = tuple(momentum for momentum, _ in means)
        # What a kernel is given: the options' numbers, then the start of each running mean.
        self.values: tuple[float, ...] = (*numbers, *(start for _, start in means))

    def loss_program(self, for_target: bool = False) -> Graph:
        """The loss, and its gradient in the first box: the prediction, or else the target."""
        if for_target and not self.symmetric:
            return programs.swapped(programs.loss_and_gradient(self.formula, "target"))
        return programs.loss_and_gradient(self.formula)

    def value_program(self, mean: int | None = None, target_first: bool = False) -> Graph:
        """The overlap, or the term of running mean number ``mean``, as ``programs.value_of``."""
        formula = self.formula
        graph = programs.value_of(
            programs.overlap(formula) if mean is None else formula.means[mean]
        )
        is_alike = mean is None and target_first and self.symmetric
        return programs.swapped(graph) if target_first and not is_alike else graph

    def _known(self, graph: Graph) -> list[Any]:
        return [value.known for value in programs.substituted(Tape(), graph, self._leaves)]

    def _fixed(self, graph: Graph) -> Graph:
        tape = Tape()
        return tape.graph(programs.substituted(tape, graph, self._leaves))

    def _graphs(self) -> list[Graph]:
        return [self._fixed(graph) for graph in (self.formula.loss, *self.formula.means)]

    @cached_property
    def scale_invariant(self) -> bool:
        return not any(map(units.depends_on_unit, self._graphs()))

    @cached_property
    def in_pixels(self) -> bool:
        """Whether it must be given pixels: it is not scale-invariant, an epsilon aside."""
        return any(map(proofs.needs_pixels, self._graphs()))

    @cached_property
    def symmetric(self) -> bool:
        return proofs.symmetric(self._fixed(self.formula.loss))

    @cached_property
    def never_above_iou(self) -> bool:
        """Whether its overlap is at most the IoU, for any pair."""
        return proofs.never_above_iou(self._fixed(self.formula.loss))


_bound = functools.lru_cache(maxsize=256)(Bound)
