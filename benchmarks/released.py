"""Release 0.1.0, as a peer that runs in a process of its own."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

from mmdet_diou.cache import cache_folder

COMMIT = "7d23b49"
CHECKOUT = Path(__file__).resolve().parents[1]


def folder() -> Path:
    """The release's files, unpacked once from git's history."""
    path = cache_folder("benchmarks") / COMMIT
    if not path.is_dir():
        archive = subprocess.check_output(["git", "archive", COMMIT], cwd=CHECKOUT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(path, filter="data")
    return path


def run(root: Path, *arguments: object, **environment: str) -> str:
    """What ``python arguments…`` prints with the package in ``root``: ``folder()`` or CHECKOUT."""
    return subprocess.check_output(
        [sys.executable, *map(str, arguments)],
        cwd=root,
        env=os.environ | environment | {"PYTHONPATH": str(root)},
        text=True,
    )
