"""The ``mmdet-diou`` command.

Each command is a function in a file of its own, which imports what is slow to load inside the
function, so that ``--help`` is instant.
"""

import sys

import typer

from mmdet_diou.cli.simulate import simulate
from mmdet_diou.errors import UserError

app = typer.Typer(
    help="IoU-family box losses and DIoU-NMS for MMDetection: train, score and compare.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback()
def _commands() -> None:
    pass


app.command()(simulate)


def main() -> None:
    try:
        app()
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
