"""Settings for a process that is ours alone: the command line, or a study's worker."""

import atexit
import gc


def collect_garbage_less_often() -> None:
    """Importing torch and reading a large data set make millions of objects that are all in use.

    At Python's default rate, searching them for cycles takes a third of the time to the first step.
    """
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # spares the last search, at exit
