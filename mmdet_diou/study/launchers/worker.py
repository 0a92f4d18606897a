"""A long-lived process that does jobs one after another, and so starts up and decodes only once.

It reads pickled jobs from standard input. To standard output it writes ``(done, total)`` as a job
goes on, and then its ``Failure`` or ``None``.
"""

import os
import pickle
import queue
import signal
import sys
import threading
from typing import Any, BinaryIO

from mmdet_diou.process import collect_garbage_less_often
from mmdet_diou.study.job import execute


def send(stream: BinaryIO, message: Any) -> None:
    pickle.dump(message, stream)
    stream.flush()


def _listen(requests: BinaryIO, jobs: queue.SimpleQueue[bytes]) -> None:
    try:
        while True:
            jobs.put(pickle.load(requests))
    finally:
        # The pipe closes when the study ends, however it does: leave no orphan training on.
        os._exit(0)


def main() -> None:
    collect_garbage_less_often()
    # Ctrl-C is for the study, which then stops its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Private copies, out of reach of what libraries print and of forked data loaders.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(sys.stderr.fileno(), 1)
    jobs: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, jobs), daemon=True).start()
    while True:
        job = pickle.loads(jobs.get())
        send(replies, execute(job, lambda done, total: send(replies, (done, total))))


if __name__ == "__main__":
    main()
