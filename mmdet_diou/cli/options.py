"""The arguments that several commands share."""

import argparse
from pathlib import Path
from typing import Annotated

import typer

ConfigName = Annotated[
    str, typer.Argument(help="A config file, or a shipped name such as yolov3_ciou_mini.")
]
Data = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="A data set's folder, in place of the config's data."),
]
CfgOptions = Annotated[
    list[str] | None,
    typer.Option(metavar="K=V ...", help="Keys to set, such as train_cfg.max_epochs=5."),
]
Device = Annotated[
    str,
    typer.Option(metavar="auto|cpu|cuda|mps", help="auto: CUDA if there is a GPU, else the CPU."),
]


def spread_cfg_options(words: list[str]) -> list[str]:
    """``--cfg-options a=1 b=2``, as MMDetection takes it, with the flag before each pair."""
    spread: list[str] = []
    for word in words:
        if spread[-2:-1] == ["--cfg-options"] and "=" in word and not word.startswith("-"):
            spread.append("--cfg-options")
        spread.append(word)
    return spread


def add_mmdet_flags(parser: argparse.ArgumentParser) -> None:
    """What tools/train.py and tools/test.py have in common."""
    parser.add_argument("config", help="a config file, or a shipped name")
    parser.add_argument("--data", type=Path, help="a data set's folder")
    parser.add_argument("--work-dir", type=Path, help="the folder for logs and results")
    parser.add_argument("--cfg-options", nargs="+", action="extend", default=[], metavar="K=V")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or mps")
    parser.add_argument("--launcher", choices=["none", "pytorch", "slurm", "mpi"], default="none")
    parser.add_argument("--local_rank", "--local-rank", type=int, help="accepted, and not needed")


def launcher_options(args: argparse.Namespace) -> list[str]:
    return [] if args.launcher == "none" else [f"launcher={args.launcher}"]
