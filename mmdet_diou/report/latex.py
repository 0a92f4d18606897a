"""A table as LaTeX that is ready to paste: it needs ``booktabs`` and no other package."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

from mmdet_diou.report.tables import Row, Table, one_line

PREAMBLE = r"% Needs \usepackage{booktabs}."

_SPELLINGS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # Braces keep a row's first character from being read as an argument of the `\\` before it.
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "–": "--",
    **{character: f"${tex}$" for character, tex in zip("±−×↑↓≈", (
        r"\pm", "-", r"\times", r"\uparrow", r"\downarrow", r"\approx"
    ), strict=True)},
}  # fmt: skip
# The Greek letters that TeX has a command for. Its capital alpha, for one, is the Latin A.
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
# About how many characters fit across a one-column page, by the size of the type.
_WIDTHS = {"": 66, r"\small": 72, r"\footnotesize": 80, r"\scriptsize": 90}


def _greek(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    return f"$\\{name.capitalize() if letter.isupper() else name}$"


_TRANSLATION = str.maketrans(_SPELLINGS | {letter: _greek(letter) for letter in _GREEK})


def text(plain: str) -> str:
    return one_line(plain).translate(_TRANSLATION)


def document(tables: Iterable[Table]) -> str:
    return "\n\n".join([PREAMBLE, *map(to_latex, tables)]) + "\n"


def to_latex(table: Table) -> str:
    """One float or, where no size of type makes it fit, several with the same first column."""
    widths = [
        max(len(cell) for cell in column) + 2
        for column in zip(table.header, *(row.cells for row in table.rows), strict=True)
    ]
    parts = list(_column_ranges(table, widths))
    label = re.sub(r"[^a-z0-9]+", "-", table.key.lower()).strip("-")
    return "\n\n".join(
        _float(table, columns, widths, label + (f"-{number}" if number > 1 else ""))
        for number, columns in enumerate(parts, 1)
    )


def _column_ranges(table: Table, widths: list[int]) -> Iterator[range]:
    step = (len(widths) - 1) // len(table.groups) if table.groups else 1
    start = 1
    for end in range(1 + 2 * step, len(widths) + 1, step):
        if widths[0] + sum(widths[start:end]) > max(_WIDTHS.values()):
            yield range(start, end - step)
            start = end - step
    yield range(start, len(widths))


def _float(table: Table, columns: range, widths: list[int], label: str) -> str:
    width = widths[0] + sum(widths[column] for column in columns)
    size = next((size for size, fits in _WIDTHS.items() if width <= fits), r"\scriptsize")
    lines = [
        r"\begin{table}",
        r"\centering" + size + r"\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{text(table.title)}.}}",
        rf"\label{{tab:{label}}}",
        rf"\begin{{tabular}}{{l{'r' * len(columns)}}}",
        r"\toprule",
        *_group_lines(table, columns),
        _line(Row(table.header), columns),
        r"\midrule",
        *(_line(row, columns) for row in table.rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def _group_lines(table: Table, columns: range) -> list[str]:
    if not table.groups:
        return []
    span = (len(table.header) - 1) // len(table.groups)
    names = [table.groups[(column - 1) // span] for column in columns[::span]]
    headings = "".join(rf" & \multicolumn{{{span}}}{{c}}{{{text(name)}}}" for name in names)
    firsts = range(2, 2 + len(columns), span)
    return [headings + r" \\", " ".join(rf"\cmidrule(lr){{{n}-{n + span - 1}}}" for n in firsts)]


def _line(row: Row, columns: range) -> str:
    first = r"\quad " * row.minor + (row.tex or text(row.cells[0]))
    cells = (
        rf"\textbf{{{text(row.cells[column])}}}" if column in row.best else text(row.cells[column])
        for column in columns
    )
    return " & ".join([first, *cells]) + r" \\"
