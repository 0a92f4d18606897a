"""Settings for a process that is ours alone: the command line, or a study's worker."""

import atexit
import gc
import sys


def collect_garbage_less_often() -> None:
    """Importing torch and reading a large data set make millions of objects that are all in use.

    At Python's default rate, searching them for cycles takes a third of the time to the first step.
    """
    gc.set_threshold(50_000)
    atexit.register(_spare_the_last_search)


def _spare_the_last_search() -> None:
    if "triton" not in sys.modules:  # it would print each object of its own as a leak
        gc.freeze()
