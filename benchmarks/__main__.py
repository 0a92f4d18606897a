"""Print Markdown tables of how our speed compares with the peers'."""

import argparse
import importlib
import os
import pkgutil
import platform
import re
import time
from importlib import metadata
from pathlib import Path

import torch

import benchmarks
import mmdet_diou  # noqa: F401  (before any peer imports mmdet)
from benchmarks.harness import Row, Settings

_PACKAGES = ("torch", "torchvision", "numba", "mmdet", "mmcv", "mmcv-lite")


def groups() -> list[str]:
    """The modules here that define ``run``, found without importing them."""
    folder = Path(benchmarks.__file__).parent
    names = (module.name for module in pkgutil.iter_modules([str(folder)]) if not module.ispkg)
    return [name for name in names if "\ndef run(" in (folder / f"{name}.py").read_text("utf-8")]


def describe_machine(device: str) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    parts = [f"{model[1] if model else platform.machine()} ({os.cpu_count()} cores)"]
    if device.startswith("cuda"):
        parts.append(torch.cuda.get_device_name(device))
    parts += [f"torch threads: {torch.get_num_threads()}", f"Python {platform.python_version()}"]
    for package in _PACKAGES:
        parts += [f"{package} {found.version}" for found in metadata.distributions(name=package)][
            :1
        ]
    return ", ".join(parts)


def _amount(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    if unit == "s" and value < 1:
        value, unit = (value * 1e6, "µs") if value < 1e-3 else (value * 1e3, "ms")
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def table_line(row: Row) -> str:
    ratio = "" if row.ratio is None else f"**{row.ratio:,.1f}×**"
    goal = ""
    if row.goal is not None:
        goal = f"≤ {_amount(row.goal, row.unit)}" if row.ratio is None else f"≥ {row.goal:g}×"
    note = "; ".join(filter(None, ["" if row.meets_goal else "**short of the goal**", row.note]))
    ours, theirs = _amount(row.ours, row.unit), _amount(row.theirs, row.unit)
    return f"| {' | '.join([row.work, ours, row.peer, theirs, ratio, goal, note])} |"


def main() -> None:
    known = groups()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"{', '.join(known)}; or all")
    parser.add_argument("--device", default="cpu", help="cpu or cuda")
    parser.add_argument("--threads", type=int, help="torch's thread count")
    parser.add_argument(
        "--cpu-time", action="store_true", help="time one thread's CPU time, on a busy machine"
    )
    arguments = parser.parse_args()
    for name in set(arguments.groups) - {*known, "all"}:
        parser.error(f"unknown group {name!r}; choose from {', '.join(known)}")
    if arguments.threads or arguments.cpu_time:
        torch.set_num_threads(arguments.threads or 1)
    settings = Settings(
        arguments.device, time.process_time if arguments.cpu_time else time.perf_counter
    )

    print(f"{describe_machine(settings.device)}. {'CPU' if arguments.cpu_time else 'Wall'} time.")
    for name in known if "all" in arguments.groups or not arguments.groups else arguments.groups:
        print(f"\n### {name}\n")
        print("| Work | Ours | Fastest peer | Theirs | Ratio | Goal | Note |")
        print("|---|--:|---|--:|--:|--:|---|")
        for row in importlib.import_module(f"benchmarks.{name}").run(settings):
            print(table_line(row), flush=True)


if __name__ == "__main__":
    main()
