"""The ``mmdet-diou`` command.

Each command is a function in a file of its own, which imports what is slow to load inside the
function, so that ``--help`` is instant.
"""

import errno
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from mmdet_diou.cli.ablate import ablate
from mmdet_diou.cli.command import StrictCommand
from mmdet_diou.cli.compare import compare
from mmdet_diou.cli.config import config
from mmdet_diou.cli.demo import demo
from mmdet_diou.cli.evaluate import evaluate
from mmdet_diou.cli.export import export
from mmdet_diou.cli.inspect import inspect
from mmdet_diou.cli.options import spread_cfg_options
from mmdet_diou.cli.predict import predict
from mmdet_diou.cli.report import report
from mmdet_diou.cli.simulate import simulate
from mmdet_diou.cli.test import test
from mmdet_diou.cli.train import train
from mmdet_diou.errors import Diverged, UserError
from mmdet_diou.process import collect_garbage_less_often

_OPENCV_CURE = (
    "On a machine without a screen, run `apt-get install libgl1 libglib2.0-0`, or "
    "`pip uninstall -y opencv-python && pip install opencv-python-headless`."
)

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


_COMMANDS = (demo, config, inspect, train, test, predict, export, ablate, report, compare, simulate)
for command in _COMMANDS:
    app.command(cls=StrictCommand)(command)
app.command("eval", cls=StrictCommand)(evaluate)


@contextmanager
def exit_statuses() -> Iterator[None]:
    """One message and no traceback: status 2 for a mistake of the user's, 1 for a failed run."""
    try:
        yield
    except (UserError, Diverged) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
    except ImportError as error:
        if error.name != "cv2":
            raise
        print(f"error: OpenCV cannot be loaded: {error}. {_OPENCV_CURE}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        disk_is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        if not (error.filename or disk_is_full):
            raise
        print(f"error: {error.filename or 'Cannot write'}: {error.strerror}.", file=sys.stderr)
        sys.exit(1 if disk_is_full else 2)


def main() -> None:
    collect_garbage_less_often()
    if isinstance(sys.stdout, io.TextIOWrapper):  # class names may be beyond the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    with exit_statuses():
        app(spread_cfg_options(sys.argv[1:]), prog_name="mmdet-diou")
