"""Writing files so that a kill or a full disk leaves the old content or the new, never a part."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

PARTIAL_SUFFIX = ".partial"


@contextmanager
def atomic_writer(path: Path) -> Iterator[BinaryIO]:
    """A stream whose bytes take the place of ``path`` only when the block ends without error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_writer(path) as stream:
        stream.write(text.encode())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def work_dirs(*inputs: Path | None) -> Path:
    """Where output goes by default: ``work_dirs``, here or, to keep out of the data, beside it."""
    here = Path.cwd().resolve()
    folders = [path.resolve() for path in inputs if path and here.is_relative_to(path.resolve())]
    return min(folders).parent / "work_dirs" if folders else Path("work_dirs")
