"""Runs as a Slurm job array, each resuming from its checkpoint when it is requeued.

The jobs write into the study's folder by themselves, so they outlive the command. Run again, it
waits for the jobs that are still queued instead of submitting them twice.
"""

import hashlib
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import submitit

from mmdet_diou.errors import UserError
from mmdet_diou.study.job import Failure, Job, Observer, execute, failure_of, train
from mmdet_diou.study.launchers.local import thread_environment

_DEFAULT_MINUTES = 12 * 60
_MAX_TIMEOUTS = 50
_WORKERS_FOR_A_GPU = 4
_POLL_SECONDS = 5.0
_WARNING = signal.Signals[f"SIG{submitit.JobEnvironment.USR_SIG}"]  # before the time limit
# A controller may be silent while it restarts.
_MAX_SILENT_POLLS = 120
# Those that submitit acts on itself. It writes any other into the script as it is.
_SUBMITITS_OWN = frozenset(
    {"array_parallelism", "cpus_per_task", "nodes", "ntasks_per_node", "time"}
    | {"num_gpus", "signal_delay_s", "srun_args", "teardown", "use_srun"}
)
_SET_BY_THE_STUDY = ("job_name", "array", "output", "error", "signal", "no_requeue")


class SlurmLauncher:
    """``parameters`` are options of sbatch, and ``setup``: a command to run before each job."""

    def __init__(
        self,
        gpus_per_run: int = 1,
        parameters: Mapping[str, Any] | None = None,
        jobs_at_once: int | None = None,
    ) -> None:
        parameters = parameters or {}
        self._parameters: dict[str, Any] = {
            "time": _DEFAULT_MINUTES,
            "ntasks_per_node": max(1, gpus_per_run),
            **({"gpus_per_node": gpus_per_run} if gpus_per_run else {}),
            **({"array_parallelism": jobs_at_once} if jobs_at_once else {}),
            **{key.lstrip("-").replace("-", "_"): value for key, value in parameters.items()},
        }
        for key in ("time", "ntasks_per_node", "nodes"):
            value = self._parameters.get(key, 1)
            if not isinstance(value, int) or value < 1:
                unit = " of minutes" if key == "time" else ""
                raise UserError(f"--slurm {key} is a whole number{unit}, not {value!r}.")
        for key in _SET_BY_THE_STUDY:
            if key in self._parameters:
                raise UserError(
                    f"A study follows its jobs by its own {key}. Leave out --slurm {key}."
                )

    def cores(self, device: str) -> int:
        return 1

    @property
    def processes(self) -> int:
        return self._parameters["ntasks_per_node"] * self._parameters.get("nodes", 1)

    def __call__(self, jobs: list[Job], observer: Observer) -> None:
        if not (shutil.which("sbatch") and shutil.which("srun")):
            raise UserError("There is no sbatch here. Run this on the cluster's login node.")
        folder = jobs[0].folder
        name = f"mmdet-diou-{hashlib.sha256(bytes(folder.path)).hexdigest()[:8]}"
        queued = _queued(name)
        fresh = [job for job in jobs if folder.read_cluster_job(job.run) not in queued]
        if fresh:
            self._submit(fresh, name)
        submitted, again = {job.run.key for job in fresh}, []
        try:
            for job, log in _as_they_end(jobs, name, observer):
                if not job.missing():
                    observer.ended(job, None)
                elif job.run.key in submitted or folder.read_failure(job.run):
                    observer.ended(job, _failure(job, log))
                else:
                    # An earlier command's job, which may have been asked for fewer NMS variants.
                    again.append(job)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(
                f"The jobs run on; `scancel --name={name}` ends them."
            ) from None
        if again:
            self(again, observer)

    def _submit(self, jobs: list[Job], name: str) -> None:
        folder, cfg = jobs[0].folder, jobs[0].cfg
        executor = submitit.SlurmExecutor(folder.logs, max_num_timeout=_MAX_TIMEOUTS)
        parameters = dict(self._parameters)
        for key in {"setup", "srun_args", "teardown"} & parameters.keys():
            # submitit takes lists of these, and the command line gives one.
            parameters[key] = (
                [parameters[key]] if isinstance(parameters[key], str) else parameters[key]
            )
        setup, srun_args = parameters.pop("setup", []), parameters.pop("srun_args", [])
        exports = [
            f"export {key}={value}" for key, value in thread_environment(cfg.threads).items()
        ]
        executor.update_parameters(
            **{
                "job_name": name,
                "cpus_per_task": cfg.threads + self._loader_workers(cfg),
                "stderr_to_stdout": True,
                # Or else the other ranks would wait for a dead one until they time out.
                "srun_args": ["--kill-on-bad-exit", *srun_args],
                "setup": [*setup, *exports],
                "additional_parameters": {
                    "requeue": True,
                    **{
                        key: value for key, value in parameters.items() if key not in _SUBMITITS_OWN
                    },
                },
                **{key: value for key, value in parameters.items() if key in _SUBMITITS_OWN},
            }
        )
        for job in jobs:
            folder.clear_failure(job.run)
        try:
            submitted = executor.map_array(_Task(), jobs)
        except RuntimeError as error:  # with what sbatch said
            raise UserError(
                f"Slurm refused the jobs: {str(error).strip()}\nSet what it needs with --slurm "
                "KEY=VALUE. On a cluster with no GPU, add `--gpus-per-run 0`."
            ) from None
        for job, cluster_job in zip(jobs, submitted, strict=True):
            folder.write_cluster_job(job.run, cluster_job.job_id)

    def _loader_workers(self, cfg: Any) -> int:
        """Where the config does not say, a run on a GPU starts one for each spare core."""
        has_gpus = any(key.startswith(("gpus", "gres")) for key in self._parameters)
        workers = cfg.train_dataloader.get("num_workers")
        return _WORKERS_FOR_A_GPU * has_gpus if workers is None else workers


