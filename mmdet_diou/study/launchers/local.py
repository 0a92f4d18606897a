"""Runs side by side on this machine: a worker for each GPU, or else for each core."""

import os
import pickle
import shutil
import subprocess
import sys
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

from mmdet_diou.study.job import Failure, Job, Observer
from mmdet_diou.study.launchers.worker import send

_WORKER_COMMAND = (sys.executable, "-m", "mmdet_diou.study.launchers.worker")


@dataclass(frozen=True)
class LocalLauncher:
    workers: int | None = None
    processes = 1

    def cores(self, device: str) -> int:
        return 1 if device == "mps" or _gpus_for(device) else usable_cores()

    def __call__(self, jobs: list[Job], observer: Observer) -> None:
        threads, device = jobs[0].cfg.threads, jobs[0].device
        gpus = _gpus_for(device)
        count = self.workers or len(gpus) or max(1, self.cores(device) // threads)
        workers = [
            _Worker(
                jobs[0].folder.logs / f"worker{index}.log",
                thread_environment(threads)
                | ({"CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)]} if gpus else {}),
            )
            for index in range(min(count, len(jobs)))
        ]
        where = f"{len(gpus)} GPU(s)" if gpus else "cpu" if device == "auto" else device
        observer.noted(f"Device: {where}, {len(workers)} run(s) at once")
        waiting = deque(jobs)

        def serve(worker: _Worker) -> None:
            while not worker.closed:
                try:
                    job = waiting.popleft()
                except IndexError:
                    break
                failure = worker.do(job, observer)
                if not worker.closed:
                    observer.ended(job, failure)
            worker.close()

        with ThreadPoolExecutor(len(workers)) as pool:
            try:
                for served in as_completed([pool.submit(serve, worker) for worker in workers]):
                    served.result()
            finally:
                for worker in workers:
                    worker.close()


def thread_environment(threads: int) -> dict[str, str]:
    pools = ("OMP", "MKL", "OPENBLAS", "NUMBA")
    return {f"{pool}_NUM_THREADS": str(threads) for pool in pools}


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _gpus_for(device: str) -> list[str]:
    return visible_gpus() if device in ("auto", "cuda") else []


def visible_gpus() -> list[str]:
    """What ``CUDA_VISIBLE_DEVICES`` calls each GPU that this process may use."""
    # Importing torch takes seconds, which a machine with no GPU driver can save.
    if not (shutil.which("nvidia-smi") or shutil.which("rocm-smi")):
        return []
    import torch

    count = torch.cuda.device_count()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return listed.split(",")[:count] if listed else [str(index) for index in range(count)]


class _Worker:
    """The study's end of a worker process, which is started anew after a failed run."""

    def __init__(self, log: Path, environment: dict[str, str]) -> None:
        self.closed = False
        self._log = log
        self._environment = environment
        self._process: subprocess.Popen[bytes] | None = None
        self._guard = threading.Lock()

    def do(self, job: Job, observer: Observer) -> Failure | None:
        with self._guard:
            if self.closed:
                return None
            process = self._process = self._process or self._start()
        observer.progressed(job, 0, 0)
        requests, replies = cast(BinaryIO, process.stdin), cast(BinaryIO, process.stdout)
        try:
            # Pickled twice, so that the worker imports what the job needs in its main thread.
            send(requests, pickle.dumps(job))
            while isinstance(reply := pickle.load(replies), tuple):
                observer.progressed(job, *reply)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            reply = Failure(f"{_death(process.wait())} Its output is in {self._log}.")
        if reply is not None:
            # A failure may have left a broken CUDA context or a leak behind.
            self._stop()
        return reply

    def close(self) -> None:
        self.closed = True
        self._stop()

    def _start(self) -> subprocess.Popen[bytes]:
        self._log.parent.mkdir(exist_ok=True)
        with self._log.open("ab") as log:
            return subprocess.Popen(
                _WORKER_COMMAND,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | self._environment | {"PYTHONPATH": os.pathsep.join(sys.path)},
            )

    def _stop(self) -> None:
        with self._guard:
            process, self._process = self._process, None
        if process is not None:
            process.kill()
            process.wait()
            with suppress(BrokenPipeError):
                cast(BinaryIO, process.stdin).close()


def _death(status: int) -> str:
    if status >= 0:
        return f"The process exited with status {status}."
    hint = " (out of memory? --jobs runs fewer at once)" if status == -9 else ""
    return f"The process was killed by signal {-status}{hint}."
