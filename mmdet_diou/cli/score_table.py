"""Scores as tables in percent."""

from collections.abc import Iterable, Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_HEADLINE = ("AP", "AP50", "AP75")
BY_SIZE = ("APs", "APm", "APl")


def plain(text: str) -> Text:
    """A user's text, in which neither rich nor the terminal will find a command."""
    return Text("".join(c if c.isprintable() else repr(c)[1:-1] for c in text))


def uncropped_console() -> Console:
    """In a narrow terminal rich would cut digits off figures; a wrapped line is the lesser harm."""
    return Console(highlight=False, width=1000)


def figure_table(first_heading: str, headings: Iterable[str]) -> Table:
    """A column of names, then columns of figures."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column(plain(first_heading))
    for heading in headings:
        table.add_column(plain(heading), justify="right")
    return table


def describe_protocol(scores: Mapping[str, Any]) -> str:
    from mmdet_diou.evaluation import protocols  # loads numba, which `inspect` does without

    return protocols.describe_protocol(scores["protocol"], scores["overlap"], scores["plus_one"])


def percent(value: float | None) -> str:
    return "-" if value is None else f"{100 * value:.2f}"


def _one_row(heading: str, name: str, figures: Mapping[str, float | None]) -> Table:
    table = figure_table(heading, figures)
    table.add_row(name, *map(percent, figures.values()))
    return table


def error_table(rows: Mapping[str, Mapping[str, Mapping[str, float]]]) -> Table:
    """TIDE's errors of each named row, threshold by threshold."""
    first = next(iter(rows.values()))
    table = figure_table("AP lost to errors", next(iter(first.values())))
    for threshold in first:
        for name, errors in rows.items():
            label = f"at {threshold} {name}".strip()
            table.add_row(plain(label), *map(percent, errors[threshold].values()))
    return table


def print_scores(scores: Mapping[str, Any]) -> None:
    """Print what ``Scores.to_json()`` returns."""
    console = uncropped_console()
    split = f"Split {scores['split']}: " if scores.get("split") else ""
    console.print(plain(f"{split}{describe_protocol(scores)}, in percent"), soft_wrap=True)
    classes = figure_table("class", _HEADLINE)
    for name, figures in scores["per_class"].items():
        classes.add_row(plain(name), *(percent(figures[key]) for key in _HEADLINE))
    classes.add_row("mean", *(percent(scores[key]) for key in _HEADLINE), style="bold")
    tables = [classes, _one_row("overlap", "AP", scores["per_threshold"])]
    if keys := [key for key in scores if key in BY_SIZE or key.startswith("AR")]:
        tables.append(_one_row("", "mean", {key: scores[key] for key in keys}))
    if scores.get("errors"):
        tables.append(error_table({"": scores["errors"]}))
    for table in tables:
        console.print("", table)
    print_notes(console, scores.get("notes", ()))


def print_notes(console: Console, notes: Iterable[str]) -> None:
    for number, note in enumerate(notes):
        console.print(Text("\n" * (number == 0)) + plain(f"Note: {note}"), soft_wrap=True)
