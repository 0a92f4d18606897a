"""The real command, killed, starved of disk, and pre-empted on a real Slurm."""

import json
import os
import random
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from mmdet_diou.study.job import Failure
from mmdet_diou.study.launchers import slurm
from tests.study.support import (
    DIVERGING,
    TINY,
    InProcess,
    ablate,
    ablate_command,
    conducted,
    everything_found,
    planner_of,
)

STUDY = ("--losses", "mse,ciou", "--seeds", "2")
LONGER = {"train_cfg.max_epochs": 12}
WITH_SLURM = Path(__file__).parents[2] / "tools" / "with_slurm.sh"


def can_unshare():
    return shutil.which("unshare") and subprocess.run(["unshare", "-mn", "true"]).returncode == 0


needs_slurm = pytest.mark.skipif(
    not (shutil.which("slurmctld") and shutil.which("munged") and can_unshare()),
    reason="needs root, and Debian's slurm-wlm and munge",
)


@pytest.fixture(scope="module")
def unbroken(data, tmp_path_factory):
    work_dir = tmp_path_factory.mktemp("unbroken")
    done = ablate(data, work_dir, *STUDY, **LONGER)
    assert done.returncode == 0, done.stderr
    assert all(found for found in everything_found(work_dir).values())
    return work_dir


def results(work_dir):
    return json.loads((work_dir / "results.json").read_text())


def assert_same_numbers(work_dir, unbroken):
    assert results(work_dir)["runs"] == results(unbroken)["runs"]
    assert everything_found(work_dir) == everything_found(unbroken)


def checkpoints(work_dir):
    return set(work_dir.glob("runs/*/*.pth"))


def test_a_killed_study_goes_on_to_the_same_numbers(data, tmp_path):
    longer = {"train_cfg.max_epochs": 5}
    command = ablate_command(data, tmp_path / "killed", "--losses=ciou", "--seeds=1", **longer)
    study = subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True)
    while not checkpoints(tmp_path / "killed") and study.poll() is None:
        time.sleep(0.005)
    os.killpg(study.pid, signal.SIGKILL)
    assert study.wait() == -signal.SIGKILL
    assert not any(tmp_path.glob("killed/runs/*/metrics.json"))

    asked = dict(data=data, losses=["ciou"], seeds=1, threads=1, options=TINY | longer)
    resumed, whole = (
        conducted(InProcess(), work_dir=tmp_path / n, **asked) for n in ("killed", "whole")
    )
    assert len(resumed.results["runs"]) == 2
    assert everything_found(resumed.path) == everything_found(whole.path)
    assert "resumed epoch" in (resumed.run_folder("ciou") / "train.log").read_text()


SIGNALLED_AS_A_GROUP = """
import multiprocessing, os, signal, sys
from mmdet_diou.study.launchers.slurm import _shield_children

signal.signal(signal.SIGUSR2, lambda *_: os.write(1, b"requeue "))
_shield_children()
signalled = multiprocessing.Event()
workers = [multiprocessing.get_context("fork").Process(target=signalled.wait) for _ in range(3)]
for worker in workers:
    worker.start()
os.killpg(0, signal.SIGUSR2)
signalled.set()
sys.exit(any(worker.join() or worker.exitcode for worker in workers))
"""


def test_loader_workers_leave_slurms_warning_to_the_job():
    command = [sys.executable, "-c", SIGNALLED_AS_A_GROUP]
    assert subprocess.check_output(command, start_new_session=True) == b"requeue "


@pytest.mark.parametrize("is_pre_empted", [False, True])
def test_a_pre_empted_job_records_no_failure(data, tmp_path, monkeypatch, is_pre_empted):
    def lose_the_loader_workers(job):
        if is_pre_empted:
            signal.raise_signal(signal.SIGTERM)
        return Failure("DataLoader worker is killed by signal: Terminated.")

    planner = planner_of(data=data, work_dir=tmp_path, losses=["mse"], seeds=1)
    (job,) = planner.jobs(planner.plan().rows)
    monkeypatch.setattr(slurm, "execute", lose_the_loader_workers)
    monkeypatch.setattr(slurm, "_shield_children", lambda: None)  # which would last
    monkeypatch.setattr(
        slurm.submitit, "JobEnvironment", lambda: SimpleNamespace(num_tasks=1, global_rank=0)
    )
    handlers = {
        each: signal.signal(each, lambda *_: None) for each in (signal.SIGTERM, signal.SIGUSR2)
    }
    try:
        with pytest.raises(SystemExit):
            slurm._Task()(job)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    assert (job.folder.read_failure(job.run) is None) == is_pre_empted


