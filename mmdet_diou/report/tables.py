"""A table of text cells, written for a terminal, Markdown, LaTeX or CSV. Cells are never markup."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich import box
from rich.table import Table as RichTable
from rich.text import Text

_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # Braces keep a row's first character from being read as an argument of the `\\` before it.
        **{character: f"{{{character}}}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "−": "$-$",
        "–": "--",
    }
)


@dataclass(frozen=True)
class Row:
    cells: Sequence[str]
    minor: bool = False  # says more about the row above


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Row]


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text)


def to_rich(table: Table) -> RichTable:
    drawn = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, name in enumerate(table.header):
        drawn.add_column(
            Text(_one_line(name)), justify="right" if index else "left", overflow="fold"
        )
    for row in table.rows:
        first, *rest = map(_one_line, row.cells)
        cells = ["  " * row.minor + first, *rest]
        drawn.add_row(*map(Text, cells), style="dim" if row.minor else None)
    return drawn


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>&|~$#])", r"\\\1", _one_line(text))


def to_markdown(table: Table) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    def cell(text: str, minor: bool) -> str:
        return f"*{markdown_text(text)}*" if minor and text else markdown_text(text)

    return "\n".join(
        [
            f"**{markdown_text(table.title)}**\n",
            line(map(markdown_text, table.header)),
            line([":--", *["--:"] * (len(table.header) - 1)]),
            *(line(cell(text, row.minor) for text in row.cells) for row in table.rows),
        ]
    )


def to_latex(table: Table) -> str:
    """A ``table`` float that needs no package."""

    def text(cell: str) -> str:
        return _one_line(cell).translate(_LATEX)

    def line(cells: Sequence[str], minor: bool = False) -> str:
        return r"\quad " * minor + " & ".join(map(text, cells)) + r" \\"

    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{text(table.title)}}}",
            rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
            r"\hline",
            line(table.header),
            r"\hline",
            *(line(row.cells, row.minor) for row in table.rows),
            r"\hline",
            r"\end{tabular}",
            r"\end{table}",
        ]
    )


def to_csv(rows: Iterable[Sequence[str | float | None]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def cell(value: str | float | None) -> str | float | None:
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if is_formula else value

    stream = io.StringIO()
    csv.writer(stream).writerows([cell(value) for value in row] for row in rows)
    return stream.getvalue()
