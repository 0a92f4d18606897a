"""A table of text cells, written for a terminal, Markdown or CSV. Cells are never markup."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from rich import box
from rich.table import Table as RichTable
from rich.text import Text


@dataclass(frozen=True)
class Row:
    cells: Sequence[str]
    minor: bool = False  # says more about the row above
    best: Collection[int] = ()  # the cells to set in bold
    tex: str | None = None  # LaTeX for the first cell


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Row]
    key: str = "table"  # for LaTeX's label
    groups: Sequence[str] = ()  # headings over equal runs of the columns after the first

    @property
    def flat_header(self) -> list[str]:
        """For a format that has one line of headings."""
        first, *rest = self.header
        if not self.groups:
            return [first, *rest]
        span = len(rest) // len(self.groups)
        return [first, *(f"{self.groups[n // span]}: {name}" for n, name in enumerate(rest))]


def one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text)


def to_rich(table: Table) -> RichTable:
    drawn = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, name in enumerate(table.flat_header):
        drawn.add_column(
            Text(one_line(name)), justify="right" if index else "left", overflow="fold"
        )
    for row in table.rows:
        first, *rest = map(one_line, row.cells)
        cells = enumerate(["  " * row.minor + first, *rest])
        texts = (Text(cell, "bold" * (place in row.best)) for place, cell in cells)
        drawn.add_row(*texts, style="dim" if row.minor else None)
    return drawn


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>&|~$#])", r"\\\1", one_line(text))


def to_markdown(table: Table) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    def cells(row: Row) -> Iterable[str]:
        for place, text in enumerate(row.cells):
            stars = "*" * (2 if place in row.best else row.minor) if text else ""
            yield stars + markdown_text(text) + stars

    return "\n".join(
        [
            f"**{markdown_text(table.title)}**\n",
            line(map(markdown_text, table.flat_header)),
            line([":--", *["--:"] * (len(table.header) - 1)]),
            *(line(cells(row)) for row in table.rows),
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