@pytest.mark.slow
def test_ten_kills_change_no_number(data, tmp_path, unbroken):
    chance = random.Random(0)
    command = ablate_command(data, tmp_path, *STUDY, "--jobs", "1", **LONGER)
    for kill in range(10):
        before = checkpoints(tmp_path)
        study = subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True)
        # Starting up takes most of so small a study, and a kill there would test little.
        seen, wanted = set(before), len(before) + chance.randint(1, 4)
        while len(seen := seen | checkpoints(tmp_path)) < wanted and study.poll() is None:
            time.sleep(0.005)
        time.sleep(chance.uniform(0, 0.15))
        # The command alone, whose workers must then end by themselves, or all of them at once.
        (os.kill if kill % 2 else os.killpg)(study.pid, signal.SIGKILL)
        assert study.wait() == -signal.SIGKILL
    assert ablate(data, tmp_path, *STUDY, **LONGER).returncode == 0
    assert_same_numbers(tmp_path, unbroken)


@pytest.mark.skipif(not can_unshare(), reason="needs root, to mount a small disk")
@pytest.mark.slow
def test_a_full_disk_loses_nothing(data, tmp_path, unbroken):
    (disk := tmp_path / "disk").mkdir()
    one_seed, both = (
        shlex.join(ablate_command(data, disk / "study", *STUDY[:-1], seeds, **LONGER))
        for seeds in "12"
    )
    script = f"""
        mount -t tmpfs -o size=200m none disk && {one_seed} || exit
        cat /dev/zero >disk/ballast; truncate --size=-2M disk/ballast
        {both} 2>nearly_full; echo "status $?" >>nearly_full
        cat /dev/zero >>disk/ballast
        {both} 2>full; echo "status $?" >>full
        rm disk/ballast
        {both} 2>freed && cp -r disk/study .
    """
    subprocess.run(["unshare", "-m", "bash", "-c", script], cwd=tmp_path, check=True)
    for name in ("nearly_full", "full"):
        said = (tmp_path / name).read_text()
        assert "is full" in said and "status 1" in said and "Traceback" not in said
    assert "2 run(s) to do" in (tmp_path / "freed").read_text()
    assert_same_numbers(tmp_path / "study", unbroken)


def on_slurm(script, cwd):
    command = [WITH_SLURM, "timeout", "600", "bash", "-c", script]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def slurm_command(data, work_dir, *more, **options):
    on_cpus = ("--launcher", "slurm", "--gpus-per-run", "0")
    return shlex.join(ablate_command(data, work_dir, *on_cpus, *more, **options))


@pytest.mark.slow
@needs_slurm
def test_slurm_jobs_outlive_the_command_pre_emption_and_their_time_limit(data, tmp_path, unbroken):
    options = LONGER | {"train_dataloader.num_workers": 1}  # which Slurm signals too
    study = slurm_command(data, tmp_path / "study", *STUDY, "--jobs", "1", **options)
    script = f"""
        training() {{ until ls study/runs/$1/*.pth &>/dev/null; do sleep 0.05; done; }}
        {study} &
        training 'mse*seed0*'
        kill -9 $!
        srun --partition=urgent --exclusive true
        ls study/runs/*/failure.json >failures
        {study} &
        study=$!
        # Slurm holds a requeued job back for two minutes.
        while sleep 1; do
            for job in $(squeue -h -r -o '%i %r' | awk '$2 == "BeginTime" {{print $1}}'); do
                scontrol update JobId=$job StartTime=now
            done
        done &
        training 'ciou*seed1*'
        scancel --signal=USR2 $(tr -d '"' <study/runs/ciou*seed1*/cluster_job.json)
        wait $study && scontrol --oneliner show jobs >jobs
    """
    done = on_slurm(script, tmp_path)
    assert done.returncode == 0, done.stderr
    jobs = [line for line in (tmp_path / "jobs").read_text().splitlines() if "ArrayJobId" in line]
    assert len(jobs) == 4, "the second command was to submit nothing"
    assert sum("Restarts=1" in job for job in jobs) == 2
    assert (tmp_path / "failures").read_text() == ""
    logs = "".join(path.read_text() for path in tmp_path.glob("study/logs/*.out"))
    assert logs.count("Calling checkpoint method") == 1
    assert_same_numbers(tmp_path / "study", unbroken)


@pytest.mark.slow
@needs_slurm
@pytest.mark.skipif(os.cpu_count() < 2, reason="needs two cores")
def test_slurm_trains_by_ddp_and_reports_a_failed_run(data, tmp_path):
    study = slurm_command(data, tmp_path, *DIVERGING, "--slurm", "ntasks_per_node=2")
    done = on_slurm(study, tmp_path)
    assert done.returncode == 1, done.stderr
    (failed,) = results(tmp_path)["failed"]
    assert "diverged" in failed["cause"]
    assert [run["nms"] for run in results(tmp_path)["runs"]] == ["plain", "diou"]
    log = (tmp_path / results(tmp_path)["runs"][0]["folder"] / "train.log").read_text()
    assert "2 × cpu" in log


@pytest.mark.slow
@needs_slurm
def test_slurms_refusal_is_passed_on(data, tmp_path):
    done = on_slurm(slurm_command(data, tmp_path, "--slurm", "partition=nowhere"), tmp_path)
    assert done.returncode == 2
    assert "invalid partition" in done.stderr.lower()
