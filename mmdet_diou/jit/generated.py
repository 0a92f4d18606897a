"""Source that is emitted from a formula, as a module, and inside a compiled loop.

The source takes milliseconds to emit, so it is never stored. What is kept on disk is the machine
code, under a digest of that source.
"""

import functools
import linecache
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from mmdet_diou.formulas import emit
from mmdet_diou.formulas.graph import Graph
from mmdet_diou.jit.decorators import inlined, njit
from mmdet_diou.jit.machine_code import digest_of

_HEADER = """\
from math import sqrt
from mmdet_diou.jit.elementary import arctan2
from mmdet_diou.jit.scalars import cast, divisor, maximum, minimum, sign, where
"""
_VECTORISED = "from mmdet_diou.jit.elementary import exp, log, power\n"
_ONE_BY_ONE = "from math import exp, log, pow as power\n"
_SPELLINGS = {
    # A bare number would widen float32 code to float64.
    "constant": "cast({0!r}, a[0])",
    "option": "cast(options[{0}], a[0])",
    "not": "not {0}",
    **{name: f"{name}({{0}})" for name in ("abs", "sign", "exp", "log", "sqrt", "divisor")},
    **{name: f"{name}({{0}}, {{1}})" for name in ("minimum", "maximum")},
    "pow": "power({0}, {1})",
    "atan2": "arctan2({0}, {1})",
    "where": "where({0}, {1}, {2})",
}


@functools.cache
def load(source: str) -> ModuleType:
    """``source`` as a module, whose text ``inspect``, and so Triton and tracebacks, can read."""
    module = ModuleType(f"mmdet_diou_generated_{digest_of(source)}")
    name = module.__file__ = f"{module.__name__}.py"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    sys.modules[module.__name__] = module
    exec(compile(source, name, "exec"), vars(module))
    return module


@functools.cache
def specialised(
    factory: Callable[..., Callable[..., Any]], *graphs: Graph, vectorised: bool = True
) -> Any:
    """The compiled loop that ``factory`` makes around these graphs.

    ``factory`` is given a function ``pair(a, b, scale, options)`` for each graph. That takes two
    boxes as tuples of numbers, and a tuple of floats as options, and returns a tuple of outputs.

    Args:
        vectorised: False for a loop over a pair or two, where the C library's exp, log and pow are
            quicker than ours.
    """
    header = _HEADER + (_VECTORISED if vectorised else _ONE_BY_ONE)
    sources = [header + emit.function(graph, _SPELLINGS) for graph in graphs]
    loop = factory(*map(_inlined_pair, sources))
    # Two loops of one name that were compiled in different processes would share a symbol.
    loop.__qualname__ = f"{factory.__name__}.{loop.__name__}_{digest_of(sources)}"
    return njit(loop, "".join(sources))


@functools.cache
def _inlined_pair(source: str) -> Callable[..., Any]:
    return inlined(load(source).pair)