def _shield_children() -> None:
    """Slurm signals every process of a job, and forked loader workers inherit submitit's handlers.

    On its warning signal each of them would requeue the job and exit, and the training would take
    their deaths for a failure. Only this process is to act on it.
    """
    # Held back during the fork, so that a child is never hit before it has dropped the handler.
    os.register_at_fork(
        before=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [_WARNING]),
        after_in_parent=lambda: signal.pthread_sigmask(signal.SIG_UNBLOCK, [_WARNING]),
        after_in_child=lambda: signal.signal(_WARNING, signal.SIG_IGN),
    )


def _note_interruptions() -> list[int]:
    """A list that fills as Slurm signals the job's end. submitit's handlers still run."""
    received: list[int] = []

    def note(handler: Any, number: int, frame: object) -> None:
        received.append(number)
        handler(number, frame)

    for number in (signal.SIGTERM, _WARNING):
        signal.signal(number, partial(note, signal.getsignal(number)))
    return received


class _Task(submitit.helpers.Checkpointable):
    """One process of a run. Being ``Checkpointable`` has it requeued at its time limit too."""

    def __call__(self, job: Job) -> None:
        where = submitit.JobEnvironment()
        _shield_children()
        interruptions = _note_interruptions()
        if where.num_tasks > 1:
            submitit.helpers.TorchDistributedEnvironment().export(
                set_cuda_visible_devices=False, overwrite=True
            )
        failure = execute(job) if where.global_rank == 0 else _assist(job)
        if failure:
            # Pre-emption kills the loader workers first, and that is no failure of the run. Of a
            # real one, the first rank to fail has the cause; the others only see it vanish.
            if not (interruptions or job.folder.read_failure(job.run)):
                job.folder.write_failure(job.run, failure.cause, failure.details)
            raise SystemExit(failure.details)


def _assist(job: Job) -> Failure | None:
    try:
        if job.missing():
            train(job)
    except Exception as error:
        return failure_of(error)
    return None


def _queued(name: str) -> set[str]:
    """The ids of the study's jobs that wait or run. Unlike sacct, squeue needs no database."""
    command = ["squeue", "--noheader", "--array", "--format=%i", f"--name={name}"]
    # SQUEUE_* variables would filter the list, and a hidden job would count as ended.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("SQUEUE_")}
    answer = subprocess.run([*command, "--all"], capture_output=True, text=True, env=environment)
    if answer.returncode:
        raise UserError(f"squeue failed: {answer.stderr.strip()}")
    return set(answer.stdout.split())


def _as_they_end(jobs: list[Job], name: str, observer: Observer) -> Iterator[tuple[Job, Path]]:
    """Each job as it leaves the queue, with its log."""
    folder = jobs[0].folder
    waiting = {folder.read_cluster_job(job.run): job for job in jobs}
    gone: set[str | None] = set()
    silent_polls = 0
    while waiting:
        time.sleep(_POLL_SECONDS)
        try:
            queued, silent_polls = _queued(name), 0
        except UserError:
            silent_polls += 1
            if silent_polls > _MAX_SILENT_POLLS:
                raise
            continue
        for job_id, job in list(waiting.items()):
            if job_id in queued:
                if epochs := len(folder.read_history(job.run)):
                    observer.progressed(job, epochs, job.cfg.train_cfg.get("max_epochs", 0))
            elif job.missing() and job_id not in gone:
                # A network file system may show the last files late, so look once more.
                gone.add(job_id)
            else:
                del waiting[job_id]
                folder.clear_cluster_job(job.run)
                yield job, folder.logs / f"{job_id}_0_log.out"


def _failure(job: Job, log: Path) -> Failure:
    cause = job.folder.read_failure(job.run) or (
        f"Its Slurm job ended with no result (cancelled, or out of memory?). See {log}."
    )
    return Failure(cause, f"See {log}.")
