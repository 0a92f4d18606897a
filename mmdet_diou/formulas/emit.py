"""Straight-line source for a graph, in whatever a table of spellings describes.

Only the spellings and numbers reach the source, so no text of a stored formula can.
"""

from collections.abc import Mapping

from mmdet_diou.formulas.graph import LEAVES, Graph, arguments

INFIX = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "neg": "-{0}",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "eq": "{0} == {1}",
    "ne": "{0} != {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
}


def statements(graph: Graph, spellings: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """An assignment for each node, and the names that then hold the outputs.

    A spelling is a template such as ``"exp({0})"``. That of a leaf is given its number. If there is
    one for ``"del"``, each value is released after its last use.
    """
    spellings = {**INFIX, **spellings}
    last_use = {each: at for at, node in enumerate(graph.nodes) for each in arguments(node)}
    lines = []
    for at, node in enumerate(graph.nodes):
        operands = node[1:] if node[0] in LEAVES else [f"v{each}" for each in node[1:]]
        lines.append(f"v{at} = {spellings[node[0]].format(*operands)}")
        done = {each for each in arguments(node) if last_use[each] == at} - {*graph.outputs}
        if done and "del" in spellings:
            lines.append(spellings["del"].format(", ".join(f"v{each}" for each in sorted(done))))
    return lines, [f"v{each}" for each in graph.outputs]


def function(graph: Graph, spellings: Mapping[str, str]) -> str:
    """The source of ``pair(a, b, scale, options)``, which returns the outputs as a tuple."""
    leaves = {"pred": "a[{0}]", "target": "b[{0}]", "scale": "scale"}
    lines, outputs = statements(graph, {**leaves, **spellings})
    body = "".join(f"    {line}\n" for line in (*lines, f"return {', '.join(outputs)},"))
    return f"def pair(a, b, scale, options):\n{body}"
